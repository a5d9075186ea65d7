"""The dataset format: what is written is what is read, by us and by other tools."""

import hashlib
import json
import pickle
import shutil
import zlib

import duckdb
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset, DatasetChangedError
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo, pack_flow, unpack_flow
from gaitlu.pipeline.format.store import Store, atomic_file
from support import ROOT, invoke, make_sequence, stick_walker, write_dataset

FIRST_VERSION = ROOT / "tests/fixtures/dataset-v1"
seeds = st.integers(0, 2**32 - 1)


@st.composite
def sequences(draw):
    rng = np.random.default_rng(draw(seeds))
    frames = draw(st.integers(1, 4))
    silhouettes = rng.integers(0, 256, (frames, 64, 64), np.uint8)
    match draw(st.sampled_from(["binary", "narrow", "wide"])):
        case "binary":
            silhouettes = (silhouettes > 127) * np.uint8(255)
        case "narrow":
            silhouettes[..., :10] = silhouettes[..., 54:] = 0
    # Whole eighths of a pixel, which the format keeps exactly.
    skeletons = rng.integers(-80, 600, (frames, 17, 3)).astype(np.float32) / 8 if draw(st.booleans()) else None
    flow = rng.integers(-127, 128, (frames - 1, 64, 64, 2)).astype(np.float32) / 8 if draw(st.booleans()) else None
    labels = [draw(st.none() | st.text(max_size=5)) for _ in range(3)]
    views = draw(st.none() | st.lists(st.integers(0, 6), min_size=1, max_size=3))
    info = SequenceInfo(rng.bytes(8).hex(), *labels, clip_views=views, walker=draw(st.sampled_from("ab")) * 16)
    return GaitSequence(silhouettes, skeletons, flow, info)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(sequences(), max_size=6, unique_by=lambda s: s.info.id), st.sampled_from([1, 20_000, 2**20]), st.data())
def test_sequences_come_back_as_written(tmp_path_factory, written, shard_bytes, data):
    dataset = write_dataset(tmp_path_factory.mktemp("dataset"), written, shard_bytes)
    assert len(dataset) == len(written)
    for sequence in written:
        np.testing.assert_equal(vars(dataset[sequence.info.id]), vars(sequence))
        row = dataset.row_of(sequence.info.id)
        chosen = np.array(data.draw(st.lists(st.integers(0, len(sequence.silhouettes) - 1), min_size=1, max_size=4)))
        np.testing.assert_array_equal(dataset.silhouettes(row, chosen), sequence.silhouettes[chosen])
        if sequence.flow is not None:
            chosen = chosen[chosen < len(sequence.flow)]
            np.testing.assert_array_equal(dataset.flow(row, chosen), sequence.flow[chosen])


@settings(derandomize=True, max_examples=20, deadline=None)
@given(seeds, st.floats(0.01, 40))
def test_flow_is_kept_to_a_sixteenth_of_a_pixel_and_never_wraps(seed, scale):
    flow = np.random.default_rng(seed).normal(0, scale, (2, 64, 64, 2)).astype(np.float32)
    np.testing.assert_allclose(unpack_flow(pack_flow(flow)), flow.clip(-15.875, 15.875), rtol=0, atol=1 / 16)


def test_arrays_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="3 silhouettes"):
        GaitSequence(stick_walker(3), flow=np.zeros((3, 64, 64, 2))).pack()


def test_the_first_format_version_still_opens():
    dataset = Dataset(FIRST_VERSION)
    checksums = {s.info.id[0]: (zlib.crc32(s.silhouettes.tobytes()), zlib.crc32(s.flow.tobytes())) for s in dataset}
    assert checksums == {"a": (560315687, 1045977176), "b": (604638805, 3617033963), "c": (4249269049, 18873510)}
    assert dataset["a" * 16].info == SequenceInfo("a" * 16, None, None, None, 30, 200, 0.5, [6, 4], "a" * 16)
    assert dataset["b" * 16].info == SequenceInfo("b" * 16, "001", "nm-01", "090", walker="b" * 16)
    np.testing.assert_array_equal(dataset["a" * 16].skeletons.ravel(), np.arange(6 * 17 * 3) / 8)
    assert invoke("verify", FIRST_VERSION).exit_code == 0


def test_pandas_duckdb_and_numpy_read_it_without_us():
    index = pd.read_parquet(FIRST_VERSION / "index.parquet").set_index("id")
    assert index.frames.to_dict() == {"a" * 16: 6, "b" * 16: 3, "c" * 16: 2}
    query = "select sum(frames), max(view_mean), max(view_variance) from read_parquet(?)"
    assert duckdb.execute(query, [str(FIRST_VERSION / "index.parquet")]).fetchone() == (11, 5, 2)
    row = index.loc["a" * 16]
    path = FIRST_VERSION / f"shards/{row.shard}.npz"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == row.shard
    shard, sequence = np.load(path), Dataset(FIRST_VERSION)["a" * 16]
    bits = shard["silhouettes"][row.start : row.start + row.frames]
    np.testing.assert_array_equal(np.unpackbits(bits, axis=-1) * 255, sequence.silhouettes)
    begin, end = shard["flow_offsets"][row.start : row.start + 2]
    steps = np.frombuffer(zlib.decompress(shard["flow"][begin:end]), np.int8).reshape(2, 64, 64)
    np.testing.assert_array_equal(steps.cumsum(axis=1, dtype=np.int8).transpose(1, 2, 0) / 8, sequence.flow[0])


