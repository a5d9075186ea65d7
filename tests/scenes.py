"""Scenes with motion, and reading them as a build does."""

import cv2
import numpy as np

from gaitlu.pipeline.video.decode import VideoReader, probe
from gaitlu.pipeline.video.spans import plan_spans


def scenery(seed=0, width=160, height=120):
    coarse = np.random.default_rng(seed).integers(70, 200, (height // 5, width // 5, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def passing(count, seed=0, speed_px=3):
    """A white figure walks to and fro across a still scene."""
    images = [scenery(seed) for _ in range(count)]
    for number, image in enumerate(images):
        left = 4 + abs((speed_px * number + 132) % 264 - 132)
        image[30:100, left : left + 20] = 255
    return images


def rgb_of(frame):
    picture = frame.picture
    return picture.rgb(picture.bounds, picture.width, picture.height).astype(int)


def read_in_spans(path, settings):
    """What the probe found, the frames of all spans, and their warnings."""
    info, frames, warnings = probe(path, settings), [], []
    for span in plan_spans(info, settings):
        reader = VideoReader(path, settings, info=info)
        frames += reader.frames(span.start_s, span.end_s)
        warnings += [reader.warning] if reader.warning else []
    return info, frames, warnings
