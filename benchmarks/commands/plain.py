"""The plain versions that timing.py compares with: one process, and one file, probe or view pair at a time.

python benchmarks/commands/plain.py import|import-flow SOURCE OUTPUT
python benchmarks/commands/plain.py eval-probe|eval-pair EMBEDDINGS.npz
"""

import itertools
import pickle
import sys
from pathlib import Path

import cv2
import numpy as np


def normalised(mask: np.ndarray) -> np.ndarray | None:
    if mask.sum() <= 10_000:
        return None
    rows = np.flatnonzero(mask.sum(axis=1))
    body = mask[rows[0] : rows[-1] + 1]
    scaled = cv2.resize(body, (int(64 * body.shape[1] / body.shape[0]), 64), interpolation=cv2.INTER_CUBIC)
    running = scaled.sum(axis=0).cumsum()
    centre = np.argmax(running > running[-1] / 2)
    return np.pad(scaled, ((0, 0), (32, 32)))[:, centre : centre + 64]


def import_casia_b(source: Path, output: Path, with_flow: bool) -> None:
    """A pickle for each sequence. It does less than `gaitlu import`: no view tags, checksums or compression."""
    for folder in sorted(source.glob("*/*/*")):
        masks = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(folder.glob("*.png")))
        silhouettes = np.array([frame for mask in masks if (frame := normalised(mask)) is not None])
        target = output / folder.relative_to(source)
        target.mkdir(parents=True)
        (target / "silhouettes.pkl").write_bytes(pickle.dumps(silhouettes))
        if with_flow:
            pairs = itertools.pairwise(silhouettes)
            flow = [cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 9, 3, 5, 1.1, 0) for a, b in pairs]
            (target / "flow.pkl").write_bytes(pickle.dumps(np.array(flow, np.float16)))


def by_probe(probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    return np.array([np.linalg.norm(gallery - probe, axis=1).mean(axis=1) for probe in probes])


def by_matrix_product(probes: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    total = np.zeros((len(probes), len(gallery)), np.float32)
    for part in range(probes.shape[2]):
        p, g = probes[:, :, part].copy(), gallery[:, :, part].copy()
        total += np.sqrt(np.maximum((p**2).sum(axis=1)[:, None] + (g**2).sum(axis=1) - 2 * p @ g.T, 0))
    return total / probes.shape[2]


def score_ou_mvlp(file: Path, one_probe_at_a_time: bool) -> float:
    arrays = dict(np.load(file))
    vectors, subject, condition, view = (arrays[name] for name in ("embeddings", "subject", "condition", "view"))
    cells = []
    for probe_view, gallery_view in itertools.product(np.unique(view), repeat=2):
        probes, gallery = (condition == "00") & (view == probe_view), (condition == "01") & (view == gallery_view)
        distances = (by_probe if one_probe_at_a_time else by_matrix_product)(vectors[probes], vectors[gallery])
        if probe_view != gallery_view:
            cells.append(np.mean(subject[gallery][distances.argmin(axis=1)] == subject[probes]))
    return 100 * float(np.mean(cells))


if __name__ == "__main__":
    job, paths = sys.argv[1], [Path(argument) for argument in sys.argv[2:]]
    if job.startswith("import"):
        import_casia_b(paths[0], paths[1], with_flow=job == "import-flow")
    else:
        print(score_ou_mvlp(paths[0], one_probe_at_a_time=job == "eval-probe"))
