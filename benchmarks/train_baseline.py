"""The yardstick for training: a plain PyTorch loop with OpenGait's habits.

It reads a pickle for each sequence, augments each clip with OpenCV in the training process, sends float32 to the
device, and runs eagerly in the default memory layout, in fp16 on a GPU and fp32 on a CPU.
"""

import itertools
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaitlu.training.losses import IdentityLoss
from gaitlu.training.models import GaitSSB

HEIGHT, WIDTH, SPARE_FRAMES = 64, 44, 4
SUBJECTS = 16  # the pickles take turns among them


class PickledSequences(torch.utils.data.Dataset):
    def __init__(self, folder: Path, clips: int, frames: int) -> None:
        self.paths = sorted(folder.glob("*.pkl"), key=lambda path: int(path.stem))
        self.clips, self.frames = clips, frames

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> np.ndarray:
        frames = pickle.loads(self.paths[number].read_bytes())
        window = self.frames + SPARE_FRAMES
        starts = [random.randrange(len(frames) - window + 1) for _ in range(self.clips)]
        return np.stack([frames[sorted(random.sample(range(start, start + window), self.frames))] for start in starts])


def augment(clip: np.ndarray, odds: float, dilation_odds: float) -> np.ndarray:
    if random.random() < odds:
        matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), random.uniform(-10, 10), 1)
        clip = np.stack([cv2.warpAffine(frame, matrix, (WIDTH, HEIGHT)) for frame in clip])
    if random.random() < odds:
        corners = np.array([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]], np.float32)
        moved = corners + np.array([[sign * random.randrange(10), 0] for sign in (1, -1, -1, 1)], np.float32)
        matrix = cv2.getPerspectiveTransform(moved, corners)
        clip = np.stack([cv2.warpPerspective(frame, matrix, (WIDTH, HEIGHT)) for frame in clip])
    clip = clip.astype(np.float32) / 255
    if random.random() < odds:
        clip = clip[:, :, ::-1].copy()
    if random.random() < dilation_odds:
        shape = random.choice([cv2.MORPH_RECT, cv2.MORPH_CROSS, cv2.MORPH_ELLIPSE])
        kernel = cv2.getStructuringElement(shape, random.choice([(3, 3), (5, 5)]))
        top, bottom = random.randint(9, 20), random.randint(39, 50)
        for frame in clip:
            frame[top:bottom] = cv2.dilate(frame[top:bottom], kernel)
    return clip


def plain_loss(model: GaitSSB, views: Tensor) -> Tensor:
    keys = [model.projector(model.pool(view)) for view in views]
    queries = [model.predictor(key) for key in keys]
    total = views.new_zeros(())
    with torch.autocast(views.device.type, enabled=False):
        for query, key in zip(queries, reversed(keys)):
            cosines = torch.einsum("ncp,mcp->nmp", F.normalize(query.float()), F.normalize(key.detach().float()))
            targets = torch.arange(len(query), device=views.device)[:, None].expand(-1, query.shape[2])
            total = total + F.cross_entropy(16 * cosines, targets, label_smoothing=0.1) / 2
    return total


def plain_pretraining(model: GaitSSB, folder: Path, pairs: int, device: torch.device, workers: int) -> Iterator[float]:
    """GaitSSB's pre-training without end, yielding each step's loss."""
    sequences = PickledSequences(folder, clips=2, frames=16)
    rows = (random.sample(range(len(sequences)), pairs) for _ in itertools.count())
    batches = torch.utils.data.DataLoader(sequences, batch_sampler=rows, num_workers=workers)
    return _steps(model, lambda views: plain_loss(model, views), batches, (0.5, 0.5), device)


def plain_supervised(
    model: nn.Module, identity: IdentityLoss, folder: Path, size: int, frames: int, device: torch.device, workers: int
) -> Iterator[float]:
    """Triplet loss and cross-entropy, with as many sequences of each subject as fill the batch."""
    sequences = PickledSequences(folder, clips=1, frames=frames)
    subjects = min(SUBJECTS, size // 2)
    labels = torch.arange(subjects).repeat_interleave(size // subjects)
    rows = (
        (labels + SUBJECTS * torch.randint(len(sequences) // SUBJECTS, labels.shape)).tolist()
        for _ in itertools.count()
    )

    def loss(views: Tensor) -> Tensor:
        embeddings, targets = model(views[0]).float(), labels.to(device)
        with torch.autocast(device.type, enabled=False):
            points, same = embeddings.permute(2, 0, 1), targets[:, None] == targets
            distances = torch.cdist(points, points)
            positive, negative = (distances[:, pairs].view(len(points), len(labels), -1) for pairs in (same, ~same))
            terms = (positive[..., None] - negative[:, :, None] + 0.2).relu().flatten(1)
            return (terms.sum(1) / terms.count_nonzero(1).clamp(min=1)).mean() + identity(embeddings, targets)

    batches = torch.utils.data.DataLoader(sequences, batch_sampler=rows, num_workers=workers)
    return _steps(nn.ModuleList([model, identity]), loss, batches, (0.2, 0), device)


def _steps(
    model: nn.Module,
    loss_of: Callable[[Tensor], Tensor],
    batches: Iterable[Tensor],
    odds: tuple[float, float],
    device: torch.device,
) -> Iterator[float]:
    on_gpu = device.type == "cuda"
    optimiser = torch.optim.SGD(model.to(device).parameters(), 0.1, momentum=0.9, weight_decay=2.5e-4)
    scaler = torch.amp.GradScaler(device.type, enabled=on_gpu)
    for batch in batches:
        views = np.array([[augment(clip, *odds) for clip in view] for view in batch.numpy().swapaxes(0, 1)])
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            loss = loss_of(torch.from_numpy(views).to(device))
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        yield loss.item()
