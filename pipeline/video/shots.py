"""Edits and jumps in time. No track crosses a cut, a dissolve or a gap."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.timeline import with_neighbours

_MAX_GAP_FRAMES = 2.5  # one dropped frame passes; more would read as false motion
# A cut changes the whole picture at once. A pan changes it as much, but steadily, so a change is compared with those
# around it. All are mean differences between thumbnails, in grey levels.
_CUT_LEVELS = 10.0  # over the changes before
_FAINT_CUT_LEVELS = 3.0  # over those on both sides, as between two takes on one lawn
_CUT_RATIO = 2.0
_CUT_CONTEXT_S = 0.35  # it holds a real frame even where frames are repeated
# Half of each of two pictures has half their detail, and what comes before a dissolve is unlike what follows it.
_DISSOLVE_CONTEXT_S = 0.5
_MAX_DISSOLVE_DETAIL = 0.75  # of the whole picture, as a share of that before and after
_MAX_DISSOLVE_STEP = 0.35  # the change in one frame, as a share of that from before to after
_SEARCH_PX = 12  # of a thumbnail, on each side
_MAX_DISSOLVE_SCORE = 0.75  # that share in a typical block, plus the likeness of before and after


@dataclass(eq=False)
class _Thumbnail:
    frame: Frame | None  # None once it has been passed on, so that its picture is not held
    luma: np.ndarray  # uint8 [72, 128]
    colours: np.ndarray  # uint8 YUV [18, 32, 3]
    edges: np.ndarray  # int16 [36, 64]
    detail: float  # their energy
    change: float = 0.0  # since the frame before
    is_cut: bool = False

    @classmethod
    def of(cls, frame: Frame) -> "_Thumbnail":
        luma, chroma = frame.picture.thumbnail(128, 72), [frame.picture.thumbnail(64, 36, plane) for plane in (1, 2)]
        half = _shrunk(luma, 64, 36)
        edges = cv2.Laplacian(half, cv2.CV_16S)
        return cls(frame, luma, _shrunk(cv2.merge([half, *chroma]), 32, 18), edges, cv2.norm(edges, cv2.NORM_L2SQR))

    @cached_property
    def block_detail(self) -> np.ndarray:
        return _shrunk(self.edges.astype(np.float32) ** 2, 16, 9) + 1  # rounding to whole levels leaves about this much

    @cached_property
    def texture(self) -> np.ndarray:
        """Fine structure with its contrast levelled, so that a faint background outweighs the people before it."""
        luma = self.luma.astype(np.float32)
        band = cv2.GaussianBlur(luma, (0, 0), 0.8) - cv2.GaussianBlur(luma, (0, 0), 2)
        return np.tanh(band / (2 * np.median(np.abs(band)) + 0.05))


def mark_shots(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """Sets `starts_shot`. Each frame in the middle of a dissolve is a shot of its own. Looks half a second ahead."""
    reach, cut_reach = (max(2, round(context_s * fps)) for context_s in (_DISSOLVE_CONTEXT_S, _CUT_CONTEXT_S))
    for before, now, after in with_neighbours(_thumbnails(frames, fps), reach):
        frame, now.frame = now.frame, None
        assert frame
        frame.starts_shot = (
            now.is_cut
            or _is_cut(before[-cut_reach:], now, after[:cut_reach])
            or (len(before) == len(after) == reach and _is_dissolve(before, now, after))
        )
        yield frame


def _thumbnails(frames: Iterable[Frame], fps: float) -> Iterator[_Thumbnail]:
    last: tuple[float, tuple[int, ...], np.ndarray] | None = None
    for frame in frames:
        thumbnail, picture = _Thumbnail.of(frame), frame.picture
        area = (*picture.origin, picture.width, picture.height)
        if last is None or area != last[1] or (frame.time_s - last[0]) * fps > _MAX_GAP_FRAMES:
            thumbnail.is_cut = True
        else:
            thumbnail.change = _difference(thumbnail.colours, last[2])
        last = frame.time_s, area, thumbnail.colours
        yield thumbnail


def _is_cut(before: list[_Thumbnail], now: _Thumbnail, after: list[_Thumbnail]) -> bool:
    if now.change <= _FAINT_CUT_LEVELS:
        return False
    # At the start of a shot, only what follows can show how much the picture usually changes.
    sides = [before, after[::-1]] if any(other.is_cut for other in before) else [before]
    if now.change > _CUT_LEVELS and now.change > _CUT_LEVELS + _CUT_RATIO * max(map(_usual_change, sides)):
        return True
    least = _FAINT_CUT_LEVELS + _CUT_RATIO * max(other.change for other in before + after)
    if now.change <= least:
        return False
    # A step in exposure moves every cell alike, and is no edit.
    difference = now.colours[..., 0].astype(np.float32) - before[-1].colours[..., 0]
    return bool(np.abs(difference - np.median(difference)).mean() > least)


def _usual_change(neighbours: list[_Thumbnail]) -> float:
    """The nearest is last. An earlier change counts half as much with each frame, but a repeated frame is none."""
    usual = 0.0
    for neighbour in neighbours:
        is_repeat = neighbour.change < usual / 20
        usual = usual if is_repeat else max(neighbour.change, usual / 2)
    return usual


def _is_dissolve(before: list[_Thumbnail], now: _Thumbnail, after: list[_Thumbnail]) -> bool:
    first, last = before[0], after[-1]
    if now.detail >= _MAX_DISSOLVE_DETAIL * (first.detail + last.detail) / 2:
        return False
    between = [*before[1:], now, *after]
    changes = sorted(thumbnail.change for thumbnail in between)
    has_cut = changes[-1] > _FAINT_CUT_LEVELS + _CUT_RATIO * changes[len(changes) * 3 // 4]
    if has_cut or any(thumbnail.is_cut for thumbnail in between):
        return False
    # Something that sweeps across the lens changes the picture far faster than a dissolve does.
    if now.change > _MAX_DISSOLVE_STEP * _difference(first.colours, last.colours):
        return False
    share = float(np.median(2 * now.block_detail / (first.block_detail + last.block_detail)))
    if share >= _MAX_DISSOLVE_SCORE or share + _match(first, last)[0] >= _MAX_DISSOLVE_SCORE:
        return False
    # A pan across a plain wall also has little detail in its middle, and ends that are unlike.
    steps = max(1, len(before) // 5)

    def pans(earlier: _Thumbnail, later: _Thumbnail) -> bool:
        likeness, shift_px = _match(earlier, later)
        return likeness > 0.5 and shift_px / steps * len(between) > 3 * _SEARCH_PX

    return not (pans(before[-steps], now) or (pans(first, before[steps]) and pans(after[-1 - steps], last)))


def _match(first: _Thumbnail, second: _Thumbnail) -> tuple[float, float]:
    """The correlation at the best shift, and how far that shift is. A camera that sways blurs, but still matches."""
    middle = second.texture[_SEARCH_PX:-_SEARCH_PX, _SEARCH_PX:-_SEARCH_PX]
    correlations = cv2.matchTemplate(first.texture, middle, cv2.TM_CCOEFF_NORMED)
    best = float(correlations.max())
    # Streaks match all along their length, so take the least shift that is about as good as the best.
    return best, float(np.hypot(*(np.argwhere(correlations >= best - 0.1) - _SEARCH_PX).T).min())


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.norm(first, second, cv2.NORM_L1) / first[..., 0].size


def _shrunk(image: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
