"""Moving samples of a dataset. Each is a tall strip of frames that the page's style sheet steps through."""

import base64
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import SequenceInfo
from gaitlu.pipeline.stages.flow import gofi
from gaitlu.pipeline.stages.normalise import SIZE_PX

SHOWN_FRAMES = 48
USUAL_FPS = 25  # for imports, which record none
REMOTE_SHARDS = 4  # a shard on object storage is downloaded whole
UNSCORED_POOL = 200

# COCO joints: the face, then the walker's left side, right side and trunk. Colours are BGR.
_BONES = (
    ([(3, 1), (1, 0), (0, 2), (2, 4), (5, 6), (11, 12), (5, 11), (6, 12)], (235, 235, 235)),
    ([(5, 7), (7, 9), (11, 13), (13, 15)], (60, 170, 255)),
    ([(6, 8), (8, 10), (12, 14), (14, 16)], (255, 190, 70)),
)
_SKELETON_ZOOM = 2


@dataclass(frozen=True)
class Sample:
    info: SequenceInfo
    frames: int
    shown_frames: int
    seconds: float
    walker_sequences: int
    strips: dict[str, str]  # data URLs, by what they show


@dataclass(frozen=True)
class SampleGrid:
    title: str
    note: str
    samples: list[Sample]


def sample_grids(dataset: Dataset, count: int, seed: int) -> list[SampleGrid]:
    if not count or not len(dataset):
        return []
    rng, walkers = np.random.default_rng(seed), dataset.index["walker"]
    scope = ""
    if dataset.store.path is None and len(shards := dataset.index["shard"].unique()) > REMOTE_SHARDS:
        dataset = dataset.filter(pc.field("shard").isin(shards.take(rng.choice(len(shards), REMOTE_SHARDS, False))))
        scope = f" To spare downloads, they come from {REMOTE_SHARDS} of the {len(shards):,} shards."
    pool = dataset.take(rng.choice(len(dataset), min(len(dataset), max(UNSCORED_POOL, count)), replace=False))

    quality = dataset.column("quality")
    if np.isnan(quality).all():
        worst = pool.take(np.argsort([_steadiness(pool, row) for row in range(len(pool))])[:count])
        title = "Least steady"
        note = f"There are no quality scores, so these are the ones, of {len(pool):,}, whose outlines jump the most."
    else:
        worst = dataset.take(np.argsort(quality, kind="stable")[:count])
        title = "Lowest in quality"
        note = (
            "Quality is an estimate, and a sequence that scores higher can still be faulty: see the random samples too."
        )
    return [
        SampleGrid("Random samples", f"What a model will mostly see.{scope}", _samples(pool, count, walkers)),
        SampleGrid(title, note + scope, _samples(worst, count, walkers)),
    ]


def _shown(dataset: Dataset, row: int) -> np.ndarray:
    """The numbers of the middle frames, each of which has flow."""
    frames = max(int(dataset.frames[row]) - 1, 1)
    return np.arange(min(frames, SHOWN_FRAMES)) + max(frames - SHOWN_FRAMES, 0) // 2


def _steadiness(dataset: Dataset, row: int) -> float:
    """The overlap of consecutive silhouettes, as intersection over union."""
    masks = dataset.silhouettes(row, _shown(dataset, row)) > 127
    return int(np.count_nonzero(masks[1:] & masks[:-1])) / int(np.count_nonzero(masks[1:] | masks[:-1]) or 1)


def _samples(dataset: Dataset, count: int, walkers: pa.ChunkedArray) -> list[Sample]:
    """`walkers` is that column of the whole dataset."""
    sizes = Counter(walkers.filter(pc.is_in(walkers, dataset.index["walker"][:count])).to_pylist())
    samples = []
    for row in range(min(count, len(dataset))):
        info, shown = dataset.info(row), _shown(dataset, row)
        silhouettes = dataset.silhouettes(row, shown)
        strips = {"silhouette": _data_url(silhouettes, "png")}
        if (skeletons := dataset.skeletons(row)) is not None:
            strips["skeleton"] = _data_url(draw_skeletons(silhouettes, skeletons[shown]), "webp")
        if dataset.manifest.flow_source and dataset.frames[row] > 1:
            strips["GOFI"] = _data_url(draw_gofi(silhouettes, dataset.flow(row, shown)), "webp")
        seconds = len(shown) / (info.fps or USUAL_FPS)
        samples.append(Sample(info, int(dataset.frames[row]), len(shown), seconds, sizes[info.walker], strips))
    return samples


def draw_gofi(silhouettes: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """uint8 BGR [T, 64, 64, 3], at twice the brightness that GOFN sees."""
    return np.asarray(gofi(silhouettes, flow)[..., ::-1].clip(0, 0.5) * 510, np.uint8)


def draw_skeletons(silhouettes: np.ndarray, skeletons: np.ndarray) -> np.ndarray:
    """uint8 BGR [T, 128, 128, 3]: bones over a dim silhouette. Those of hidden joints are thin."""
    side = SIZE_PX * _SKELETON_ZOOM
    dim = cv2.resize(silhouettes.reshape(-1, SIZE_PX) // 5, None, fx=_SKELETON_ZOOM, fy=_SKELETON_ZOOM)
    pictures = cv2.cvtColor(dim, cv2.COLOR_GRAY2BGR).reshape(-1, side, side, 3)
    for picture, joints in zip(pictures, np.nan_to_num(skeletons.astype(np.float32)).clip(-999, 999)):
        points = np.rint((joints[:, :2] * _SKELETON_ZOOM - 0.5) * 16).astype(int).tolist()
        for bones, colour in _BONES:
            for start, end in bones:
                thickness = 2 if min(joints[start, 2], joints[end, 2]) >= 0.5 else 1
                cv2.line(picture, points[start], points[end], colour, thickness, cv2.LINE_AA, 4)
    return pictures


def _data_url(frames: np.ndarray, kind: str) -> str:
    options = [cv2.IMWRITE_WEBP_QUALITY, 80] if kind == "webp" else []
    content = cv2.imencode(f".{kind}", np.concatenate(frames), options)[1].tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
