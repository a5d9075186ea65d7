"""A video's frames on one rising clock, whatever its timestamps do. Every span reads by the same timeline."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAX_DURATION_S = 48 * 3600
MAX_REORDER = 16  # how far from its place in the display order a codec may store a frame
NOT_SHOWN = -1
_JOIN_PAUSE_S = 1  # put between recordings whose clock restarts, so that no track runs from one into the next
_LONG_PAUSE_S = 10
_RATE_FRAMES = 4  # on each side of a frame, to tell the rate around it
_JITTER_FRAMES = 15  # timestamps that come in bursts are averaged over this many frames on each side

Item = TypeVar("Item")


@dataclass(frozen=True)
class PackedIntegers:
    """A table of integers whose rows rise regularly. A timeline travels with every span, so it is kept small."""

    content: bytes
    shape: tuple[int, ...]

    @classmethod
    def of(cls, values: np.ndarray) -> "PackedIntegers":
        steps = np.diff(values.astype("<i8"), axis=0, prepend=0)
        return cls(zlib.compress(steps.tobytes()), values.shape)

    def unpack(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.content), "<i8").reshape(self.shape).cumsum(axis=0)


@dataclass(frozen=True)
class Timeline:
    """Frames are numbered from 0 in display order, and packets from 0 in the file's order."""

    ticks: PackedIntegers  # [packets]: when each is shown, or NOT_SHOWN
    tick_s: Fraction
    stated_fps: float
    # [K, (packet, byte position, bytes, the file's own timestamp)]: keyframes at which decoding can start
    entries: PackedIntegers
    # False where timestamps follow the packets although the codec reorders them, as in AVI and raw streams.
    # Frames are then numbered by counting them out of the decoder.
    in_display_order: bool = True

    @cached_property
    def fps(self) -> float:
        """The stated rate, unless the timestamps belie it, as in screen recordings. Pauses do not count."""
        gaps_s = np.diff(self.times_s())
        if len(gaps_s) < 8:
            return self.stated_fps
        gaps_s = gaps_s[gaps_s < 2.5 * np.median(gaps_s)]
        width = min(len(gaps_s), 4 * _RATE_FRAMES)
        local_s = np.convolve(gaps_s, np.full(width, 1 / width), "valid")
        usual_s = np.quantile(local_s, 0.5, method="nearest")  # where the rate changes, that of most frames
        measured = float(1 / local_s[np.abs(local_s / usual_s - 1) < 0.15].mean())
        return self.stated_fps if abs(measured / self.stated_fps - 1) < 0.05 else measured

    @cached_property
    def stretches(self) -> list[tuple[float, float]]:
        """When each stretch of frames between long pauses starts and ends."""
        times_s = self.times_s()
        parts = np.split(times_s, np.flatnonzero(np.diff(times_s) > _LONG_PAUSE_S) + 1)
        return [(float(part[0]), float(part[-1] + 1 / self.fps)) for part in parts]

    def frame_of_packet(self) -> np.ndarray:
        ticks = self.ticks.unpack()
        shown = np.flatnonzero(ticks != NOT_SHOWN)
        frames = np.full(len(ticks), NOT_SHOWN)
        frames[shown[np.argsort(ticks[shown], kind="stable")] if self.in_display_order else shown] = range(len(shown))
        return frames

    def times_s(self) -> np.ndarray:
        """[frames], strictly rising from 0."""
        ticks = self.ticks.unpack()
        times_s = np.sort(ticks[ticks != NOT_SHOWN]) * float(self.tick_s.numerator) / self.tick_s.denominator
        return _without_bursts(_without_ties(times_s, 1 / self.stated_fps))


