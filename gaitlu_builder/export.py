"""`gaitlu export`: a dataset as OpenGait's tree of pickles, or as folders of PNG images."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from gaitlu.importing.layouts import LAYOUTS
from gaitlu.importing.names import PARTITION_NAME, folder_name
from gaitlu.importing.pickles import dump_array
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.destination import require_empty
from gaitlu.pipeline.format.index import LABELS, text_column
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.parallel import map_ahead
from gaitlu.pipeline.stages.normalise import SIZE_PX, crop_width
from gaitlu.safeguards.card import CARD_NAME
from gaitlu.training.evaluation import Partition, Protocol, get_protocol
from gaitlu.training.evaluation.protocols import PartitionLike

_MAX_NAME_BYTES = 240  # file systems allow 255, and a mark or a suffix may follow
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
    progress: bool = False,
) -> int:
    """Write `output/<subject>/<condition>/<view>/`, and last the partition file. Returns the number of sequences."""
    if format not in ("opengait", "png") or width not in (SIZE_PX, NARROW_PX):
        raise SettingsError(f"The format is opengait or png and the width 64 or 44, not {format} and {width}")
    if skeletons and format != "opengait":
        raise SettingsError("Skeletons are exported only in the opengait format.")
    dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
    root = Path(output).expanduser()
    _check(dataset, root, skeletons)
    folders = _folders(dataset)
    lists = _partition(dataset, folders, _protocol(dataset, protocol, partition))
    root.mkdir(parents=True, exist_ok=True)
    if dataset.manifest.seal:  # the card holds the terms of use, which apply to the copy too
        (root / CARD_NAME).write_bytes(dataset.store.read(CARD_NAME))
    write = partial(_write, dataset, root, folders, format, width, skeletons)
    batches = (range(len(dataset))[row : row + _BATCH_SEQUENCES] for row in range(0, len(dataset), _BATCH_SEQUENCES))
    bar = tqdm(desc="Exporting", total=len(dataset), unit=" sequences", leave=False, disable=not progress)
    with bar, ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as pool:
        for written in map_ahead(pool, write, batches, 2 * _THREADS):
            bar.update(written)
    (root / PARTITION_NAME).write_text(f"{json.dumps(lists.as_json(), indent=2)}\n", encoding="utf-8")
    return len(dataset)


def _check(dataset: Dataset, root: Path, skeletons: bool) -> None:
    if len(dataset) == 0:
        raise GaitluError(f"{dataset.store} holds no sequences.")
    if (seal := dataset.manifest.seal) and seal.expired:
        raise GaitluError(f"{dataset.store} expired on {seal.expires}, so it is not copied out for training elsewhere.")
    require_empty(Store(root))
    if dataset.store.path and root.resolve().is_relative_to(dataset.store.path):
        raise GaitluError(f"{root} is inside the dataset. Choose a folder outside it with -o.")
    if skeletons and not all(map(dataset.has_skeletons, range(len(dataset)))):
        raise GaitluError(f"{dataset.store} has no skeletons: only a build with a MediaPipe segmenter stores them.")


def _folders(dataset: Dataset) -> list[tuple[str, str, str]]:
    """Three names for each row. No two rows share a folder, even where letter case makes no difference."""
    names = {}
    for column in LABELS:
        spellings: Counter[str] = Counter()
        for label in sorted(dataset.index[column].unique().to_pylist(), key=lambda label: label or ""):
            name = folder_name(label)
            if len(name.encode()) > _MAX_NAME_BYTES:
                raise GaitluError(f"The {column} {label[:40]!r}... is too long for a folder's name.")
            spellings[name.casefold()] += bool(label)
            names[column, label] = folder_name(label, _repeat_mark(spellings[name.casefold()]))
    folders = []
    repeats: Counter[tuple[str, str, str]] = Counter()
    columns = (dataset.index[column].to_pylist() for column in ("id", *LABELS))
    for sequence_id, subject, condition, view in zip(*columns):
        # Without a label, each sequence is taken for a person of its own.
        top = names["subject", subject] if subject else folder_name(None, sequence_id)
        leaf = top, names["condition", condition], folder_name(view).casefold()
        repeats[leaf] += 1
        folders.append((*leaf[:2], folder_name(view, _repeat_mark(repeats[leaf]))))
    return folders


def _repeat_mark(occurrence: int) -> str | None:
    return str(occurrence) if occurrence > 1 else None


def _protocol(dataset: Dataset, name: str | None, partition: PartitionLike) -> Protocol | None:
    if name is None and partition is None:
        layout = LAYOUTS.get(dataset.manifest.layout or "")
        return get_protocol(layout.protocol) if layout and layout.protocol else None
    return get_protocol(name or "custom", partition)


def _partition(dataset: Dataset, folders: list[tuple[str, str, str]], protocol: Protocol | None) -> Partition:
    """With no protocol, and for sequences with no subject, everything is for training."""
    subjects = text_column(dataset.index, "subject")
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
        if skeletons:
            array = np.asarray(dataset.skeletons(row), np.float32)
            array[..., 0] -= (SIZE_PX - width) // 2
        else:
            array = crop_width(dataset.silhouettes(row), width)
        if format == "opengait":
            (folder / f"{folder.name}.pkl").write_bytes(dump_array(array))
        else:
            digits = max(len(str(len(array))), 4)
            for number, frame in enumerate(array, 1):
                (folder / f"{number:0{digits}}.png").write_bytes(cv2.imencode(".png", frame)[1].data)
    return len(rows)
