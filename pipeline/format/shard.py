"""Shards: uncompressed npz files, named by their SHA-256, whose frames can be read in place."""

import hashlib
import io
import math
import os
import re
import struct
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from gaitlu.pipeline.format.index import index_row
from gaitlu.pipeline.format.modalities import MODALITIES
from gaitlu.pipeline.format.sequence import PackedSequence
from gaitlu.pipeline.format.store import Store

SHARD_FOLDER = "shards"
SHARD_NAME = re.compile("[0-9a-f]{64}")
SHARD_BYTES = 64 * 2**20

_Layout = tuple[tuple[int, ...] | None, ...]  # each modality's frame shape, or None where a sequence lacks it


def shard_file(shard: str) -> str:
    return f"{SHARD_FOLDER}/{shard}.npz"


class ShardWriter:
    """Gathers sequences and writes them out as shards. No reader sees them until an index lists their rows."""

    def __init__(self, store: Store, shard_bytes: int = SHARD_BYTES) -> None:
        self._store = store
        self._shard_bytes = shard_bytes
        self._rows: list[dict[str, Any]] = []
        # A shard's arrays are rectangular, so sequences of different layouts wait for different shards.
        self._waiting: dict[_Layout, list[PackedSequence]] = defaultdict(list)
        self._waiting_bytes: dict[_Layout, int] = defaultdict(int)

    def add(self, sequence: PackedSequence) -> None:
        layout = _layout_of(sequence)
        self._waiting[layout].append(sequence)
        self._waiting_bytes[layout] += sequence.nbytes
        if self._waiting_bytes[layout] >= self._shard_bytes:
            self._flush(layout)

    def finish(self) -> list[dict[str, Any]]:
        """Write what is left, and return the index rows of everything added and not yet taken."""
        for layout in list(self._waiting):
            self._flush(layout)
        return self._rows

    def take_rows(self) -> list[dict[str, Any]]:
        """Hand over the rows of the shards written so far. A million of them are better kept as Arrow tables."""
        rows, self._rows = self._rows, []
        return rows

    def _flush(self, layout: _Layout) -> None:
        # Ids are random, so this order says nothing about when a walker passed.
        sequences = sorted(self._waiting.pop(layout), key=lambda sequence: sequence.info.id)
        del self._waiting_bytes[layout]
        content = _encode(sequences)
        shard = hashlib.sha256(content).hexdigest()
        self._store.write(shard_file(shard), content)
        start = 0
        for sequence in sequences:
            self._rows.append(index_row(sequence.info, shard, start, len(sequence.pixels)))
            start += len(sequence.pixels)


def _layout_of(sequence: PackedSequence) -> _Layout:
    parts = (getattr(sequence, modality.field) for modality in MODALITIES)
    return tuple(None if part is None else getattr(part, "shape", ())[1:] for part in parts)


def _encode(sequences: list[PackedSequence]) -> memoryview:
    arrays: dict[str, Any] = {
        "ids": np.array([sequence.info.id for sequence in sequences], "S"),
        "frames": np.array([len(sequence.pixels) for sequence in sequences], np.int32),
    }
    for modality in MODALITIES:
        parts = [getattr(sequence, modality.field) for sequence in sequences]
        if parts[0] is None:
            continue
        if modality.compressed:
            # A sequence's last frame has no flow. An empty entry keeps every modality on one frame count.
            frames = [frame for part in parts for frame in (*part, b"")]
            arrays[modality.name] = np.frombuffer(b"".join(frames), modality.dtype)
            arrays[modality.offsets] = np.cumsum([0, *map(len, frames)], dtype=np.int64)
        else:
            arrays[modality.name] = np.concatenate(parts)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getbuffer()


@dataclass(frozen=True)
class Member:
    """Where one array lies in a shard."""

    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False  # never in a shard

    def read(self, file: IO[bytes], start: int, count: int) -> np.ndarray:
        """`count` entries along the first axis."""
        array = np.empty((count, *self.shape[1:]), self.dtype)
        file.seek(self.offset + start * self.dtype.itemsize * math.prod(self.shape[1:]))
        if start + count > self.shape[0] or (count and file.readinto(array.data) != array.nbytes):  # type: ignore[attr-defined]
            raise ValueError("it is shorter than the index says")
        return array

    def map(self, path: str | os.PathLike[str]) -> np.ndarray:
        """The whole array, read from disk as it is used."""
        return np.memmap(path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C")


def locate_members(file: IO[bytes]) -> dict[str, Member]:
    """Parse the zip and npy headers. `np.load` would read a whole array to return one clip of it."""
    with zipfile.ZipFile(file) as archive:
        return {entry.filename.removesuffix(".npy"): locate_member(file, entry) for entry in archive.infolist()}


def locate_member(file: IO[bytes], entry: zipfile.ZipInfo) -> Member:
    file.seek(entry.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # skip the name and the extra field
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return Member(file.tell(), dtype, shape, fortran_order)
