"""Clips of known view, for training and scoring a view classifier: rendered, or from a labelled dataset."""

import math
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from gaitlu.pipeline.dataset import Dataset
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.view import CLIP_FRAMES, FEATURE_SHAPE, clip_features, view_class
from gaitlu.training.walkers import random_walker, render_silhouettes


@dataclass(frozen=True)
class ViewClips:
    pixels: np.ndarray  # uint8 [clip, 32, 22]: `clip_features` times 255
    classes: np.ndarray  # [clip]
    people: np.ndarray  # [clip]: a number for each walker, so that held-out clips show held-out people

    def __len__(self) -> int:
        return len(self.classes)

    def features(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.asarray(self.pixels[rows] / np.float32(255))

    def split(self, every: int) -> tuple["ViewClips", "ViewClips"]:
        """Most clips, and those of one person in `every`."""
        held_out = self.people % every == every - 1
        kept, held = (ViewClips(self.pixels[r], self.classes[r], self.people[r]) for r in (~held_out, held_out))
        return kept, held


def rendered_clips(count: int, seed: int = 0) -> ViewClips:
    """One clip of each of `count` random walkers, evenly over the classes."""
    rng = np.random.default_rng(seed)
    pixels = np.empty((count, *FEATURE_SHAPE), np.uint8)
    # The end classes span half the angle of the others. Reaching past both ends fills them as well.
    degrees = rng.uniform(-7.5, 97.5, count) * rng.choice([-1, 1], count) + rng.choice([0, 180], count)
    for clip, view_deg in zip(tqdm(pixels, "Rendering", unit=" walkers", disable=None), degrees):
        silhouettes = render_silhouettes(
            random_walker(rng),
            view_deg,
            CLIP_FRAMES,
            fps=rng.choice([10, 15, 25, 25, 30, 30]),
            elevation_deg=35 * rng.beta(1.1, 3) - 2,
            distance_m=rng.uniform(4, 16),
            height_px=int(rng.integers(48, 100)),
            phase=rng.random(),
            noise=rng if rng.random() < 0.9 else None,
        )
        clip[:] = np.rint(255 * clip_features(silhouettes)[0])
    return ViewClips(pixels, view_class(degrees), np.arange(count))


def labelled_classes(dataset: Dataset) -> np.ndarray:
    """Each sequence's class by its view label, which is in degrees from frontal. It is -1 without a label."""
    labels = dataset.column("view")
    classes = {label: _label_class(label, dataset) for label in set(labels)}
    return np.array([classes[label] for label in labels], np.int64)


def _label_class(label: str | None, dataset: Dataset) -> int:
    if label is None:
        return -1
    try:
        degrees = float(label.strip().removesuffix("°"))
    except ValueError:
        degrees = math.nan
    if not math.isfinite(degrees):
        raise GaitluError(f"{dataset.store} has the view label {label!r}. Views must be degrees: 0 frontal, 90 side.")
    return int(view_class(90 - degrees if dataset.manifest.layout == "casia-a" else degrees))  # its 00 is the side


def dataset_clips(dataset: Dataset) -> ViewClips:
    """Every clip of the sequences that have a view label."""
    classes = labelled_classes(dataset)
    rows = np.flatnonzero(classes >= 0)
    if len(np.unique(classes[rows])) < 2:
        raise GaitluError(f"{dataset.store} needs view labels from at least two directions to train a view classifier")
    counts = np.maximum(dataset.frames[rows] // CLIP_FRAMES, 1)
    pixels = np.empty((counts.sum(), *FEATURE_SHAPE), np.uint8)
    for row, end, count in zip(tqdm(rows, "Reading", unit=" sequences", disable=None), counts.cumsum(), counts):
        pixels[end - count : end] = np.rint(255 * clip_features(dataset.silhouettes(row)))
    names = [subject or name for subject, name in zip(dataset.column("subject")[rows], dataset.column("id")[rows])]
    people = np.unique(names, return_inverse=True)[1]
    return ViewClips(pixels, classes[rows].repeat(counts), people.repeat(counts))
