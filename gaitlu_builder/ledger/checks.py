"""Checks of the index and the shards. Nothing here changes a dataset."""

import errno
import hashlib
import io
import os
import zipfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, INDEX_SCHEMA, read_index, rows_with
from gaitlu.pipeline.format.modalities import MODALITIES
from gaitlu.pipeline.format.shard import SHARD_FOLDER, SHARD_NAME, Member, locate_members, shard_file
from gaitlu.pipeline.format.store import Store
from gaitlu.wording import counted

_THREADS = min(4, os.cpu_count() or 1)  # each may hold one remote shard in memory
# Each array's type, and its shapes after the first axis.
_ARRAYS: dict[str, tuple[str, tuple[tuple[int, ...], ...]]] = {
    "ids": ("S", ((),)),
    "frames": ("<i4", ((),)),
    **{modality.name: (modality.dtype, modality.frame_shapes) for modality in MODALITIES},
    **{modality.offsets: ("<i8", ((),)) for modality in MODALITIES if modality.compressed},
}


class ShardError(Exception):
    """What is wrong with a shard, worded to follow its name."""


@dataclass(frozen=True)
class Damage:
    shard: str
    cause: str
    ids: list[str]

    def __str__(self) -> str:
        return f"{shard_file(self.shard)} {self.cause} ({counted(len(self.ids), 'sequence')})"


def check_index(store: Store) -> tuple[pa.Table, list[str]]:
    """The index's expected columns, and the names of any fields beside them. GaitluError if it cannot be used."""
    stored = read_index(store)
    try:
        index = stored.select(INDEX_SCHEMA.names).cast(INDEX_SCHEMA)
    except (KeyError, pa.ArrowException) as error:
        raise GaitluError(f"{INDEX_NAME} lacks a column, or has one of another type: {error}") from None
    if empty := [name for name in ("id", "shard", "start", "frames", "walker") if index[name].null_count]:
        raise GaitluError(f"{INDEX_NAME} has rows without a value for {', '.join(empty)}")
    if not all(map(SHARD_NAME.fullmatch, pc.unique(index["shard"]).to_pylist())):
        raise GaitluError(f"{INDEX_NAME} names a shard by something other than a checksum")
    if repeats := index.num_rows - pc.count_distinct(index["id"]).as_py():
        raise GaitluError(f"{INDEX_NAME} repeats {counted(repeats, 'id')}")
    notes = [key.decode(errors="replace") for key in stored.schema.metadata or ()]
    return index, [name for name in stored.column_names if name not in INDEX_SCHEMA.names] + notes


def rows_of_shards(index: pa.Table, shards: Collection[str]) -> pa.ChunkedArray:
    return rows_with(index, "shard", shards)


def check_shards(store: Store, index: pa.Table) -> list[Damage]:
    """Read every shard that these rows name. A fault of the storage, as opposed to the shard, is an OSError."""
    ordered = index.select(["shard", "start", "frames", "id"]).sort_by([("shard", "ascending"), ("start", "ascending")])
    counts = pc.value_counts(ordered["shard"]).field("counts").to_numpy()

    def check(rows: pa.Table) -> Damage | None:
        shard, listed = rows["shard"][0].as_py(), rows["id"].to_pylist()
        try:
            ids, frames = read_contents(store, shard)
        except ShardError as error:
            return Damage(shard, str(error), listed)
        places = np.array_equal(rows["frames"], frames) and np.array_equal(rows["start"], np.cumsum(frames) - frames)
        return None if ids == listed and places else Damage(shard, "does not hold what the index says", listed)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        results = pool.map(check, map(ordered.slice, np.cumsum(counts) - counts, counts))
        return list(filter(None, tqdm(results, "Checking", len(counts), unit=" shards", leave=False, disable=None)))
    finally:
        pool.shutdown(cancel_futures=True)


def read_contents(store: Store, shard: str) -> tuple[list[str], np.ndarray]:
    """The ids and lengths of a shard's sequences, once its checksum and its fields are found right."""
    name = shard_file(shard)
    try:
        with (store.path / name).open("rb") if store.path else io.BytesIO(store.read(name)) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != shard:
                raise ShardError("fails its checksum")
            return _contents(file)
    except FileNotFoundError:
        raise ShardError("is missing") from None
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        raise ShardError(f"cannot be read: {error.strerror}") from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise ShardError(f"is not a shard: {error}") from None


def sound_shards(store: Store) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """The name and contents of each sound shard in the folder, whether or not the index lists it."""
    names = (name.removeprefix(f"{SHARD_FOLDER}/").removesuffix(".npz") for name in store.sizes(SHARD_FOLDER))
    for shard in sorted(filter(SHARD_NAME.fullmatch, names)):
        with suppress(ShardError):
            yield shard, *read_contents(store, shard)


def _contents(file: IO[bytes]) -> tuple[list[str], np.ndarray]:
    members = locate_members(file)
    for name, member in members.items():
        if name not in _ARRAYS:
            raise ShardError(f"holds an unexpected field, {name!r}")
        dtype, shapes = _ARRAYS[name]
        right_type = member.dtype.kind == "S" if name == "ids" else member.dtype == dtype
        if not (right_type and member.shape and member.shape[1:] in shapes):
            raise ShardError(f"holds {name} as {member.dtype} {list(member.shape)}, which is not expected")
    stored = [modality for modality in MODALITIES if modality.required or modality.name in members]
    offsets = {modality.offsets for modality in stored if modality.compressed}
    if members.keys() != {"ids", "frames", *(modality.name for modality in stored), *offsets}:
        raise ShardError("lacks a field")
    ids, frames = _read(file, members["ids"]), _read(file, members["frames"])
    total = int(frames.sum())
    lengths = {"ids": len(frames)} | dict.fromkeys(offsets, total + 1)
    for modality in stored:
        size = int(_read(file, members[modality.offsets]).max(initial=0)) if modality.compressed else total
        lengths[modality.name] = size
    if wrong := [name for name, member in members.items() if member.shape[0] != lengths.get(name, member.shape[0])]:
        raise ShardError(f"holds more or less in {', '.join(wrong)} than its sequences need")
    return [name.decode() for name in ids.tolist()], frames


def _read(file: IO[bytes], member: Member) -> np.ndarray:
    file.seek(member.offset)
    return np.frombuffer(file.read(member.shape[0] * member.dtype.itemsize), member.dtype)
