"""Letterboxes and pillarboxes. They are cropped off, so that a bar's edge is the picture's border."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gaitlu.pipeline.video.frame import Frame

_LEFT, _TOP, _RIGHT, _BOTTOM = range(4)  # of the stored picture
_SEARCH_EVERY = 8  # frames
_CONFIRM_S = 0.5  # a dark doorway may pass for a bar in one frame of a pan, but it does not stay in place
_SAMPLES = 96  # along a line
_MIN_DEPTH_PX = 4
_MAX_DEPTH_SHARE = 0.55
_MAX_DARK_LEVEL = 64  # a lighter bar could be sky, so it counts only with its twin on the other side
_MAX_NOISE_LEVELS = 7  # median deviation
_TWIN_LEVELS = 4
_RINGING_PX = 3  # an encoder smears the picture this far into a bar
_INTRUSION_LEVELS = 28


@dataclass(frozen=True)
class _Bar:
    side: int
    depth_px: int
    level: int
    tolerance: int

    def intrusion(self, luma: np.ndarray) -> float:
        """The share of the bar's inner edge that is not bar. Text and logos further out do not count."""
        line = _lines(luma, self.side)[max(0, self.depth_px - 1 - _RINGING_PX)]
        return float(np.mean(np.abs(line.astype(np.int16) - self.level) > self.tolerance + _INTRUSION_LEVELS))

    def is_like(self, other: "_Bar") -> bool:
        return self.side == other.side and abs(self.depth_px - other.depth_px) <= 2


def crop_bars(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Bars may come and go, as in a compilation. Frames are held back only while new ones are being confirmed."""
    bars: list[_Bar] = []
    proposed: list[_Bar] = []
    scenery: list[_Bar] = []  # edges that something has crossed, such as the foot of a dark wall
    held: list[Frame] = []
    shape, until_search = (0, 0), 0

    def release(confirmed: list[_Bar]) -> Iterator[Frame]:
        bars[:] = [bar for bar in bars if all(bar.side != new.side for new in confirmed)] + confirmed
        yield from (_cropped(frame, bars) for frame in held)
        held.clear()
        proposed.clear()

    def still_found() -> list[_Bar]:
        found = _find_bars(held[-1].picture.planes[0]) if proposed else []
        return [bar for bar in proposed if any(map(bar.is_like, found))]

    for frame in frames:
        luma = frame.picture.planes[0]
        if until_search > 0 and not bars and not proposed:
            until_search -= 1
            yield frame
            continue
        resized, shape = luma.shape != shape, luma.shape
        intrusions = {bar: 1 if resized else bar.intrusion(luma) for bar in bars + proposed}
        if resized or any(share > 0.01 for share in intrusions.values()):
            scenery += [bar for bar, share in intrusions.items() if 0.01 < share < 0.25]  # more is an edit
            yield from release([])
            bars[:] = [bar for bar in bars if intrusions[bar] <= 0.01]
            until_search = 0
        if not proposed and until_search <= 0:
            until_search = _SEARCH_EVERY
            depths = {bar.side: bar.depth_px + 2 for bar in bars}
            new = (bar for bar in _find_bars(luma) if bar.depth_px > depths.get(bar.side, 0))
            proposed += [bar for bar in new if not any(map(bar.is_like, scenery))]
        until_search -= 1
        held.append(frame)
        if not proposed or frame.time_s - held[0].time_s >= _CONFIRM_S:
            yield from release(still_found())
    yield from release(still_found())


def _cropped(frame: Frame, bars: list[_Bar]) -> Frame:
    if not bars:
        return frame
    depths = np.zeros(4)
    depths[[bar.side for bar in bars]] = [bar.depth_px for bar in bars]
    left, top, right, bottom = depths / np.tile(frame.picture.planes[0].shape[::-1], 2)
    if min(1 - left - right, 1 - top - bottom) < 0.1:
        return frame
    return replace(frame, picture=frame.picture.cropped(left, top, 1 - right, 1 - bottom))


def _lines(luma: np.ndarray, side: int) -> np.ndarray:
    """The lines parallel to a side, from the outermost inwards."""
    lines = luma.T if side in (_LEFT, _RIGHT) else luma
    return lines[::-1] if side in (_RIGHT, _BOTTOM) else lines


def _find_bars(luma: np.ndarray) -> list[_Bar]:
    bars = []
    for sides in ((_LEFT, _RIGHT), (_TOP, _BOTTOM)):
        step = max(1, _lines(luma, sides[0]).shape[1] // _SAMPLES)
        lines = {side: _lines(luma, side)[:, ::step] for side in sides}
        flat = [bar for side in sides if (bar := _flat_border(lines[side], side))]
        if not _are_twins(flat):
            flat = [bar for bar in flat if bar.level <= _MAX_DARK_LEVEL]
        found = [replace(bar, depth_px=depth) for bar in flat if (depth := _depth_px(lines[bar.side], bar))]
        bars += [bar for bar in found if bar.level <= _MAX_DARK_LEVEL or len(found) == 2]
    return bars


def _are_twins(bars: list[_Bar]) -> bool:
    return len(bars) == 2 and abs(bars[0].level - bars[1].level) <= _TWIN_LEVELS


def _flat_border(lines: np.ndarray, side: int) -> _Bar | None:
    """A bar of unknown depth, if the outermost lines are of one shade."""
    levels = np.sort(lines[:2], axis=None)
    darkest, low, level, high, lightest = (int(levels[levels.size * share // 100]) for share in (5, 25, 50, 75, 95))
    noise = (high - low) / 2
    tolerance = round(4 + 4 * noise)
    is_flat = noise <= _MAX_NOISE_LEVELS and max(level - darkest, lightest - level) <= tolerance
    return _Bar(side, 0, level, tolerance) if is_flat else None


def _depth_px(lines: np.ndarray, bar: _Bar) -> int:
    """A bar ends in a straight edge, beyond which there is a picture. 0 if this one does not."""
    level, tolerance = bar.level, bar.tolerance
    run = max(8, len(lines) // 12)  # deeper than a line of subtitles
    deviation = np.abs(lines[: round(len(lines) * _MAX_DEPTH_SHARE) + run].astype(np.int16) - level)
    unlike = np.mean(deviation > tolerance, axis=1)
    depth = int(np.argmax(sliding_window_view(unlike, run).min(axis=1) > 0.25))
    if depth == 0:
        return 0
    depth += int(np.argmax(np.diff(deviation[depth - 1 : depth + 2 * _RINGING_PX].mean(axis=1))))
    is_sharp = depth >= _MIN_DEPTH_PX and unlike[max(0, depth - 3 * _RINGING_PX) : depth - 1].min() < 0.05
    if not is_sharp or np.ptp(deviation[depth:], axis=1).mean() <= tolerance:
        return 0
    inside, outside = deviation[depth + 1].mean(), deviation[max(0, depth - _RINGING_PX)].mean()
    return depth if inside > 3 * outside + 2 else 0
