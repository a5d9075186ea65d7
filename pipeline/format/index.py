"""The Parquet index: a row per sequence. Replacing it is the one step that changes what a dataset holds."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.sequence import SequenceInfo
from gaitlu.pipeline.format.store import Store

INDEX_NAME = "index.parquet"
INDEX_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("shard", pa.string()),
        ("start", pa.int64()),  # the sequence's first frame within its shard
        ("frames", pa.int32()),
        ("subject", pa.string()),
        ("condition", pa.string()),
        ("view", pa.string()),
        ("fps", pa.int16()),
        ("height_px", pa.int16()),
        ("quality", pa.float32()),
        ("clip_views", pa.list_(pa.int8())),
        ("view_mean", pa.float32()),
        ("view_variance", pa.float32()),
        ("walker", pa.string()),
    ]
)
LABELS = ("subject", "condition", "view")
INFO_COLUMNS = [column.name for column in fields(SequenceInfo)]


def view_columns(clip_views: list[int] | None) -> dict[str, Any]:
    """A sequence's view tags. The variance is the sample variance in classes; a lone clip has none."""
    if not clip_views:
        return {"clip_views": None, "view_mean": None, "view_variance": None}
    variance = float(np.var(clip_views, ddof=1)) if len(clip_views) > 1 else 0.0
    return {"clip_views": clip_views, "view_mean": sum(clip_views) / len(clip_views), "view_variance": variance}


def index_row(info: SequenceInfo, shard: str, start: int, frames: int) -> dict[str, Any]:
    place = {"shard": shard, "start": start, "frames": frames}
    return vars(info) | place | view_columns(info.clip_views) | {"walker": info.walker or info.id}


def index_table(rows: Iterable[Mapping[str, Any]] = ()) -> pa.Table:
    return pa.Table.from_pylist(list(rows), schema=INDEX_SCHEMA)


def with_column(index: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return index.set_column(index.schema.get_field_index(name), INDEX_SCHEMA.field(name), values)


def rows_with(index: pa.Table, name: str, values: Iterable[str]) -> pa.ChunkedArray:
    """A mask of the rows that have one of these values in a text column."""
    return pc.is_in(index[name], pa.array(values, pa.string()))


def text_column(index: pa.Table, name: str) -> np.ndarray:
    """A column of labels as a NumPy text array, with "" for a missing one."""
    encoded = index[name].fill_null("").combine_chunks().dictionary_encode()
    return np.array(encoded.dictionary.to_pylist(), str)[encoded.indices.to_numpy()]


def write_index(store: Store, index: pa.Table) -> None:
    """Rows are sorted by shard, whose names are hashes, so the file does not show the order of arrival."""
    ordered = index.sort_by([("shard", "ascending"), ("start", "ascending")])
    sink = pa.BufferOutputStream()
    pq.write_table(ordered, sink, compression="zstd", write_page_checksum=True)
    store.write(INDEX_NAME, memoryview(sink.getvalue()))


def read_index(store: Store, columns: list[str] | None = None) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(store.read(INDEX_NAME)), page_checksum_verification=True)
        index = file.read(columns and list(dict.fromkeys([*columns, "id"])), use_threads=False)
        if "walker" not in file.schema_arrow.names:  # format version 1: each sequence is a walker of its own
            index = index.append_column("walker", index["id"])
        return index.select(columns) if columns else index
    except (OSError, KeyError, pa.ArrowException) as error:
        raise GaitluError(f"The index of {store} is missing or damaged: {error}") from None
