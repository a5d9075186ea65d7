"""Which sequences make up a step's batch, and which of their frames. Choices depend on the seed and step alone."""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.view import DUMB_VARIANCE

Pairing = Literal["disjoint", "independent", "same"]
MAX_FRAMES = 720  # of a clip, and of an embedded sequence, as in the benchmarks' published scores


class BatchSettings(Settings):
    """The defaults are those of the paper's pre-training."""

    sequences: int = Field(default=512, ge=2)  # over all processes; the contrastive objective takes two clips of each
    frames: int = Field(default=16, ge=1, le=MAX_FRAMES)
    # Supervised: subjects give this many sequences each, or all that they have, until the batch is full.
    sequences_per_subject: PositiveInt = 4
    # Supervised: neighbouring frames, not a set from anywhere in the sequence. auto: if the model may read their order.
    ordered: bool | Literal["auto"] = "auto"
    # Ordered and contrastive clips draw their frames from a window this much longer than the clip.
    spare_frames: int = Field(default=4, ge=0, le=10 * MAX_FRAMES)
    pairing: Pairing = "disjoint"  # independent: clips may overlap, as in OpenGait. same: one clip, twice
    view_sampling: bool = True
    # The paper calls a sequence "dumb" if the variance of its view class is at most this: it barely changes view.
    dumb_variance: float = Field(default=DUMB_VARIANCE, ge=0)
    dumb_share: float = Field(default=0.1, ge=0, le=1)


class EpochSampler:
    """Draws `count` different rows a step, in shuffled epochs over all of them."""

    def __init__(self, rows: np.ndarray, count: int, seed: tuple[int, ...]) -> None:
        self._rows, self._count, self._seed = rows, count, seed
        self._number, self._order = -1, rows

    def __call__(self, step: int) -> np.ndarray:
        # An epoch's last, partial batch is dropped: filling it from the next epoch could repeat a row.
        number, place = divmod(step, len(self._rows) // self._count)
        if number != self._number:
            self._number, self._order = number, np.random.default_rng([*self._seed, number]).permutation(self._rows)
        return self._order[place * self._count : (place + 1) * self._count]


class ViewSampler:
    """Different walkers for the contrastive objective, favouring those whose view changes. NaN means untagged."""

    def __init__(self, view_variances: np.ndarray, settings: BatchSettings, seed: int, processes: int = 1) -> None:
        rows = np.arange(len(view_variances))
        self.size = _fit(settings.sequences, len(rows), processes)
        dumb = view_variances <= settings.dumb_variance
        dumb_count = min(round(settings.dumb_share * self.size), int(dumb.sum()))
        pools = [(rows, self.size)]
        self.note = None
        if settings.view_sampling:
            if np.isnan(view_variances).all():
                self.note = "The data has no view tags (see `gaitlu tag`), so all walkers are drawn equally."
            elif (~dumb).sum() < self.size - dumb_count:
                self.note = f"Only {(~dumb).sum():,} walkers change view, too few for a batch: all are drawn equally."
            else:
                self.note = f"{dumb.sum():,} walkers keep one view, and give {dumb_count} of each batch."
                pools = [(rows[dumb], dumb_count), (rows[~dumb], self.size - dumb_count)]
        self._pools = [EpochSampler(pool, count, (seed, 1, n)) for n, (pool, count) in enumerate(pools) if count]

    def __call__(self, step: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(np.concatenate([pool(step) for pool in self._pools]))


class SubjectSampler:
    """Several different sequences of each of several subjects, for the triplet loss."""

    def __init__(self, labels: np.ndarray, settings: BatchSettings, processes: int = 1) -> None:
        counts = np.unique(labels, return_counts=True)[1]
        self._rows_by_subject = np.split(np.argsort(labels, kind="stable"), counts.cumsum()[:-1])
        self._each = settings.sequences_per_subject
        self.size = _fit(settings.sequences, int(counts.clip(max=self._each).sum()), processes)
        if min(self._each, counts.max()) >= self.size:
            raise GaitluError(
                "Supervised training needs two subjects in a batch. "
                f"There are {len(counts)}, and a batch has {self.size} sequences, up to {self._each} of each."
            )

    def __call__(self, step: int, rng: np.random.Generator) -> np.ndarray:
        rows: list[int] = []
        subjects = len(self._rows_by_subject)
        for subject in rng.choice(subjects, min(subjects, self.size), replace=False):
            rows.extend(rng.permutation(self._rows_by_subject[subject])[: self._each])
            if len(rows) >= self.size:
                break
        return np.array(rows[: self.size])


def _fit(wanted: int, available: int, processes: int) -> int:
    """The largest batch that needs no duplicates and that the processes share equally."""
    size = min(wanted, available) // processes * processes
    if size < 2:
        raise GaitluError(
            f"A batch needs at least {max(2, processes)} sequences, and only {min(wanted, available)} can be drawn."
        )
    return size


def clip_pairs(
    lengths: np.ndarray, frames: int, spare_frames: int, pairing: Pairing, rng: np.random.Generator
) -> np.ndarray:
    """Frame numbers [2, N, frames] of two clips from each sequence. Disjoint clips need sequences of two frames."""
    longest = frames + spare_frames
    if pairing == "disjoint":
        windows = np.minimum(longest, lengths // 2)
        # With each window shrunk to one frame, `marks` places remain. Drawing two different ones, and growing the
        # windows again, gives every placement of two disjoint windows, in either order, the same chance.
        marks = lengths - 2 * windows + 2
        first = rng.integers(marks)
        second = (first + rng.integers(1, marks)) % marks
        starts = np.stack([first + (first > second) * (windows - 1), second + (second > first) * (windows - 1)])
    else:
        windows = np.minimum(longest, lengths)
        starts = rng.integers(lengths - windows + 1, size=(2, len(lengths)))
    order = np.where(np.arange(longest) < windows[:, None], rng.random((2, len(lengths), longest)), 2).argsort(-1)
    stretched = np.arange(frames) * windows[:, None] // frames  # a short window repeats its frames evenly
    clips = starts[..., None] + np.where(windows[:, None] < frames, stretched, np.sort(order[..., :frames]))
    return clips[[0, 0]] if pairing == "same" else clips


def ordered_frames(lengths: np.ndarray, frames: int, spare_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Frame numbers [N, frames] of one clip from each sequence. A short sequence repeats its frames evenly."""
    return np.asarray(clip_pairs(lengths, frames, spare_frames, "independent", rng)[0])


def looped_frames(lengths: np.ndarray, frames: int, spare_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Like `ordered_frames`, but a short sequence starts over, as in OpenGait. The walk thus keeps its pace."""
    loops = -(-(frames + spare_frames) // lengths)
    return np.asarray(ordered_frames(lengths * loops, frames, spare_frames, rng) % lengths[:, None])


def scattered_frames(lengths: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    """Frame numbers [N, frames] from anywhere in each sequence. None repeats unless the sequence is too short."""
    return np.sort([np.resize(rng.permutation(length), frames) for length in lengths.tolist()])
