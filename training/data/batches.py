"""A step's batch of clips, read from the shards."""

import numpy as np
import torch

from gaitlu.training.data.pictures import picture_counts, read_pictures, stack_clips
from gaitlu.training.data.sampling import BatchSettings, SubjectSampler, ViewSampler, clip_pairs, scattered_frames
from gaitlu.training.data.selection import TrainingSet
from gaitlu.training.models.encoder import Pictures
from gaitlu.training.task import Batch
from gaitlu.training.trainer.processes import World


class ClipBatches:
    """Every process draws the same whole batch, and reads its own share.

    "clips" is [view, N, T, 64, ...] as `stack_clips` packs it, with two views for `pairs` and otherwise one.
    "labels" [N] covers the whole batch.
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
            self._sampler = ViewSampler(data.column("view_variance"), settings, seed, world.size)
            self.notes += filter(None, [self._sampler.note])
            if settings.pairing == "disjoint" and (short := (self._lengths < 2 * settings.frames).sum()):
                self.notes.append(f"{short:,} sequences are shorter than two clips; frames repeat within their halves.")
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
        rows = self._sampler(step, rng)
        if self._pairs:
            frames = clip_pairs(self._lengths[rows], settings.frames, settings.spare_frames, settings.pairing, rng)
        else:
            frames = scattered_frames(self._lengths[rows], settings.frames, rng)[None]
        mirrors = rng.random(frames.shape[:2]) < self._mirror_share
        places = list(zip(data.part_numbers[rows[share]].tolist(), data.part_rows[rows[share]].tolist()))
        clips = [
            read_pictures(data.parts[part], row, clip, self._pictures, mirror)
            for view_frames, view_mirrors in zip(frames[:, share], mirrors[:, share].tolist())
            for (part, row), clip, mirror in zip(places, view_frames, view_mirrors)
        ]
        stacked = stack_clips(clips, self._pictures).unflatten(0, (len(frames), -1))
        return {"clips": stacked, "labels": torch.from_numpy(data.labels[rows])}
