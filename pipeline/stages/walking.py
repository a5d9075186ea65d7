"""Who walks: someone who travels against the background, or whose legs keep a rhythm.

Neither is enough alone. A camera that moves through a street hides who travels, and from the front the legs change
hardly more than a mask's own noise does.
"""

import numpy as np

_KNEE_ROW, _ANKLE_ROW = 44, 54  # of 64
_HALF_STEP_S = 0.25
# The legs are least like themselves after half a step when seen from the side, and after a step from the front.
_HALF_PERIODS_S = (0.2, 0.75)
_RHYTHM_WINDOW_S = 4.0
_KEEPS_UP = 0.55  # of the window's leg motion. With less, a rhythm belongs to the steps before or after.
_PLAIN_STRIDE = 0.45  # leg motion that no mask's noise gives


def standing_frames(
    silhouettes: np.ndarray,
    times_s: np.ndarray,
    travel: np.ndarray,
    fps: float,
    min_leg_motion: float,
    min_speed: float,
    min_rhythm: float,
) -> np.ndarray:
    """For the frames of one track, which may have gaps. `travel` is [T, 3], as in `Person.travel`."""
    ticks = np.rint((times_s - times_s[0]) * fps).astype(int)
    lag = max(1, round(_HALF_STEP_S * fps))
    legs = _Changes(silhouettes[:, _KNEE_ROW:], ticks)
    motion, usual_motion = legs.after(lag, fps), legs.after(lag, _RHYTHM_WINDOW_S * fps)
    rhythm = leg_rhythm(silhouettes, ticks, fps) * (motion >= _KEEPS_UP * usual_motion)
    speed, error = _speed(times_s, travel)
    walking = np.where(
        error <= min_speed / 5,  # a still or panning camera; the nearest things miss by several times the error
        (speed >= min_speed) | (rhythm >= 2.5 * min_rhythm),  # on a treadmill, or far away and head on
        (rhythm >= min_rhythm) | (motion >= _PLAIN_STRIDE),
    )
    standing = ~(walking & (motion >= min_leg_motion))
    # A hesitation of up to a step in mid-walk is part of the walk.
    for start, end in np.flatnonzero(np.diff(standing, prepend=False, append=False)).reshape(-1, 2):
        if start > 0 and end < len(standing) and ticks[end] - ticks[start] <= 2 * _HALF_STEP_S * fps:
            standing[start:end] = False
    return standing


def leg_rhythm(silhouettes: np.ndarray, ticks: np.ndarray, fps: float) -> np.ndarray:
    """How much more of the feet's area has changed after half a period than after a whole one, at the best period.

    Noise changes as much in either, and drift changes more in the whole. `ticks` are the frames' numbers.
    """
    feet, window = _Changes(silhouettes[:, _ANKLE_ROW:], ticks), _RHYTHM_WINDOW_S * fps
    shortest, longest = (max(1, round(seconds * fps)) for seconds in _HALF_PERIODS_S)
    rhythm = np.zeros(len(ticks))
    for lag in range(shortest, longest + 1):
        rhythm = np.fmax(rhythm, feet.after(lag, window) - feet.after(2 * lag, window))
    return rhythm


class _Changes:
    """How part of a silhouette changes with time."""

    def __init__(self, parts: np.ndarray, ticks: np.ndarray) -> None:
        self._ticks = ticks
        self._bits = np.zeros((ticks[-1] + 1, parts.shape[1]), np.uint64)  # a row of pixels in each
        self._bits[ticks] = np.packbits(parts, axis=2).view(np.uint64)[..., 0]
        self._seen = np.isin(np.arange(len(self._bits)), ticks)
        self._areas = np.bitwise_count(self._bits).sum(axis=1)

    def after(self, lag: int, window: float) -> np.ndarray:
        """The pixels that change in `lag` frames over the area, in the window around each frame; NaN if unknown."""
        paired = self._seen[lag:] & self._seen[:-lag]
        changed = np.bitwise_count(self._bits[lag:] ^ self._bits[:-lag]).sum(axis=1)
        each = np.stack([changed, (self._areas[lag:] + self._areas[:-lag]) / 2, paired]) * paired
        sums = np.pad(each.cumsum(axis=1), ((0, 0), (1, 0)))
        length = min(round(window), len(paired))  # near the ends the window stays inside, off centre
        starts = np.clip(self._ticks - (lag + length) // 2, 0, len(paired) - length)
        changes, areas, pairs = sums[:, starts + length] - sums[:, starts]
        return np.where(pairs >= max(1, lag / 2), changes / np.maximum(areas, 1), np.nan)


def _speed(times_s: np.ndarray, travel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In heights a second over the second around each frame, and its error."""
    length_s = min(1, max(times_s[-1] - times_s[0], 1e-3))
    starts_s = np.clip(times_s - length_s / 2, times_s[0], times_s[-1] - length_s)
    across, down, error = (
        (np.interp(starts_s + length_s, times_s, sums) - np.interp(starts_s, times_s, sums)) / length_s
        for sums in travel.T
    )
    return np.hypot(across, down), error
