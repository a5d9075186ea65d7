"""Clips of known view, for training and scoring a view classifier: rendered, or from a labelled dataset."""

import math
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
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


def label_class(label: str, layout: str | None) -> int | None:
    """The class of a view label in degrees from frontal, or None if the label is not a number."""
    try:
        degrees = float(label.strip().removesuffix("°"))
    except ValueError:
        return None
    if not math.isfinite(degrees):
        return None
    return int(view_class(90 - degrees if layout == "casia-a" else degrees))  # CASIA-A counts from the side


def _labelled_classes(dataset: Dataset) -> np.ndarray:
    """Each sequence's class, or -1 if it has no view label."""
    labels = dataset.column("view")
    classes = {label: label_class(label, dataset.manifest.layout) for label in set(labels) - {None}}
    if words := sorted(label for label, number in classes.items() if number is None):
        raise GaitluError(f"{dataset.store} has the view label {words[0]!r}. Views must be degrees: 0 front, 90 side.")
    if not classes:
        raise GaitluError(f"{dataset.store} has no view labels to learn from")
    return np.array([classes.get(label, -1) for label in labels], np.int64)


def dataset_clips(datasets: list[Dataset]) -> ViewClips:
    """Every clip of the sequences that have a view label."""
    classes = [_labelled_classes(dataset) for dataset in datasets]
    labelled = [dataset.filter(labels >= 0) for dataset, labels in zip(datasets, classes)]
    known = np.concatenate([labels[labels >= 0] for labels in classes])
    if len(np.unique(known)) < 2:
        raise GaitluError("The view labels all fall in one class, and a view classifier needs at least two")

    counts = np.maximum(np.concatenate([dataset.frames for dataset in labelled]) // CLIP_FRAMES, 1)
    pixels = np.empty((counts.sum(), *FEATURE_SHAPE), np.uint8)
    sequences = (dataset.silhouettes(row) for dataset in labelled for row in range(len(dataset)))
    progress = tqdm(sequences, "Reading", len(counts), unit=" sequences", disable=None)
    for silhouettes, end, count in zip(progress, counts.cumsum(), counts):
        pixels[end - count : end] = np.rint(255 * clip_features(silhouettes))
    names = [subject or name for each in labelled for subject, name in zip(each.column("subject"), each.column("id"))]
    return ViewClips(pixels, known.repeat(counts), np.unique(names, return_inverse=True)[1].repeat(counts))
