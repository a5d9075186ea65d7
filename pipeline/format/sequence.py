"""One walker's unbroken run of frames, as arrays and in its compact stored form."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from zlib_ng import zlib_ng

from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.normalise import SIZE_PX, crop_width, pad_width

NARROW_PX = 44  # the width that GaitSSB sees, and that GaitLU-1M is published in
BITS_WIDTH = SIZE_PX // 8
FLOW_STEPS_PER_PX = 8  # int8 then reaches 15.9 px, a quarter of the body's height
UNSTORED_FLOW = b""  # in place of a frame's flow: it follows from the silhouettes, and is computed when it is read


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class SequenceInfo:
    """What the index says about a sequence, apart from where it is stored."""

    id: str = field(default_factory=new_id)
    subject: str | None = None
    condition: str | None = None
    view: str | None = None  # a label from a benchmark or a video list
    fps: int | None = None
    height_px: int | None = None  # the walker's mean height in the source
    quality: float | None = None  # 0 to 1
    clip_views: list[int] | None = None  # the view classifier's class for each clip
    # A random id that the sequences of one track share, where they are surely one person. None: stored as `id`.
    walker: str | None = None


@dataclass(frozen=True)
class PackedSequence:
    """A sequence as a shard holds it. Moving it between shards needs no decoding."""

    info: SequenceInfo
    pixels: np.ndarray  # uint8 [T, 64, 8] of bits, or [T, 64, 44 or 64] of grey
    skeletons: np.ndarray | None  # float16 [T, 17, 3]
    flow: list[bytes] | None  # T - 1 deflated frames

    @property
    def nbytes(self) -> int:
        skeleton_bytes = 0 if self.skeletons is None else self.skeletons.nbytes
        return self.pixels.nbytes + skeleton_bytes + sum(map(len, self.flow or ()))

    def unpack(self) -> "GaitSequence":
        skeletons = None if self.skeletons is None else self.skeletons.astype(np.float32)
        entries = (entry or flow_entry(self.pixels[t : t + 2]) for t, entry in enumerate(self.flow or ()))
        flow = None if self.flow is None else unpack_flow(entries)
        return GaitSequence(unpack_pixels(self.pixels), skeletons, flow, self.info)


@dataclass(frozen=True)
class GaitSequence:
    silhouettes: np.ndarray  # uint8 [T, 64, 64], 0 to 255
    skeletons: np.ndarray | None = None  # float32 [T, 17 COCO joints, (x, y, visibility)], in silhouette pixels
    flow: np.ndarray | None = None  # float32 [T - 1, 64, 64, (x, y)], in pixels, towards the next frame
    info: SequenceInfo = field(default_factory=SequenceInfo)

    def pack(self) -> PackedSequence:
        # A shard's arrays share one frame count, so one wrong length would shift every sequence after it.
        frames = len(self.silhouettes)
        skeleton_frames = frames if self.skeletons is None else len(self.skeletons)
        flow_frames = frames - 1 if self.flow is None else len(self.flow)
        if frames == 0 or (skeleton_frames, flow_frames) != (frames, frames - 1):
            raise ValueError(
                f"{frames} silhouettes do not fit {skeleton_frames} skeletons and {flow_frames} flow frames"
            )
        skeletons = None if self.skeletons is None else self.skeletons.astype(np.float16)
        flow = None if self.flow is None else pack_flow(self.flow)
        return PackedSequence(self.info, pack_pixels(self.silhouettes), skeletons, flow)


def pack_pixels(silhouettes: np.ndarray) -> np.ndarray:
    """The smallest of the three layouts that loses nothing of uint8 [T, 64, 44 or 64]."""
    silhouettes = pad_width(silhouettes)
    if ((silhouettes == 0) | (silhouettes == 255)).all():
        return np.packbits(silhouettes, axis=-1)
    narrow = crop_width(silhouettes, NARROW_PX)
    return np.ascontiguousarray(narrow if np.count_nonzero(narrow) == np.count_nonzero(silhouettes) else silhouettes)


def unpack_pixels(pixels: np.ndarray) -> np.ndarray:
    """Any stored layout [..., 64, 8 or 44 or 64] as uint8 [..., 64, 64]."""
    if pixels.shape[-1] != BITS_WIDTH:
        return pad_width(pixels)
    bits = np.unpackbits(pixels.reshape(-1))  # flat is several times faster than along an axis
    return np.negative(bits, out=bits).reshape(*pixels.shape[:-1], SIZE_PX)  # uint8: -1 is 255


def pack_flow(flow: np.ndarray) -> list[bytes]:
    """Each frame is deflated alone, so that a few can be read without the rest."""
    steps = np.rint(flow * FLOW_STEPS_PER_PX).clip(-127, 127).astype(np.int8).transpose(0, 3, 1, 2)
    differences = np.diff(steps, axis=2, prepend=np.int8(0))  # small values deflate well; overflow cancels
    return [_deflate(frame.tobytes()) for frame in differences]


def flow_entry(pixels: np.ndarray) -> bytes:
    """The deflated flow between two consecutive stored frames."""
    return pack_flow(compute_flow(unpack_pixels(pixels)))[0]


def _deflate(content: bytes) -> bytes:
    compressor = zlib_ng.compressobj(strategy=zlib_ng.Z_RLE)  # on flow, 15% smaller than the default and twice as fast
    return compressor.compress(content) + compressor.flush()


def unpack_flow(frames: Iterable[bytes]) -> np.ndarray:
    differences = np.frombuffer(b"".join(map(zlib_ng.decompress, frames)), np.int8).reshape(-1, 2, SIZE_PX, SIZE_PX)
    steps = np.add.accumulate(differences, axis=2, dtype=np.int8)
    flow = np.empty((len(steps), SIZE_PX, SIZE_PX, 2), np.float32)
    np.multiply(steps, np.float32(1 / FLOW_STEPS_PER_PX), out=flow.transpose(0, 3, 1, 2))
    return flow
