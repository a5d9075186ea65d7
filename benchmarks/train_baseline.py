"""The yardstick for pre-training: a plain PyTorch loop with OpenGait's habits.

It reads a pickle for each sequence, augments each clip with OpenCV in the training process, sends float32 to the
device, and runs eagerly in the default memory layout, in fp16 on a GPU and fp32 on a CPU.
"""

import pickle
import random
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaitlu.training.models import GaitSSB

HEIGHT, WIDTH, FRAMES, WINDOW = 64, 44, 16, 20


class PickledSequences(torch.utils.data.Dataset):
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*.pkl"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> np.ndarray:
        frames = pickle.loads(self.paths[number].read_bytes())
        starts = [random.randrange(len(frames) - WINDOW + 1) for _ in range(2)]
        return np.stack([frames[sorted(random.sample(range(start, start + WINDOW), FRAMES))] for start in starts])


def augment(clip: np.ndarray) -> np.ndarray:
    if random.random() < 0.5:
        matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), random.uniform(-10, 10), 1)
        clip = np.stack([cv2.warpAffine(frame, matrix, (WIDTH, HEIGHT)) for frame in clip])
    if random.random() < 0.5:
        corners = np.array([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]], np.float32)
        moved = corners + np.array([[sign * random.randrange(10), 0] for sign in (1, -1, -1, 1)], np.float32)
        matrix = cv2.getPerspectiveTransform(moved, corners)
        clip = np.stack([cv2.warpPerspective(frame, matrix, (WIDTH, HEIGHT)) for frame in clip])
    clip = clip.astype(np.float32) / 255
    if random.random() < 0.5:
        clip = clip[:, :, ::-1].copy()
    if random.random() < 0.5:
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


def plain_steps(folder: Path, pairs: int, device: torch.device, workers: int) -> Iterator[float]:
    """Train without end, yielding each step's loss."""
    on_gpu = device.type == "cuda"
    model = GaitSSB(pretraining=True).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=2.5e-4)
    scaler = torch.amp.GradScaler(device.type, enabled=on_gpu)
    sequences = PickledSequences(folder)
    sampler = torch.utils.data.RandomSampler(sequences, num_samples=10**9)
    for batch in torch.utils.data.DataLoader(sequences, pairs, sampler=sampler, num_workers=workers):
        views = torch.from_numpy(np.array([[augment(clip) for clip in view] for view in batch.numpy().swapaxes(0, 1)]))
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            loss = plain_loss(model, views.to(device))
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        yield loss.item()
