import errno
import itertools
import json
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from toy_builds import killed

from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.card import default_seal
from gaitlu.safeguards.seal import seal_dataset
from support import invoke


def lasting(contents):
    return {content: replace(info, id="", walker="", fps=None, height_px=None) for content, info in contents.items()}


@pytest.mark.parametrize("remote", [False, True])
def test_seal_keeps_the_data_and_cuts_the_ties(build, tmp_path, remote):
    built = build(remote=remote)
    before, old_files = built.contents(), built.files()
    (built.ledger / "damaged.json").write_text('{"shards": []}')
    (tmp_path / "terms.txt").write_text("\ufeffCite us.")
    options = ["--purpose", "Teaching", "--terms", tmp_path / "terms.txt", "--expires", "2999-01-31"]
    assert invoke("seal", built.location, *options, input="y\n").exit_code == 0

    after, dataset = built.contents(), Dataset(built.location)
    assert lasting(after) == lasting(before)
    assert {(info.fps, info.height_px) for info in after.values()} == {(None, None)}
    marks = [*itertools.chain(*built.ids), "street", "/home/ann", '"videos"']
    assert not any(mark.encode() in built.stored() for mark in marks)
    assert not {path for path in old_files if path.suffix == ".npz"} & built.files().keys()
    assert not [path for path in tmp_path.rglob("*") if path.name in ("ledger.sqlite", "damaged.json")]
    assert remote or not built.ledger.exists()
    (shard,) = (built.folder / "shards").iterdir()
    assert {entry.date_time[0] for entry in zipfile.ZipFile(shard).infolist()} == {1980}
    card = (built.folder / "DATASET_CARD.md").read_text()
    assert all(words in card for words in ("Teaching", "\nCite us.", "2999-01-31", "biometric"))
    assert str(dataset.manifest.seal.expires) == "2999-01-31"
    assert invoke("verify", built.location).exit_code == 0


def test_order_says_nothing_of_video_or_time(build):
    built = build(videos=10, walks=20)
    place = {name: (video, time) for video, ids in enumerate(built.ids) for time, name in enumerate(ids)}
    truth = {content: place[info.id] for content, info in built.contents().items()}
    seal_dataset(Store(built.location), default_seal(), shard_bytes=40_000)
    places = np.array([truth[content] for content in built.contents()])
    shards = Dataset(built.location).column("shard")
    written = [(built.folder / f"shards/{shard}.npz").stat().st_mtime_ns for shard in shards]
    assert len(set(shards)) >= 8
    # By chance a tenth of pairs share a video, and a correlation has a deviation of 0.07. Unsealed, all would.
    pairs = np.triu(shards[:, None] == shards, 1)
    assert (places[:, None, 0] == places[:, 0])[pairs].mean() < 0.2
    for order in (np.arange(200), np.subtract(written, min(written))):
        assert all(abs(np.corrcoef(order, secret)[0, 1]) < 0.4 for secret in places.T)


@pytest.mark.parametrize(
    ("policy", "subjects"),
    [("keep", {"name-0", "name-1", "name-2"}), ("rename", {"001", "002", "003"}), ("drop", {None})],
)
def test_labels(build, policy, subjects):
    built = build(labelled=True)
    before = built.contents()
    result = invoke("seal", built.location, "--labels", policy, "--yes")
    assert "Its labels (subject, condition)" in result.stderr
    pairs = {(before[content].subject, info.subject) for content, info in built.contents().items()}
    assert len(pairs) == 3 and {new for _, new in pairs} == subjects


def test_names_go_by_default_and_a_sealed_dataset_can_lose_more_labels_but_regain_none(build):
    built = build(labelled=True)
    invoke("seal", built.location, "--yes")
    ids = {info.id for info in built.contents().values()}
    assert {info.subject for info in built.contents().values()} == {"001", "002", "003"}
    assert invoke("seal", built.location, "--yes", "--labels", "keep").exit_code == 1
    assert invoke("seal", built.location, "--yes", "--labels", "drop").exit_code == 0
    assert {(info.id, info.subject, info.condition) for info in built.contents().values()} == {
        (name, None, None) for name in ids
    }
    assert "It has no labels" in (built.folder / "DATASET_CARD.md").read_text()
    assert invoke("verify", built.location).exit_code == 0


