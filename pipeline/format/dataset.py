"""Reading a dataset."""

import copy
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng import zlib_ng

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.cache import ShardCache
from gaitlu.pipeline.format.index import INFO_COLUMNS, read_index, rows_with
from gaitlu.pipeline.format.manifest import read_manifest
from gaitlu.pipeline.format.modalities import FLOW, SILHOUETTES, SKELETONS
from gaitlu.pipeline.format.sequence import (
    GaitSequence,
    PackedSequence,
    SequenceInfo,
    flow_entry,
    unpack_flow,
    unpack_pixels,
)
from gaitlu.pipeline.format.shard import Member, locate_members, shard_file
from gaitlu.pipeline.format.store import Store


class DatasetChangedError(GaitluError):
    """Sequences that were in a dataset when it was opened have since been removed or moved. Open it again."""


class Dataset:
    """A dataset, or a selection of its sequences. Sequences are numbered by their row in `index`.

    It holds no open file, so any number of shards and of loader processes can be used.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store = Store(location)
        self.manifest = read_manifest(self.store)
        self.index: pa.Table = read_index(self.store)
        self._members: dict[str, dict[str, Member]] = {}
        self._cache = None if self.store.path else ShardCache(self.store)
        if self._cache:
            self._cache.keep_only(self._shards[1])

    def __len__(self) -> int:
        return int(self.index.num_rows)

    def __getitem__(self, key: int | str) -> GaitSequence:
        """A sequence, by row or by id."""
        row = self.row_of(key) if isinstance(key, str) else range(len(self))[key]
        with self._inflating(row):
            return self.packed(row).unpack()

    def __iter__(self) -> Iterator[GaitSequence]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Dataset({self.store.location!r}, {len(self)} sequences)"

    @cached_property
    def frames(self) -> np.ndarray:
        """The length of every sequence."""
        return self.column("frames")

    def column(self, name: str) -> np.ndarray:
        """A column of the index. A missing number is NaN, and missing text is None."""
        return np.asarray(self.index[name].to_numpy())

    def filter(self, keep: Any) -> Self:
        """The sequences chosen by a boolean array or a `pyarrow.compute` expression."""
        if not isinstance(keep, pc.Expression | pa.Array | pa.ChunkedArray):
            keep = np.asarray(keep, bool if len(keep) == 0 else None)
        return self._with_index(self.index.filter(keep))

    def where(self, **labels: str | Iterable[str]) -> Self:
        """The sequences with these values in text columns: `where(view="090", condition=["nm-01", "nm-02"])`."""
        index = self.index
        for name, values in labels.items():
            index = index.filter(rows_with(index, name, [values] if isinstance(values, str) else list(values)))
        return self._with_index(index)

    def select(self, min_frames: int = 0, min_quality: float = 0.0, min_height_px: int = 0) -> Self:
        """The sequences that are at least this long, this good and this tall in their source. 0 sets no limit."""
        keep = self.frames >= min_frames
        for name, least in (("quality", np.float32(min_quality)), ("height_px", min_height_px)):
            if not least:
                continue
            if lacking := self.index[name].null_count:
                raise GaitluError(
                    f"Cannot select by {name}: {lacking:,} of the {len(self):,} sequences of {self.store} have none. "
                    "Only a build records quality and height_px, and sealing clears height_px."
                )
            keep &= self.column(name) >= least
        return self.filter(keep)

    def take(self, rows: Any) -> Self:
        """The sequences in these rows, in this order."""
        return self._with_index(self.index.take(np.asarray(rows, np.int64)))

    def row_of(self, sequence_id: str) -> int:
        row = int(pc.index(self.index["id"], sequence_id).as_py())
        if row < 0:
            raise KeyError(sequence_id)
        return row

    def info(self, row: int) -> SequenceInfo:
        return SequenceInfo(**{name: self.index[name][row].as_py() for name in INFO_COLUMNS})

    def pixels(self, row: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """Consecutive frames as stored: uint8 [count, 64, 8] of bits, or [count, 64, 44 or 64] of grey."""
        count = int(self.frames[row]) - start if count is None else count
        if start < 0 or start + count > self.frames[row]:
            raise IndexError(f"frames {start} to {start + count} of a sequence of {self.frames[row]}")
        return self._read(row, SILHOUETTES.name, int(self._starts[row]) + start, count)

    def silhouettes(self, row: int, frames: np.ndarray | None = None) -> np.ndarray:
        """uint8 [T, 64, 64]: the whole sequence, or the given frames of it."""
        if frames is None:
            return unpack_pixels(self.pixels(row))
        first = int(np.min(frames))
        return unpack_pixels(self.pixels(row, first, int(np.max(frames)) + 1 - first)[np.subtract(frames, first)])

    def has_skeletons(self, row: int) -> bool:
        if members := self._members.get(self._shard_of(row)):
            return SKELETONS.name in members
        with self._reading(row) as (_, members):
            return SKELETONS.name in members

    def skeletons(self, row: int) -> np.ndarray | None:
        """float16 [T, 17, (x, y, visibility)], or None if the segmenter gave no landmarks."""
        if not self.has_skeletons(row):
            return None
        return self._read(row, SKELETONS.name, int(self._starts[row]), int(self.frames[row]))

    def flow(self, row: int, frames: np.ndarray | None = None) -> np.ndarray:
        """float32 [N, 64, 64, (x, y)] from each given frame (default: all but the last) to the one after it."""
        deflated = self._deflated_flow(row)
        if deflated is None:
            raise GaitluError(f"{self.store} holds no optical flow")
        steps = range(len(deflated))
        wanted = steps if frames is None else [steps[frame] for frame in frames]
        with self._inflating(row):
            return unpack_flow(deflated[t] or flow_entry(self.pixels(row, t, 2)) for t in wanted)

    def stores_flow(self, row: int) -> bool:
        """False if the sequence has no flow, or if some of it is computed on reading."""
        deflated = self._deflated_flow(row)
        return deflated is not None and all(deflated)

    def packed(self, row: int, info: SequenceInfo | None = None) -> PackedSequence:
        """`info` takes the place of the index's, and saves the time to read that."""
        start, count = int(self._starts[row]), int(self.frames[row])
        with self._reading(row) as (file, members):
            skeletons = members[SKELETONS.name].read(file, start, count) if SKELETONS.name in members else None
            pixels, flow = members[SILHOUETTES.name].read(file, start, count), _read_flow(file, members, start, count)
        return PackedSequence(info or self.info(row), pixels, skeletons, flow)

    def _deflated_flow(self, row: int) -> list[bytes] | None:
        with self._reading(row) as (file, members):
            return _read_flow(file, members, int(self._starts[row]), int(self.frames[row]))

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.column("start")

    @cached_property
    def _shards(self) -> tuple[np.ndarray, list[str]]:
        """Each row's shard number, and each shard's name."""
        encoded = pc.dictionary_encode(self.index["shard"]).combine_chunks()
        return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    def _shard_of(self, row: int) -> str:
        numbers, names = self._shards
        return names[numbers[row]]

    def _open(self, shard: str) -> IO[bytes]:
        return self._cache.open(shard) if self._cache else io.FileIO(f"{self.store.location}/{shard_file(shard)}")

    def _read(self, row: int, name: str, start: int, count: int) -> np.ndarray:
        with self._reading(row) as (file, members):
            return members[name].read(file, start, count)

    @contextmanager
    def _reading(self, row: int) -> Iterator[tuple[IO[bytes], dict[str, Member]]]:
        shard = self._shard_of(row)
        try:
            with self._open(shard) as file:
                if shard not in self._members:
                    self._members[shard] = locate_members(file)
                yield file, self._members[shard]
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise self._unreadable(shard, error) from None

    @contextmanager
    def _inflating(self, row: int) -> Iterator[None]:
        try:
            yield
        except zlib_ng.error as error:  # type: ignore[misc]
            raise self._unreadable(self._shard_of(row), error) from None

    def _unreadable(self, shard: str, error: Exception) -> GaitluError:
        if isinstance(error, FileNotFoundError):
            with suppress(GaitluError):
                # A new Store, since a storage client does not survive the fork into a loader process.
                if pc.index(read_index(Store(self.store.location), ["shard"])["shard"], shard).as_py() < 0:
                    return DatasetChangedError(
                        f"{self.store} was changed while it was being read, as by `gaitlu forget` or `gaitlu seal`."
                    )
        return GaitluError(f"Cannot read shard {shard}.npz of {self.store}: {error}. Run `gaitlu verify`.")

    def _with_index(self, index: pa.Table) -> Self:
        selection = copy.copy(self)
        selection.index = index
        for cached in ("frames", "_starts", "_shards"):
            vars(selection).pop(cached, None)
        return selection


def _read_flow(file: IO[bytes], members: dict[str, Member], start: int, count: int) -> list[bytes] | None:
    if FLOW.name not in members:
        return None
    offsets = members[FLOW.offsets].read(file, start, count).tolist()
    first = offsets[0]
    content = members[FLOW.name].read(file, first, offsets[-1] - first).tobytes()
    return [content[begin - first : end - first] for begin, end in pairwise(offsets)]
