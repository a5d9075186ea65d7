import hashlib
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.lock import dataset_lock
from gaitlu.ledger.ownership import belongs
from gaitlu.ledger.repair import settle
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from support import invoke


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def start_build(built):
    """What a build does first. Returns the videos that it would then process."""
    with open_ledger(Store(built.location)) as ledger:
        settle(Store(built.location), ledger)
        assert belongs(ledger, Store(built.location))
        ledger.reconcile(set(Dataset(built.location).column("id")))
        return [number for number, video in enumerate(ledger.video_ids()) if not ledger.video(video).finished]


def edit_index(built, change):
    pq.write_table(change(pq.read_table(built.folder / "index.parquet")), built.folder / "index.parquet")


def with_column(name, change):
    return lambda index: index.set_column(index.column_names.index(name), name, [change(index[name].to_pylist())])


@pytest.mark.parametrize("options", [{}, {"remote": True}, {"ledger": False}, {"videos": 0}])
def test_sound_dataset_passes(build, options):
    built = build(**options)
    result = invoke("verify", built.location)
    assert result.exit_code == 0 and f"{3 * len(built.ids)} sequences in {len(built.ids)} shards" in result.stdout


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("harm", [flip, lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_damage_is_named_and_the_next_build_takes_back_only_its_video(build, remote, harm):
    built = build(remote=remote)
    shard = built.shard_of(1)
    harm(shard)
    before = built.files()
    for _ in range(2):
        result = invoke("verify", built.location)
        assert result.exit_code == 1 and shard.name in result.stdout
        assert "street-1.mp4" in result.stdout and "street-0" not in result.stdout
    assert built.files() == before
    assert start_build(built) == [1]
    assert invoke("verify", built.location).exit_code == 0


def test_shard_restored_after_verify_is_kept(build):
    built = build()
    flip(built.shard_of(1))
    invoke("verify", built.location)
    flip(built.shard_of(1))
    assert start_build(built) == []


def test_damaged_index_is_recovered_from_the_shards(build):
    built = build()
    before = {content: info.id for content, info in built.contents().items()}
    (built.folder / "index.parquet").write_bytes(b"PAR1")
    assert invoke("verify", built.location).exit_code == 1
    assert start_build(built) == []
    assert {content: info.id for content, info in built.contents().items()} == before


def test_damaged_index_without_a_ledger_costs_no_shard(build):
    built = build(ledger=False)
    (built.folder / "index.parquet").unlink()
    before = built.files()
    result = invoke("verify", built.location, "--repair")
    assert result.exit_code == 1 and "cannot be repaired" in result.stderr
    assert built.files() == before


def test_repair_keeps_the_rest_of_a_dataset_without_a_ledger(build):
    built = build(ledger=False)
    flip(built.shard_of(0))
    assert "--repair" in invoke("verify", built.location).stdout
    assert invoke("verify", built.location, "--repair").exit_code == 0
    assert {info.id for info in built.contents().values()} == {*built.ids[1], *built.ids[2]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda index: index.append_column("url", [["x"] * 9]), "unexpected field, 'url'"),
        (lambda index: index.replace_schema_metadata({"city": "x"}), "unexpected field, 'city'"),
        (lambda index: index.drop_columns("quality"), "lacks a column"),
        (lambda index: index.slice(1), "does not hold what the index says"),
        (lambda index: pa.concat_tables([index, index.slice(8)]), "repeats 1 id"),
        (with_column("id", lambda ids: ids[::-1]), "does not hold what the index says"),
        (with_column("start", lambda starts: [1, *starts[1:]]), "does not hold what the index says"),
        (with_column("shard", lambda shards: ["../x", *shards[1:]]), "other than a checksum"),
    ],
)
def test_index_is_checked(build, change, words):
    built = build()
    edit_index(built, change)
    result = invoke("verify", built.location)
    assert result.exit_code == 1 and words in result.stdout


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"photos": np.zeros(3)}, "unexpected field, 'photos'"),
        ({"silhouettes": np.zeros((9, 64, 64, 3), np.uint8)}, "[9, 64, 64, 3], which is not expected"),
        ({"silhouettes": np.zeros((10, 64, 8), np.uint8)}, "more or less in silhouettes"),
        ({"ids": np.array([None], object)}, "Python objects"),
    ],
)
def test_fields_are_checked_even_under_a_right_checksum(build, arrays, words):
    built = build(videos=1)
    buffer = io.BytesIO()
    with np.load(built.shard_of(0)) as shard:
        np.savez(buffer, **dict(shard) | arrays)
    name = hashlib.sha256(buffer.getvalue()).hexdigest()
    built.shard_of(0).rename(built.folder / f"shards/{name}.npz").write_bytes(buffer.getvalue())
    edit_index(built, with_column("shard", lambda shards: [name] * 3))
    result = invoke("verify", built.location)
    assert result.exit_code == 1 and words in result.stdout


def test_users_file_is_named_and_never_deleted(build):
    built = build()
    (built.folder / "shards/frame.jpg").touch()
    result = invoke("verify", built.location, "--repair")
    assert result.exit_code == 1 and "'shards/frame.jpg' is an unexpected file" in result.stdout
    assert (built.folder / "shards/frame.jpg").exists()


def test_dataset_can_be_checked_while_a_build_runs(build):
    built = build()
    (built.folder / f"shards/{'0' * 64}.npz").touch()
    with dataset_lock(Store(built.location)):
        result = invoke("verify", built.location)
    assert result.exit_code == 0 and "1 file outside the index" in result.stdout


def test_folder_that_is_no_dataset(tmp_path):
    for command in (["verify"], ["seal", "--yes"], ["forget", "--sequence", "0"]):
        result = invoke(*command, tmp_path / "none")
        assert result.exit_code == 1 and "is not a dataset" in result.stderr
    assert not list(tmp_path.iterdir())