@pytest.mark.parametrize(
    ("options", "answer", "status"), [([], "n\n", 1), ([], "", 1), (["--yes", "--expires", "2001-01-01"], "", 2)]
)
def test_nothing_changes_without_consent_or_with_bad_terms(build, options, answer, status):
    built = build()
    before = built.files()
    assert invoke("seal", built.location, *options, input=answer).exit_code == status
    assert built.files() == before and (built.ledger / "ledger.sqlite").exists()


@pytest.mark.parametrize(("name", "words"), [("urls.txt", "'urls.txt'"), (None, "fails its checksum")])
def test_foreign_file_or_damage_stops_the_seal(build, name, words):
    built = build()
    (built.folder / name if name else built.shard_of(0)).write_bytes(b"x")
    before = built.files()
    result = invoke("seal", built.location, "--yes")
    assert result.exit_code == 1 and words in result.stderr
    assert built.files() == before and (built.ledger / "ledger.sqlite").exists()


def test_full_disk_leaves_the_dataset_as_it_was(build, monkeypatch):
    built = build()
    before, write, writes = built.files(), Store.write, itertools.count()

    def fill_up(store, name, content):
        if next(writes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, name, content)

    monkeypatch.setattr(Store, "write", fill_up)
    with pytest.raises(OSError, match="No space"):
        seal_dataset(Store(built.location), default_seal(), shard_bytes=1)
    assert built.files() == before


def test_killed_forget_is_finished_before_the_ledger_goes(build):
    built = build()
    kept = {content for content, info in built.contents().items() if info.id != built.ids[0][0]}
    with open_ledger(Store(built.location)) as ledger:
        Bars(ledger).forget_walkers(built.ids[0][:1])
        ledger.save()
    invoke("seal", built.location, "--yes")
    assert built.contents().keys() == kept


def test_sealed_dataset_keeps_its_terms_and_still_forgets(build):
    built = build()
    invoke("seal", built.location, "--yes", "--expires", "2998-01-01")
    before = built.files()
    assert "already sealed" in invoke("seal", built.location).stdout
    assert invoke("seal", built.location, "--yes", "--expires", "2999-01-01").exit_code == 1
    assert "is sealed" in invoke("forget", built.location, "--source", built.videos[0]).stderr
    assert built.files() == before
    assert invoke("forget", built.location, "--sequence", Dataset(built.location).column("id")[0]).exit_code == 0
    assert len(built.contents()) == 8 and not built.ledger.exists()
    assert invoke("verify", built.location).exit_code == 0


def test_expiry_is_reported_and_deletes_nothing(build):
    built = build()
    invoke("seal", built.location, "--yes")
    manifest = json.loads((built.folder / "manifest.json").read_text())
    manifest["seal"]["expires"] = "2001-01-01"
    (built.folder / "manifest.json").write_text(json.dumps(manifest))
    assert "expired on 2001-01-01" in invoke("verify", built.location).stdout
    assert len(built.contents()) == 9


@pytest.mark.parametrize("options", [{}, {"remote": True}, {"ledger": False}])
def test_kill_at_every_step_loses_nothing_and_sealing_again_finishes(build, options):
    states, asked = set(), default_seal().model_copy(update={"labels": "drop", "purpose": "Teaching"})
    for step in itertools.count():
        built = build(videos=2, walks=2, labelled=True, **options)
        before, old_ids = built.contents(), list(itertools.chain(*built.ids))
        if not killed(partial(seal_dataset, Store(built.location), asked, shard_bytes=3000), step):
            break
        assert built.contents().keys() == before.keys()
        manifest = Dataset(built.location).manifest
        is_sealed = manifest.seal is not None
        states.add(is_sealed)
        if not is_sealed:  # then it is still the dataset that the ledger describes
            assert built.contents() == before
            assert (built.ledger / "ledger.sqlite").exists() == options.get("ledger", True)
        elif any(name.encode() in built.stored() for name in old_ids) or (built.ledger / "ledger.sqlite").exists():
            assert invoke("verify", built.location).exit_code == 1
        assert invoke("seal", built.location, "--yes").exit_code == 0
        assert built.contents().keys() == before.keys()
        if manifest.sealing or is_sealed:  # from its first write on, the request outlives the command
            assert Dataset(built.location).manifest.seal == asked
            assert {(info.subject, info.condition) for info in built.contents().values()} == {(None, None)}
        else:
            assert step < 3
        assert not any(name.encode() in built.stored() for name in old_ids)
        assert not list(built.ledger.glob("*")) and invoke("verify", built.location).exit_code == 0
    assert states == {False, True}
