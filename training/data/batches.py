"""A step's batch of clips, read from the shards."""

import numpy as np
import pyarrow.compute as pc
import torch

from gaitlu.training.data.pictures import picture_counts, read_pictures, stack_clips
from gaitlu.training.data.sampling import BatchSettings, SubjectSampler, ViewSampler, looped_frames, scattered_frames
from gaitlu.training.data.selection import TrainingSet
from gaitlu.training.data.walkers import Walkers, view_variances
from gaitlu.training.losses import positive_pairs
from gaitlu.training.models.encoder import Pictures
from gaitlu.training.task import Batch
from gaitlu.training.trainer.processes import World


class ClipBatches:
    """Every process draws the same whole batch, and reads its own share.

    "clips" is [view, N, T, 64, ...] as `stack_clips` packs it, with two views for `pairs` and otherwise one.
    "labels" [N] covers the whole batch, and so does "positive_pairs", which only a supervised batch has.
    """

    def __init__(
        self,
        data: TrainingSet,
        settings: BatchSettings,
        pictures: Pictures,
        pairs: bool,
        seed: int = 0,
        world: World | None = None,
        mirror_share: float = 0,
    ) -> None:
        world = world or World()
        self._data, self._settings, self._pictures = data, settings, pictures
        self._pairs, self._seed, self._mirror_share = pairs, seed, mirror_share
        self._lengths = picture_counts(data.frames, pictures)
        self.notes: list[str] = []
        self._sampler: ViewSampler | SubjectSampler
        if pairs:
            self._walkers = Walkers(data.walkers, self._lengths)
            self._sampler = ViewSampler(_walker_view_variances(data), settings, seed, world.size)
            self.notes += filter(None, [self._sampler.note])
            if settings.pairing == "disjoint" and (short := (self._walkers.frames < 2 * settings.frames).sum()):
                self.notes.append(f"{short:,} walkers are shorter than two clips, so their frames repeat.")
        else:
            self._sampler = SubjectSampler(data.labels, settings, world.size)
        self.size = self._sampler.size
        self._share = world.share(self.size)
        if self.size < settings.sequences:
            cause = "the data allows" if world.size == 1 else f"the data allows and {world.size} processes can share"
            self.notes.append(
                f"The batch shrinks from {settings.sequences} sequences to {self.size}: all that {cause}."
            )

    def __call__(self, step: int) -> Batch:
        data, settings, share = self._data, self._settings, self._share
        rng = np.random.default_rng([self._seed, 3, step])
        drawn = self._sampler(step, rng)
        if self._pairs:
            rows, frames = self._walkers.draw_pairs(drawn, settings, rng)
        elif settings.ordered is True:
            rows, frames = (
                drawn[None],
                looped_frames(self._lengths[drawn], settings.frames, settings.spare_frames, rng)[None],
            )
        else:
            rows, frames = drawn[None], scattered_frames(self._lengths[drawn], settings.frames, rng)[None]
        mirrors = rng.random(rows.shape) < self._mirror_share
        mine = rows[:, share].ravel()
        clips = [
            read_pictures(data.parts[part], row, clip, self._pictures, mirror)
            for part, row, clip, mirror in zip(
                data.part_numbers[mine].tolist(),
                data.part_rows[mine].tolist(),
                frames[:, share].reshape(len(mine), -1),
                mirrors[:, share].ravel().tolist(),
            )
        ]
        labels = torch.from_numpy(data.labels[rows[0]])
        batch = {"clips": stack_clips(clips, self._pictures).unflatten(0, (len(rows), -1)), "labels": labels}
        return batch if self._pairs else batch | {"positive_pairs": positive_pairs(labels)}


def _walker_view_variances(data: TrainingSet) -> np.ndarray:
    clips = np.concatenate([pc.list_value_length(part.index["clip_views"]).to_numpy() for part in data.parts])
    return view_variances(data.walkers, clips, data.column("view_mean"), data.column("view_variance"))