def rising_ticks(stamps: np.ndarray, is_key: np.ndarray, tick_s: Fraction) -> np.ndarray:
    """Timestamps in the file's order, from 0, with each recording of a joined file moved after the one before.

    A jump forward stays a pause, unless it is longer than any video may be.
    """
    steps = np.diff(np.unique(stamps))
    step = int(np.median(steps)) if len(steps) else 1
    recent = sliding_window_view(np.pad(stamps, (MAX_REORDER + 1, 0), "edge")[:-1], MAX_REORDER + 1)
    latest = recent.max(axis=1)
    too_late = stamps - latest > MAX_DURATION_S / tick_s
    starts = [0]
    # B-frames go back a little. But a keyframe follows all before it, and no frame precedes all the recent ones.
    for at in np.flatnonzero((is_key & (stamps < latest)) | (stamps < recent.min(axis=1)) | too_late).tolist():
        before = stamps[max(starts[-1], at - MAX_REORDER - 1) : at]
        if (is_key[at] and stamps[at] < before.max()) or len(before) > MAX_REORDER or too_late[at]:
            starts.append(at)
    ticks = np.empty_like(stamps)
    begin = 0
    for start, end in pairwise([*starts, len(stamps)]):
        part = stamps[start:end]
        ticks[start:end] = part - part.min() + begin
        is_jitter = end < len(stamps) and abs(part.max() - stamps[end]) <= step
        begin = ticks[start:end].max() + (step if is_jitter else max(step, round(_JOIN_PAUSE_S / tick_s)))
    return ticks


def is_display_order(ticks: np.ndarray) -> bool:
    """Whether timestamps, in the file's order, are shuffled as B-frames shuffle them: somewhat, and never far."""
    displacement = np.abs(np.argsort(ticks, kind="stable") - np.arange(len(ticks))).max()
    return bool(0 < displacement <= 2 * MAX_REORDER)


def thinning_step(fps: float, target_fps: float) -> int:
    return max(1, round(fps / target_fps))


def thin(times_s: np.ndarray, fps: float, target_fps: float) -> np.ndarray:
    """Which frames to keep. It goes by time, so a file whose rate changes keeps about the same rate throughout."""
    step = thinning_step(fps, target_fps)
    # About half a frame short of the step, to absorb jitter. Where nothing should be thinned the gap is also
    # capped, so that a stretch at the target rate in a slower video loses no frame.
    min_gap_s = (step - 0.5) / fps if step > 1 else min(0.55 / fps, 0.7 / target_fps)
    kept = np.ones(len(times_s), bool)
    too_fast = np.ones(len(times_s), bool)
    if step == 1:  # then only a stretch that is faster throughout is thinned, and not a frame that came early
        around = np.pad(times_s, _RATE_FRAMES, "reflect", reflect_type="odd")
        too_fast = around[2 * _RATE_FRAMES :] - around[: -2 * _RATE_FRAMES] < 2 * _RATE_FRAMES * min_gap_s
    if too_fast.any():
        last_s = -np.inf
        for frame, time_s in enumerate(times_s.tolist()):
            if time_s - last_s < min_gap_s and too_fast[frame]:
                kept[frame] = False
            else:
                last_s = time_s
    return kept


def with_neighbours(items: Iterable[Item], reach: int) -> Iterator[tuple[list[Item], Item, list[Item]]]:
    """Each item, with the `reach` before it and the `reach` after it, or as many as there are."""
    rest = iter(items)
    before: deque[Item] = deque(maxlen=reach)
    ahead = deque(islice(rest, reach))
    while ahead:
        item = ahead.popleft()
        ahead.extend(islice(rest, 1))
        yield list(before), item, list(ahead)
        before.append(item)


def _without_ties(times_s: np.ndarray, step_s: float) -> np.ndarray:
    """Frames that share a timestamp are spread over the time until the next."""
    distinct, first, counts = np.unique(times_s, return_index=True, return_counts=True)
    if len(distinct) == len(times_s):
        return times_s
    return np.interp(range(len(times_s)), [*first, len(times_s)], [*distinct, distinct[-1] + counts[-1] * step_s])


def _without_bursts(times_s: np.ndarray) -> np.ndarray:
    """A network camera's frames are stamped as they arrive, several at once, though they were taken evenly."""
    width = 2 * _JITTER_FRAMES + 1
    if len(times_s) <= width:
        return times_s
    gaps_s, step_s = np.diff(times_s), np.median(times_s[width:] - times_s[:-width]) / width
    if np.mean(gaps_s < step_s / 2) < 0.1:
        return times_s
    parts = np.split(times_s, np.flatnonzero(gaps_s >= 0.9 * _JOIN_PAUSE_S) + 1)
    padded = (np.pad(part, _JITTER_FRAMES, "reflect", reflect_type="odd") for part in parts)
    return np.concatenate([np.convolve(part, np.full(width, 1 / width), "valid") for part in padded]).clip(0)
