"""Interlaced video: each frame becomes one whole picture, at the time of its first field."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby

import av
import av.filter
import numpy as np

_MOVED_LEVELS = 15
_MIN_MOVED_PIXELS = 100
_COMBED_RATIO = 1.25  # progressive footage gives about 0.6, and interlaced footage 1.5 or more


def deinterlace(
    frames: Iterable[tuple[int, av.VideoFrame]], every_frame: bool = False
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Filters the frames that are flagged as interlaced, or else `every_frame`. Others pass untouched."""

    def kind(numbered: tuple[int, av.VideoFrame]) -> tuple[int, int, str] | None:
        frame = numbered[1]
        return (frame.width, frame.height, frame.format.name) if every_frame or frame.interlaced_frame else None

    for shape, run in groupby(frames, kind):
        yield from (_filtered if shape else iter)(run)


def is_combed(before: np.ndarray, after: np.ndarray) -> bool | None:
    """From the luma of two successive frames. None if too little moves to tell.

    A comb shows in what changed: there, a line is more like the next but one, of its own field, than like the next.
    """
    step = max(1, before.shape[1] // 80)
    change = after[:, ::step].astype(np.int16) - before[:, ::step]
    moved = np.abs(change[:-2]) > _MOVED_LEVELS
    if np.count_nonzero(moved) < _MIN_MOVED_PIXELS:
        return None
    line = change[:-2][moved]
    return bool(np.abs(line - change[1:-1][moved]).sum() > _COMBED_RATIO * np.abs(line - change[2:][moved]).sum())


def _filtered(run: Iterator[tuple[int, av.VideoFrame]]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Through FFmpeg's bwdif, which takes the order of the fields from each frame's flags."""
    first = next(run)
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(
        width=first[1].width, height=first[1].height, format=first[1].format, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    numbers: deque[int] = deque()

    def finished() -> Iterator[tuple[int, av.VideoFrame]]:
        while True:
            try:
                frame = graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return
            yield numbers.popleft(), frame

    for number, frame in chain([first], run):
        numbers.append(number)
        frame.pts = number
        graph.vpush(frame)
        yield from finished()
    graph.vpush(None)
    yield from finished()
