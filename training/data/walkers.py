"""Pre-training by walker: all the sequences that are surely one person count as one example."""

import numpy as np

from gaitlu.training.data.sampling import BatchSettings, clip_pairs, ordered_frames


class Walkers:
    """Groups rows by their walker's number. Numbers count from zero, and `lengths` are the rows' frames."""

    def __init__(self, numbers: np.ndarray, lengths: np.ndarray) -> None:
        self._lengths = lengths
        # All frames on one line, walker after walker, so that a random frame picks a sequence by its length.
        self._rows = np.argsort(numbers, kind="stable")
        self._row_ends = lengths[self._rows].astype(np.int64).cumsum()
        self.frames = np.bincount(numbers, lengths).astype(np.int64)
        self._starts = self.frames.cumsum() - self.frames

    def __len__(self) -> int:
        return len(self.frames)

    def draw_pairs(
        self, walkers: np.ndarray, settings: BatchSettings, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows [2, N] and frame numbers [2, N, frames] of two clips of each walker. No clip spans a gap."""
        # Its own stream, so that data with one sequence a walker is drawn as if there were no walkers.
        choosing = rng.spawn(1)[0]
        rows = self._draw_rows(walkers, settings, choosing)
        lengths, apart = self._lengths[rows], rows[0] != rows[1]
        frames = clip_pairs(lengths[0], settings.frames, settings.spare_frames, settings.pairing, rng)
        for side in range(2 * bool(apart.any())):
            frames[side, apart] = ordered_frames(lengths[side, apart], settings.frames, settings.spare_frames, choosing)
        return rows, frames

    def _draw_rows(self, walkers: np.ndarray, settings: BatchSettings, rng: np.random.Generator) -> np.ndarray:
        starts, totals = self._starts[walkers], self.frames[walkers]
        first = self._row_ends.searchsorted(starts + rng.integers(totals), "right")
        if settings.pairing == "same":
            return self._rows[np.stack([first, first])]
        # A sequence with no room for two clips gives only one, if its walker has another.
        length = self._lengths[self._rows[first]]
        skipped = np.where((length < 2 * settings.frames) & (length < totals), length, 0)
        place = starts + rng.integers(totals - skipped)
        place += skipped * (place >= self._row_ends[first] - length)
        return self._rows[np.stack([first, self._row_ends.searchsorted(place, "right")])]


def view_variances(numbers: np.ndarray, clips: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The sample variance of the view class over all of each walker's clips. NaN if none of them is tagged.

    The arguments give each sequence's walker, and the count, mean and sample variance of its clips' classes.
    """
    clips, means, variances = (np.nan_to_num(values.astype(float)) for values in (clips, means, variances))
    counts = np.bincount(numbers, clips)
    centres = np.bincount(numbers, clips * means) / counts.clip(min=1)
    squares = (clips - 1).clip(min=0) * variances + clips * (means - centres[numbers]) ** 2
    # Rounded like the stored values, or a variance of exactly 1 could land on either side of the paper's threshold.
    return np.where(counts > 0, np.bincount(numbers, squares) / (counts - 1).clip(min=1), np.nan).round(5)
