"""The page about a dataset. Apart from the samples, all of it comes from the index and the manifest."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import LABELS
from gaitlu.pipeline.format.shard import SHARD_FOLDER
from gaitlu.pipeline.funnel import stages
from gaitlu.pipeline.view import CLIP_FRAMES, DEGREES_PER_CLASS, DUMB_VARIANCE, VIEW_CLASSES
from gaitlu.report.charts import Bar, Histogram, binned, round_step
from gaitlu.report.page import compact, percent, render, settings_by_section
from gaitlu.report.samples import sample_grids
from gaitlu.training.data.walkers import view_variances

TWO_CLIPS = 2 * CLIP_FRAMES
BINS = 10
LISTED_LABELS = 14


@dataclass(frozen=True)
class LabelSummary:
    name: str
    distinct: int
    missing: int
    commonest: list[tuple[str, int]]


@dataclass(frozen=True)
class WalkerMeasures:
    """An entry for each walker, measured over all its sequences as pre-training measures it."""

    frames: np.ndarray
    view_variances: np.ndarray  # of the tagged walkers only


def measure_walkers(dataset: Dataset) -> WalkerMeasures:
    numbers = dataset.index["walker"].combine_chunks().dictionary_encode().indices.to_numpy()
    clips = pc.list_value_length(dataset.index["clip_views"]).to_numpy()
    variances = view_variances(numbers, clips, dataset.column("view_mean"), dataset.column("view_variance"))
    frames = np.bincount(numbers, dataset.frames).astype(np.int64)
    return WalkerMeasures(frames, variances[~np.isnan(variances)])


def dataset_page(dataset: Dataset, name: str, samples: int, seed: int) -> str:
    manifest, walkers = dataset.manifest, measure_walkers(dataset)
    return render(
        "dataset.html",
        name=name,
        manifest=manifest,
        figures=_figures(dataset, walkers),
        grids=sample_grids(dataset, samples, seed),
        histograms=histograms(dataset, walkers),
        tagged=bool(len(_known(dataset, "view_mean"))),
        sequences=len(dataset),
        funnel=stages(manifest.funnel),
        labels=[labels for column in LABELS if (labels := _labels(dataset, column)).distinct],
        settings=settings_by_section(manifest.settings),
    )


def _known(dataset: Dataset, column: str) -> np.ndarray:
    return np.asarray(dataset.index[column].drop_null().to_numpy())


def _figures(dataset: Dataset, walkers: WalkerMeasures) -> list[tuple[str, str]]:
    figures = [
        (f"{len(dataset):,}", "sequences"),
        (f"{int(dataset.frames.sum()):,}", "frames"),
    ]
    if dataset.manifest.kind == "built" or len(walkers.frames) < len(dataset):
        figures.insert(1, (f"{len(walkers.frames):,}", "walkers"))
    if not len(dataset):
        return figures
    if (seconds := float((dataset.frames / dataset.column("fps")).sum())) > 0:  # NaN if any rate is unknown
        size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
        figures.append((f"{seconds / size:,.1f} {unit}", "of walking"))
    figures.append(
        (percent(float(np.mean(walkers.frames >= TWO_CLIPS))), "of walkers are long enough for two disjoint clips")
    )
    if len(variances := walkers.view_variances):
        figures.append((percent(float(np.mean(variances > DUMB_VARIANCE))), "of walkers change their view"))
    return [*figures, (f"{compact(sum(dataset.store.sizes(SHARD_FOLDER).values()), ' ')}B", "of shards")]


def histograms(dataset: Dataset, walkers: WalkerMeasures) -> list[Histogram]:
    """One for each measure that the dataset has."""
    charts = [
        (_lengths, walkers.frames),
        (_pieces, dataset.frames if len(walkers.frames) < len(dataset) else np.empty(0)),
        (_views, _known(dataset, "view_mean")),
        (_view_variances, walkers.view_variances),
        (_heights, _known(dataset, "height_px")),
        (_qualities, _known(dataset, "quality")),
    ]
    return [chart(values) for chart, values in charts if len(values)]


def _pieces(frames: np.ndarray) -> Histogram:
    note = f"{_spread(frames)} A walker has several sequences where its track has gaps."
    return Histogram("Unbroken length", "frames of a sequence", _length_bars(frames), note, edge_labels=True)


def _spread(frames: np.ndarray) -> str:
    return f"Median {np.median(frames):,.0f}, mean {frames.mean():,.0f}, from {frames.min():,} to {frames.max():,}."


def _length_bars(frames: np.ndarray) -> list[Bar]:
    # An edge falls on two clips' length, so that the short sequences have bars of their own.
    width = CLIP_FRAMES if np.percentile(frames, 90) < BINS * CLIP_FRAMES else TWO_CLIPS
    return binned(frames, width, BINS)


def _lengths(frames: np.ndarray) -> Histogram:
    bars = [replace(bar, muted=int(bar.label.rstrip("+")) < TWO_CLIPS) for bar in _length_bars(frames)]
    note = f"{_spread(frames)} Grey: under {TWO_CLIPS} frames, too short for GaitSSB's two disjoint clips."
    return Histogram("Length", "frames of a walker", bars, note, edge_labels=True, unit="walkers")


def _views(means: np.ndarray) -> Histogram:
    counts = np.bincount(np.floor(means + 0.5).astype(np.int64), minlength=VIEW_CLASSES)
    bars = [Bar(f"{number * DEGREES_PER_CLASS}°", count) for number, count in enumerate(counts.tolist())]
    note = f"The mean of a sequence's clip tags. {percent(counts[:2].sum() / len(means))} are frontal: 0° or 15°."
    return Histogram("View", "front or back, to side", bars, note)


def _view_variances(variances: np.ndarray) -> Histogram:
    counts = np.bincount(np.ceil(variances).clip(1, 7).astype(np.int64) - 1, minlength=7).tolist()
    labels = [*(f"≤{top}" for top in range(1, 7)), ">6"]
    bars = [Bar(label, count, muted=top <= DUMB_VARIANCE) for top, (label, count) in enumerate(zip(labels, counts), 1)]
    note = (
        f"Grey: the {percent(float(np.mean(variances <= DUMB_VARIANCE)))} whose view hardly changes. "
        "The paper calls them dumb, and GaitSSB samples them less."
    )
    return Histogram("View variance", "over a walker's clips, in 15° classes", bars, note, unit="walkers")


def _heights(heights: np.ndarray) -> Histogram:
    width = round_step(max(float(np.percentile(heights, 98) - heights.min()) / (BINS - 1), 2))
    bars = binned(heights, width, BINS, start=heights.min() // width * width)
    note = f"Median {np.median(heights):,.0f}. {percent(float(np.mean(heights < 64)))} were enlarged to reach 64."
    return Histogram("Height in the source", "pixels", bars, note, edge_labels=True)


def _qualities(qualities: np.ndarray) -> Histogram:
    width = min(round_step(max((1 - float(qualities.min())) / BINS, 0.01)), 1 / BINS)
    bars = binned(qualities, width, BINS, start=1 - BINS * width, open_ended=False)
    note = f"Median {np.median(qualities):.2f}, lowest {qualities.min():.2f}."
    return Histogram("Quality", "score, up to 1", bars, note, edge_labels=True)


def _labels(dataset: Dataset, column: str) -> LabelSummary:
    counts = pc.value_counts(dataset.index[column].drop_null())
    top = counts.take(np.argsort(-counts.field("counts").to_numpy(), kind="stable")[:LISTED_LABELS])
    commonest = sorted((each["values"], each["counts"]) for each in top.to_pylist())
    return LabelSummary(column, len(counts), dataset.index[column].null_count, commonest)
