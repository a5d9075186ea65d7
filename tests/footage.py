"""Small videos and pictures for the tests of the stages."""

import av
import cv2
import numpy as np

from gaitlu.pipeline.config import PRESETS
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.process import process_span
from gaitlu.pipeline.video.picture import Picture
from gaitlu.pipeline.video.spans import Span
from support import SHARED

MODELS = SHARED / "models"


def box(left, bottom=300, height=150, width=60):
    return np.array([left, bottom - height, left + width, bottom], float)


def smooth_image(seed=0, width=96, height=64):
    coarse = np.random.default_rng(seed).integers(40, 215, (4, 6, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def picture_of(image):
    return Picture(av.VideoFrame.from_ndarray(image, format="rgb24"))


def encode(path, images, fps=25, codec="libx264", stamps=None, prepare=None, options=None):
    """`stamps` count frames at `fps`. `prepare` may change the stream before the first frame."""
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=fps, options={"g": "12", "crf": "12"} if codec == "libx264" else {})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.max_b_frames = 2
        if prepare:
            prepare(stream)
        for stamp, image in zip(stamps or range(len(images)), images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbered_images(count):
    """Each shows its own number as eight black or white bars."""
    bars = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1) * np.uint8(255)
    return [np.ascontiguousarray(np.broadcast_to(row.repeat(16)[None, :, None], (32, 128, 3))) for row in bars]


def number_of(frame):
    return int(np.packbits(frame.picture.sample(frame.picture.bounds, 8, 1) > 127)[0])


def load_models(settings, runtime="cpu", threads=1):
    """With no GPU, the "cuda" runtime is run on CPU tensors."""
    device = "cpu"
    if runtime == "cuda":
        from devices import DEVICE as device  # imports torch
    return Models(prepare_models(settings, MODELS, runtime), device, threads)


def walks_of(video, preset="street", changes=None, spans=None, threads=1, runtime="cpu"):
    """The walks and the span summaries of a video."""
    settings = PRESETS[preset].changed(changes or {})
    models, walks = load_models(settings, runtime, threads), []
    return walks, [process_span(video, span, models, settings, walks.append) for span in spans or [Span()]]


def mask_iou(first, second):
    first, second = first > 0, second > 0
    return (first & second).sum() / (first | second).sum()
