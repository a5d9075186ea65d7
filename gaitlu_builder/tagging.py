"""Tagging a dataset's views again, and checking tags against view labels."""

import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from gaitlu.ledger.ownership import changing
from gaitlu.ledger.removal import replace_index
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import INDEX_SCHEMA, view_columns, with_column
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.view import DEGREES_PER_CLASS, DUMB_VARIANCE, VIEW_CLASSES, ViewTagger, clip_features
from gaitlu.training.view.clips import label_class

_BATCH_SEQUENCES = 256
_TAG_SCHEMA = pa.schema([INDEX_SCHEMA.field(name) for name in view_columns(None)])


def tag_dataset(location: str | os.PathLike[str], model: Path | None = None) -> Dataset:
    """Replace every view tag, and record the classifier. Shards, ids and the ledger stay as they are."""
    store, tagger = Store(location), ViewTagger.load(model)
    with changing(store) as (lock, _):
        dataset = Dataset(location)
        dataset.index = tagged_index(dataset, tagger)
        # The hash is written last, so it never names a classifier whose tags are not yet in the index.
        replace_index(store, dataset.index, lock)
        models, settings = dataset.manifest.models | {"view": tagger.sha256}, dataset.manifest.settings
        if "view" in settings:
            settings = settings | {"view": settings["view"] | {"model": model.name if model else None}}
        dataset.manifest = dataset.manifest.model_copy(update={"models": models, "settings": settings})
        dataset.manifest.write(store)
    return dataset


def tagged_index(dataset: Dataset, tagger: ViewTagger) -> pa.Table:
    """The dataset's index with new view tags."""
    batches = []
    with tqdm(desc="Tagging", total=len(dataset), unit=" sequences", disable=None) as progress:
        for first in range(0, len(dataset), _BATCH_SEQUENCES):
            rows = range(len(dataset))[first : first + _BATCH_SEQUENCES]
            features = [clip_features(dataset.silhouettes(row)) for row in rows]
            classes = tagger.classify(np.concatenate(features)).tolist()
            bounds = pairwise(np.cumsum([0, *map(len, features)]).tolist())
            batches.append(pa.RecordBatch.from_pylist([view_columns(classes[a:b]) for a, b in bounds], _TAG_SCHEMA))
            progress.update(len(rows))
    index, tags = dataset.index, pa.Table.from_batches(batches, _TAG_SCHEMA)
    for field in _TAG_SCHEMA:
        index = with_column(index, field.name, tags[field.name])
    return index


def summarise_tags(index: pa.Table, layout: str | None) -> dict[str, Any]:
    """How the tags are spread: over everything, and for each view label that is an angle."""
    means, variances = index["view_mean"].to_numpy(), index["view_variance"].to_numpy()
    nearest = np.floor(means + 0.5).astype(np.int64)

    def summary(rows: np.ndarray, truth: int | None = None) -> dict[str, Any]:
        return {
            "sequences": len(rows),
            "by_class": np.bincount(nearest[rows], minlength=VIEW_CLASSES).tolist(),
            "mean_deg": round(float(means[rows].mean()) * DEGREES_PER_CLASS, 1) if len(rows) else None,
            "dumb_percent": _percent(variances[rows] <= DUMB_VARIANCE),
            "true_deg": None if truth is None else truth * DEGREES_PER_CLASS,
            "within_one_class_percent": None if truth is None else _percent(np.abs(means[rows] - truth) <= 1),
        }

    labels = index["view"].combine_chunks().dictionary_encode()
    numbers = labels.indices.fill_null(-1).to_numpy()
    truths = [(label, number, label_class(label, layout)) for number, label in enumerate(labels.dictionary.to_pylist())]
    by_label = {
        label: summary(np.flatnonzero(numbers == number), truth)
        for label, number, truth in sorted(truths)
        if truth is not None
    }
    return summary(np.arange(len(means))) | {"by_label": by_label}


def format_summary(summary: dict[str, Any]) -> str:
    classes = "".join(f"{f'{number * DEGREES_PER_CLASS}°':>8}" for number in range(VIEW_CLASSES))
    lines = [f"{'label':<8}{'truth':>6}{'sequences':>11}{classes}{'mean':>8}{'dumb':>8}{'within 15°':>12}"]
    for label, row in [*summary["by_label"].items(), ("all", summary)]:
        truth, mean = _cell(row["true_deg"], "°"), _cell(row["mean_deg"], "°")
        dumb, within = _cell(row["dumb_percent"], "%"), _cell(row["within_one_class_percent"], "%")
        counts = "".join(f"{count:>8}" for count in row["by_class"])
        lines.append(f"{label:<8}{truth:>6}{row['sequences']:>11}{counts}{mean:>8}{dumb:>8}{within:>12}".rstrip())
    return "\n".join(lines)


def _percent(passed: np.ndarray) -> float | None:
    return round(100 * float(passed.mean()), 1) if len(passed) else None


def _cell(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value}{unit}"
