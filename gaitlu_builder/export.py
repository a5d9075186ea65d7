"""`gaitlu export`: a dataset as OpenGait's tree of pickles, or as folders of PNG images."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from gaitlu.importing.layouts import LAYOUTS
from gaitlu.importing.modalities import SILHOUETTES_SUFFIX, SKELETONS_SUFFIX
from gaitlu.importing.names import PARTITION_NAME, folder_name
from gaitlu.importing.pickles import dump_array
from gaitlu.importing.sidecar import SIDECAR_NAME, Details
from gaitlu.integrity import require_sound_shards
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.destination import require_empty
from gaitlu.pipeline.format.index import LABELS, text_column
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.parallel import map_ahead
from gaitlu.pipeline.progress import progress_bar
from gaitlu.pipeline.stages.normalise import SIZE_PX, crop_width
from gaitlu.safeguards.card import CARD_NAME
from gaitlu.training.data.order import content_order
from gaitlu.training.evaluation import Partition, Protocol, get_protocol
from gaitlu.training.evaluation.labels import summarise
from gaitlu.training.evaluation.protocols import PartitionLike

_MAX_NAME_BYTES = 232  # file systems allow 255, and a mark or a suffix may follow
_THREADS = 4  # writing files is the bottleneck, so more threads do not help
_BATCH_SEQUENCES = 16


def export_dataset(
    dataset: Dataset | str | os.PathLike[str],
    output: str | os.PathLike[str],
    format: str = "opengait",
    *,
    width: int = SIZE_PX,
    skeletons: bool = False,
    protocol: str | None = None,
    partition: PartitionLike = None,
    min_frames: int = 0,
    min_quality: float = 0.0,
    min_height_px: int = 0,
    progress: bool = False,
) -> int:
    """Write `output/<subject>/<condition>/<view>/`, and last the partition file. Returns the number of sequences."""
    if format not in ("opengait", "png") or width not in (SIZE_PX, NARROW_PX):
        raise SettingsError(f"The format is opengait or png and the width 64 or 44, not {format} and {width}")
    if skeletons and format != "opengait":
        raise SettingsError("Skeletons are exported only in the opengait format.")
    dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
    root = Path(output).expanduser()
    available, dataset = len(dataset), dataset.select(min_frames, min_quality, min_height_px)
    if len(dataset) == 0:
        cause = (
            f"none of its {available:,} sequences is as long, good and tall as asked"
            if available
            else "it holds no sequences"
        )
        raise GaitluError(f"There is nothing to export from {dataset.store}: {cause}.")
    _check(dataset, root, skeletons)
    dataset = dataset.take(content_order(dataset))  # so that no random id decides which repeat gets which number
    folders = _folders(dataset)
    lists = _partition(dataset, folders, _protocol(dataset, protocol, partition))
    if (protocol or partition) and not (lists.train or lists.test):
        subjects = summarise(text_column(dataset.index, "subject"))
        raise GaitluError(f"The split names none of the subjects of {dataset.store}, which are {subjects}.")
    require_sound_shards(dataset)
    root.mkdir(parents=True, exist_ok=True)
    if dataset.manifest.seal:  # the card holds the terms of use, which apply to the copy too
        (root / CARD_NAME).write_bytes(dataset.store.read(CARD_NAME))
    write = partial(_write, dataset, root, folders, format, width, skeletons)
    batches = (range(len(dataset))[row : row + _BATCH_SEQUENCES] for row in range(0, len(dataset), _BATCH_SEQUENCES))
    bar = progress_bar("Exporting", len(dataset), "sequences", progress)
    with bar, ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
        for written in map_ahead(pool, write, batches, 2 * _THREADS):
            bar.update(written)
    (root / SIDECAR_NAME).write_text(_sidecar(dataset, folders), encoding="utf-8")
    (root / PARTITION_NAME).write_text(f"{json.dumps(lists.as_json(), indent=2)}\n", encoding="utf-8")
    return len(dataset)


def _check(dataset: Dataset, root: Path, skeletons: bool) -> None:
    if (seal := dataset.manifest.seal) and seal.expired:
        raise GaitluError(f"{dataset.store} expired on {seal.expires}, so it is not copied out for training elsewhere.")
    require_empty(Store(root))
    if dataset.store.path and root.resolve().is_relative_to(dataset.store.path):
        raise GaitluError(f"{root} is inside the dataset. Choose a folder outside it with -o.")
    if skeletons and not all(map(dataset.has_skeletons, range(len(dataset)))):
        raise GaitluError(f"{dataset.store} has no skeletons: only a build with a MediaPipe segmenter stores them.")


def _folders(dataset: Dataset) -> list[tuple[str, str, str]]:
    """Three names for each row. No two rows share a folder, even where letter case makes no difference.

    A repeat is numbered on its condition. On the view, OpenGait would score it as another view.
    """
    subjects, conditions, views = (text_column(dataset.index, column).tolist() for column in LABELS)
    for column, labels in zip(LABELS, (subjects, conditions, views)):
        if long := [label for label in set(labels) if len(folder_name(label).encode()) > _MAX_NAME_BYTES]:
            raise GaitluError(f"The {column} {long[0][:40]!r}... is too long for a folder's name.")
    subject_names, condition_names = _DistinctNames(subjects), _DistinctNames(conditions)
    folders = []
    repeats: Counter[tuple[str, str, str]] = Counter()
    for walker, subject, condition, view in zip(dataset.index["walker"].to_pylist(), subjects, conditions, views):
        top = subject_names.of(subject) if subject else folder_name(None, walker)
        leaf = top, condition, folder_name(view).casefold()
        folders.append((top, condition_names.of(condition, repeats[leaf]), folder_name(view)))
        repeats[leaf] += 1
    return folders


class _DistinctNames:
    """Folder names for labels and their repeats. Those that would be equal but for letter case get `@2`, `@3`..."""

    def __init__(self, labels: list[str]) -> None:
        self._names: dict[tuple[str, int], str] = {}
        self._taken: Counter[str] = Counter()
        for label in sorted(set(labels)):
            self.of(label)

    def of(self, label: str, repeat: int = 0) -> str:
        if (label, repeat) not in self._names:
            plain = folder_name(label).casefold()
            self._taken[plain] += 1
            self._names[label, repeat] = folder_name(label, str(self._taken[plain]) if self._taken[plain] > 1 else None)
        return self._names[label, repeat]


def _sidecar(dataset: Dataset, folders: list[tuple[str, str, str]]) -> str:
    """JSON with a line for each sequence."""
    rows = dataset.index.select(list(Details.model_fields)).to_pylist()
    known = ({name: value for name, value in row.items() if value is not None} for row in rows)
    lines = (f"{json.dumps('/'.join(folder))}: {json.dumps(row)}" for folder, row in zip(folders, known))
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _protocol(dataset: Dataset, name: str | None, partition: PartitionLike) -> Protocol | None:
    if name is None and partition is None:
        layout = LAYOUTS.get(dataset.manifest.layout or "")
        return get_protocol(layout.protocol) if layout and layout.protocol else None
    return get_protocol(name or "custom", partition)


def _partition(dataset: Dataset, folders: list[tuple[str, str, str]], protocol: Protocol | None) -> Partition:
    """With no protocol, and for sequences with no subject, everything is for training."""
    subjects = text_column(dataset.index, "subject")
    if protocol:
        protocol.require_disjoint(subjects)
    train = np.ones(len(dataset), bool) if protocol is None else protocol.train_rows(subjects) | (subjects == "")
    test = np.zeros(len(dataset), bool) if protocol is None else protocol.test_rows(subjects)
    train_names, test_names = (
        tuple(sorted({folders[row][0] for row in np.flatnonzero(rows)})) for rows in (train, test)
    )
    return Partition(train_names, test_names, protocol.probe_sequences if protocol else None)


def _write(
    dataset: Dataset,
    root: Path,
    folders: list[tuple[str, str, str]],
    format: str,
    width: int,
    skeletons: bool,
    rows: range,
) -> int:
    for row in rows:
        folder = root.joinpath(*folders[row])
        folder.mkdir(parents=True)
        array = crop_width(dataset.silhouettes(row), width)
        if skeletons:
            joints = np.asarray(dataset.skeletons(row), np.float32)
            joints[..., 0] -= (SIZE_PX - width) // 2
            (folder / f"{folder.name}{SILHOUETTES_SUFFIX}").write_bytes(dump_array(array))
            (folder / f"{folder.name}{SKELETONS_SUFFIX}").write_bytes(dump_array(joints))
        elif format == "opengait":
            (folder / f"{folder.name}.pkl").write_bytes(dump_array(array))
        else:
            digits = max(len(str(len(array))), 4)
            for number, frame in enumerate(array, 1):
                (folder / f"{number:0{digits}}.png").write_bytes(cv2.imencode(".png", frame)[1].data)
    return len(rows)
