"""Embedding whole sequences."""

from collections.abc import Iterator

import numpy as np
import torch

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.progress import progress_bar
from gaitlu.training.data.loader import load_batches, worker_count
from gaitlu.training.data.pictures import check_flow, picture_counts, read_pictures, stack_clips, unpack_clips
from gaitlu.training.data.sampling import MAX_FRAMES
from gaitlu.training.evaluation import Embeddings
from gaitlu.training.models import Encoder
from gaitlu.training.models.encoder import Pictures
from gaitlu.training.task import Batch
from gaitlu.training.trainer.processes import World, pick_device

_FRAMES_AT_ONCE = {"cpu": 128, "cuda": 2048}  # a CPU is fastest while the activations fit its cache
_BATCHES_A_COPY = 32  # the host waits for the device only when it fetches results


def embed(encoder: Encoder, dataset: Dataset, device: str | torch.device = "auto") -> Embeddings:
    """Embed the first 720 frames of every sequence, in fp32 and with no augmentation. The encoder moves to `device`."""
    if not len(dataset):
        raise GaitluError(f"There are no sequences to embed in {dataset.store}")
    check_flow([dataset], encoder.pictures, encoder.flow_source)
    device = pick_device(device)
    batches = _WholeSequences(dataset, encoder.pictures, _FRAMES_AT_ONCE.get(device.type, 128))
    workers = min(worker_count("auto", World(device)), len(batches.groups) // 16)
    loaded = load_batches(batches, range(len(batches.groups)), device, workers)
    was_training = encoder.training
    encoder.to(device).eval()
    results = np.empty((len(dataset), *encoder.embedding_shape), np.float32)
    try:
        with torch.no_grad(), progress_bar("Embedding", len(dataset), "sequences", delay_s=3) as bar:
            for start in range(0, len(batches.groups), _BATCHES_A_COPY):
                groups = batches.groups[start : start + _BATCHES_A_COPY]
                values = [encoder(unpack_clips(next(loaded)["clips"], encoder.pictures)) for _ in groups]
                results[np.concatenate(groups)] = torch.cat(values).cpu().numpy()
                bar.update(sum(map(len, groups)))
    finally:
        loaded.close()
        encoder.train(was_training)
    return Embeddings.of(dataset, results, encoder.provenance)


class _WholeSequences:
    """Batches of sequences that are equally long. Nothing is padded, so no model needs to know about padding."""

    def __init__(self, dataset: Dataset, pictures: Pictures, frames_at_once: int) -> None:
        self._dataset, self._pictures = dataset, pictures
        self._lengths = picture_counts(dataset.frames, pictures).clip(max=MAX_FRAMES)
        self.groups = list(self._group(frames_at_once))

    def _group(self, frames_at_once: int) -> Iterator[np.ndarray]:
        order = np.argsort(-self._lengths, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self._lengths[order])) + 1):
            count = max(1, frames_at_once // int(self._lengths[rows[0]]))
            yield from np.split(rows, range(count, len(rows), count))

    def __call__(self, number: int) -> Batch:
        rows = self.groups[number]
        frames = np.arange(self._lengths[rows[0]])
        clips = [read_pictures(self._dataset, row, frames, self._pictures) for row in rows]
        return {"clips": stack_clips(clips, self._pictures)}
