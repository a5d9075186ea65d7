"""Video that was padded to a higher rate by repeating frames: finding its real rate, and dropping the repeats.

An encoder leaves a repeat slightly different from its original, so a repeat is a frame that changes far less than
frames on both sides of it do. In a still scene no frame changes, and so none is a repeat.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import NamedTuple

import cv2
import numpy as np

from gaitlu.pipeline.video.fields import is_combed
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.settings import MIN_FPS
from gaitlu.pipeline.video.timeline import with_neighbours

MAX_CYCLE = 7  # the sparsest padding that is looked for repeats one frame in this many; 25 in 30 repeats one in six
_CELLS = 160  # along the longer side. Averaging a cell removes grain.
_NOISE_LEVELS = 2
_MOTION_LEVELS = 16  # in one cell. An encoder refreshing a still scene changes many cells, but each by less.
_MIN_MOVED_CELLS = 40  # over a sample. Fewer may be a clock's digits in a still scene.
_SAMPLE_S = 2.0  # of motion, which gives the real rate to about 1%


class _Change(NamedTuple):
    frame: Frame
    size: float
    moved: bool

    @property
    def motion(self) -> float:
        """The size of the change, unless it is only noise."""
        return self.size if self.moved or self.size == math.inf else 0


class _ChangeMeter:
    """Measures how each luma plane differs from the one before."""

    def __init__(self) -> None:
        self._cells: np.ndarray = np.empty(0, np.uint8)
        self.moved_cells = np.empty(0, bool)  # in any picture so far

    def __call__(self, luma: np.ndarray) -> tuple[float, bool]:
        """The size of the change, and whether something moved. The first picture is wholly new."""
        side = max(4, round(max(luma.shape) / _CELLS))
        rows, columns = luma.shape[0] // side, luma.shape[1] // side
        cells = cv2.resize(luma[: rows * side, : columns * side], (columns, rows), interpolation=cv2.INTER_AREA)
        before, self._cells = self._cells, cells
        if before.shape != cells.shape:
            self.moved_cells = np.zeros(cells.shape, bool)
            return math.inf, False
        levels = cv2.absdiff(before, cells)
        moved = levels > _MOTION_LEVELS
        self.moved_cells |= moved
        # A repeat that is stored as a keyframe differs a little everywhere.
        noise = min(_NOISE_LEVELS + round(4 * levels.mean()), _MOTION_LEVELS // 2)
        return cv2.norm(np.maximum(levels, noise) - noise), bool(moved.any())


@dataclass(frozen=True)
class Sample:
    """What a stretch with motion shows of how a video was made."""

    real_share: float  # of its frames; 1 if it has no repeats
    combed: bool


def sample_motion(frames: Iterable[Frame], fps: float, max_change: float) -> Sample | None:
    """Reads only until it can tell, which takes nine frames of ordinary motion. None if too little moves."""
    meter, longest_step = _ChangeMeter(), math.ceil(fps / MIN_FPS)
    changes: list[float] = []  # from the first frame of the motion under way
    real: list[int] = []
    combed: list[bool | None] = []
    before = np.empty(0)

    def padded_share() -> float | None:
        return _real_share(real, fps / 2) if np.count_nonzero(meter.moved_cells) >= _MIN_MOVED_CELLS else None

    for frame in frames:
        luma = frame.picture.planes[0]
        change, moved = meter(luma)
        # Only a frame that changes far less than the last real one may be a repeat. Any other without motion ends it.
        if real and change < max_change * changes[real[-1]] and len(changes) - real[-1] < longest_step:
            changes.append(change)
        elif moved:
            real.append(len(changes))
            changes.append(change)
            if len(combed) < MAX_CYCLE:
                combed.append(is_combed(before, luma))
        elif padded_share():
            break
        else:
            changes, real, combed = [], [], []
        before = luma
        # Once there have been repeats, it takes more than one missed repeat to say that there are none.
        run = MAX_CYCLE if len(real) == len(changes) else 2 * MAX_CYCLE
        if len(real) > run and real[-1] - real[-1 - run] == run:
            return Sample(1, combed.count(True) > len(combed) / 2)
        if len(changes) >= _SAMPLE_S * fps:
            if padded_share():
                break
            # An edit may have broken the rhythm. Go on with the later half.
            half = real[len(real) // 2]
            changes, real = changes[half:], [at - half for at in real if at >= half]
    share = padded_share()
    return Sample(share, combed.count(True) > len(combed) / 2) if share else None


def drop_repeats(frames: Iterable[Frame], fps: float, real_fps: float, max_change: float) -> Iterator[Frame]:
    """Where repeats cannot be told, as in a still scene, frames are kept by the clock at the real rate.

    A frame's fate depends on the `context_frames` on each side of it alone, so neighbouring spans agree on it.
    """
    reach, meter = _reach(fps, real_fps), _ChangeMeter()
    changes = (_Change(frame, *meter(frame.picture.planes[0])) for frame in frames)

    def judge(before: list[_Change], change: _Change, after: list[_Change]) -> tuple[Frame, bool | None]:
        """Whether the frame is a repeat. None if nothing moves around it."""
        # A side that runs off the video's start or end tells nothing.
        sides = [side for side in (before, after) if len(side) == reach]
        usual = min((max(other.motion for other in side) for side in sides), default=0)
        if not usual:
            return change.frame, False if change.moved else None
        # Where every frame is repeated, two real ones are never next to each other.
        beside = max(other.size for other in before[-1:] + after[:1]) if fps > 1.95 * real_fps else 0
        return change.frame, change.size < max_change * usual or 2 * change.size < min(beside, usual)

    for before, (frame, is_repeat), after in with_neighbours(
        starmap(judge, with_neighbours(changes, reach)), MAX_CYCLE
    ):
        is_padded = is_repeat or any(repeats for _, repeats in before + after)
        can_tell = is_padded and is_repeat is not None
        if (can_tell and not is_repeat) or (not can_tell and _starts_period(frame.time_s, fps, real_fps)):
            yield frame


def context_frames(fps: float, real_fps: float) -> int:
    return MAX_CYCLE + _reach(fps, real_fps)


def _starts_period(time_s: float, fps: float, lower_fps: float) -> bool:
    """Whether a frame of a video at `fps` is the first in a period of a lower rate."""
    middle_s = time_s + 0.4 / fps  # away from the edges, which rounded timestamps would cross
    return math.floor(middle_s * lower_fps) != math.floor((middle_s - 1 / fps) * lower_fps)


def _reach(fps: float, real_fps: float) -> int:
    """Within this many frames of a repeat, on each side, lies a real one."""
    return math.ceil(fps / real_fps - 0.01)


def _real_share(real: list[int], min_frames: float) -> float | None:
    """The share of real frames, given their positions, if they come as evenly as padding leaves them."""
    steps = [later - earlier for earlier, later in pairwise(real)]
    if sum(steps) < min_frames or sum(step > 1 for step in steps) < 2:
        return None
    step, start = np.polyfit(range(len(real)), real, 1)
    is_even = np.abs(start + step * np.arange(len(real)) - real).max() < max(1.5, 0.75 * step)
    return float(1 / step) if is_even else None
