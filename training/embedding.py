"""Embedding whole sequences."""

from collections.abc import Iterator

import numpy as np
import torch
from tqdm import tqdm

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.data.loader import load_batches, worker_count
from gaitlu.training.data.pictures import check_flow, picture_counts, read_pictures, stack_clips, unpack_clips
from gaitlu.training.evaluation import Embeddings
from gaitlu.training.models import Encoder
from gaitlu.training.models.encoder import Pictures
from gaitlu.training.task import Batch
from gaitlu.training.trainer.processes import World, pick_device

MAX_FRAMES = 720  # as in the benchmarks' published scores
_FRAMES_AT_ONCE = {"cpu": 128, "cuda": 2048}  # a CPU is fastest while the activations fit its cache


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
    results = None
    try:
        with torch.no_grad(), tqdm(total=len(dataset), unit="sequence", disable=None, leave=False) as bar:
            for rows, batch in zip(batches.groups, loaded, strict=True):
                values = encoder(unpack_clips(batch["clips"], encoder.pictures), batch.get("lengths")).cpu().numpy()
                if results is None:
                    results = np.empty((len(dataset), *values.shape[1:]), np.float32)
                results[rows] = values
                bar.update(len(rows))
    finally:
        encoder.train(was_training)
    assert results is not None
    return Embeddings.of(dataset, results)


class _WholeSequences:
    """Batches of sequences that are about equally long, so that little is spent on padding."""

    def __init__(self, dataset: Dataset, pictures: Pictures, frames_at_once: int) -> None:
        self._dataset, self._pictures = dataset, pictures
        self._lengths = picture_counts(dataset.frames, pictures).clip(max=MAX_FRAMES)
        self.groups = list(self._group(frames_at_once))

    def _group(self, frames_at_once: int) -> Iterator[np.ndarray]:
        order, start = np.argsort(-self._lengths, kind="stable"), 0
        while start < len(order):
            count = max(1, frames_at_once // int(self._lengths[order[start]]))
            yield order[start : start + count]
            start += count

    def __call__(self, number: int) -> Batch:
        rows = self.groups[number]
        lengths = self._lengths[rows]
        clips = [read_pictures(self._dataset, row, np.arange(n), self._pictures) for row, n in zip(rows, lengths)]
        padded = {"lengths": torch.from_numpy(lengths)} if lengths[0] != lengths[-1] else {}
        return {"clips": stack_clips(clips, self._pictures)} | padded