def test_selections_read_their_own_rows():
    dataset = Dataset(FIRST_VERSION)
    list(dataset)  # fills the caches that a selection must not inherit
    long = dataset.frames > 2
    for selection, letters in [
        (dataset.filter(long), "ab"),
        (dataset.filter(pc.field("frames") < 3), "c"),
        (dataset.filter(long).where(view=["090", "000"]), "b"),
        (dataset.where(subject="nobody").filter([]), ""),
        (pickle.loads(pickle.dumps(dataset.take([dataset.row_of("c" * 16)] * 2))), "cc"),
    ]:
        assert "".join(sorted(sequence.info.id[0] for sequence in selection)) == letters
        for sequence in selection:
            np.testing.assert_array_equal(sequence.silhouettes, dataset[sequence.info.id].silhouettes)


def test_a_sequence_that_is_given_no_walker_is_its_own(tmp_path):
    walkers = [None, None, "w", "w"]
    write_dataset(tmp_path, [make_sequence(stick_walker(2), id=str(n), walker=w) for n, w in enumerate(walkers)])
    assert pd.read_parquet(tmp_path / "index.parquet").walker.tolist() == ["0", "1", "w", "w"]
    assert json.loads(invoke("info", tmp_path, "--json").stdout)["walkers"] == 3


def test_selection_by_length_quality_and_height(tmp_path):
    rows = {"a": (2, 0.7, 300), "b": (3, 0.6, 200), "c": (4, 0.9, 100)}
    walks = [make_sequence(stick_walker(n), id=i, quality=q, height_px=h) for i, (n, q, h) in rows.items()]
    dataset = write_dataset(tmp_path, walks)
    for limits, letters in [((), "abc"), ((3,), "bc"), ((0, 0.7), "ac"), ((0, 0, 200), "ab"), ((3, 0.7, 200), "")]:
        assert "".join(dataset.select(*limits).column("id")) == letters
    assert len(Dataset(FIRST_VERSION).select(min_frames=3)) == 2
    with pytest.raises(GaitluError, match="by quality: 2 of the 3 sequences"):
        Dataset(FIRST_VERSION).select(min_quality=0.1)


def test_a_reader_is_told_that_the_dataset_changed_and_not_that_it_is_damaged(tmp_path):
    dataset = write_dataset(tmp_path / "data", [make_sequence(stick_walker(3)) for _ in range(2)])
    invoke("forget", tmp_path / "data", "--sequence", dataset[0].info.id)
    with pytest.raises(DatasetChangedError, match="was changed while"):
        dataset[1]
    dataset = Dataset(tmp_path / "data")
    shutil.rmtree(tmp_path / "data/shards")
    with pytest.raises(GaitluError, match="gaitlu verify"):
        dataset[0]


def test_a_clip_cannot_run_into_the_next_sequence(tmp_path):
    dataset = write_dataset(tmp_path, [make_sequence(stick_walker(3), flow=False) for _ in range(2)])
    with pytest.raises(IndexError):
        dataset.silhouettes(0, np.array([2, 3]))


def test_object_storage(tmp_path):
    location = f"memory://{tmp_path.name}/dataset"
    dataset = write_dataset(location, [make_sequence(stick_walker(3))])
    np.testing.assert_array_equal(dataset[0].silhouettes, stick_walker(3))
    assert {name.partition("/")[0] for name in Store(location).names()} == {"index.parquet", "manifest.json", "shards"}


def _zero_the_flow(content):
    start = content.index(b"flow.npy") + 300
    return content[:start] + bytes(200) + content[start + 200 :]


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("manifest.json", lambda content: content.replace(b'version": 1', b'version": 99'), "Upgrade gaitlu"),
        ("manifest.json", lambda content: content[:20], "manifest of .* is damaged"),
        ("index.parquet", lambda content: content[:-20], "index of .* is missing or damaged"),
        ("shards/*", lambda content: content[:2000], "gaitlu verify"),
        ("shards/*", _zero_the_flow, "gaitlu verify"),
    ],
)
def test_damage_is_named(tmp_path, pattern, damage, message):
    shutil.copytree(FIRST_VERSION, tmp_path / "copy")
    for path in (tmp_path / "copy").glob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GaitluError, match=message):
        list(Dataset(tmp_path / "copy"))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_info(tmp_path):
    summary = json.loads(invoke("info", FIRST_VERSION, "--json").stdout)
    assert (summary["sequences"], summary["frames"], summary["subjects"], summary["shards"]) == (3, 11, 2, 3)
    assert summary["bytes"] == sum(path.stat().st_size for path in FIRST_VERSION.rglob("*.*"))
    text = invoke("info", FIRST_VERSION).stdout
    assert "3.7 frames on average, from 2 to 6" in text
    assert "3 kept of 3" in text
    write_dataset(tmp_path / "empty", [])
    assert "sequences  0" in invoke("info", tmp_path / "empty").stdout
    result = invoke("info", tmp_path)
    assert (result.exit_code, "is not a dataset" in result.stderr) == (1, True)
