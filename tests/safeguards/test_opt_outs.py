"""Opt-outs and labels hold wherever the videos, the dataset and its ledger are moved."""

import json
import os
import shutil
from pathlib import Path

import pytest
from toy_builds import LINE_BYTES, film, people, stored, toy_build

from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.optouts.user_list import list_path
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from support import invoke


@pytest.fixture(autouse=True)
def _lab(tmp_path, monkeypatch):
    for name, person in {"alice/a.mp4": 1, "alice/more/b.mp4": 2, "alice2/c.mp4": 3}.items():
        film(tmp_path / "lab" / name, (person, 1, 5))
    monkeypatch.chdir(tmp_path / "lab")


def forget(*arguments, dataset="dataset"):
    return invoke("forget", dataset, *arguments)


def labelled(*rows, header="path,subject"):
    Path("list.csv").write_text("\n".join([header, *rows]))
    return toy_build(videos_list=Path("list.csv"))


def subjects():
    return {person: info.subject for (person, _), info in stored().items()}


def snapshot():
    return {path: path.read_bytes() for path in Path().glob("dataset*/**/*") if path.is_file()}


def as_another_user(monkeypatch, name="other"):
    monkeypatch.setenv("GAITLU_OPTOUTS", f"../{name}/optouts.json")


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("deleted", ["alice/a.mp4", "alice/more", "alice"])
def test_a_folder_is_forgotten_whole_after_its_videos_were_deleted(deleted, moved, tmp_path):
    toy_build("alice", "alice2")
    (Path.unlink if deleted.endswith("mp4") else shutil.rmtree)(Path(deleted))
    if moved:
        os.chdir((tmp_path / "lab").rename(tmp_path / "archive"))
    assert "Removed 2 sequences" in forget("--source", "alice").stdout
    assert people() == {3}
    assert "Removed 0 sequences" in forget("--source", "alice/").stdout
    assert b"alice/" not in Path("dataset.ledger/ledger.sqlite").read_bytes()


def test_a_forgotten_folder_bars_its_unbuilt_videos_too():
    toy_build("alice", "alice2")
    new = [film("alice/a.mp4", (4, 1, 5)), film("alice/new.mp4", (5, 1, 5))]
    forget("--source", "alice")
    toy_build(*(shutil.copy(path, ".") for path in new))
    assert people() == {3}


def test_a_folder_of_links_is_forgotten_after_a_link_was_deleted():
    Path("carol").mkdir()
    for name in ("alice/a.mp4", "alice2/c.mp4"):
        Path("carol", Path(name).name).symlink_to(Path(name).resolve())
    toy_build("carol", "alice/more")
    Path("carol/a.mp4").unlink()
    forget("--source", "carol")
    assert people() == {2}


def test_a_renamed_folder_names_the_videos_that_it_no_longer_holds():
    film("alice/d.mp4", (4, 1, 5))
    toy_build("alice", "alice2")
    (Path("alice").rename("renamed") / "d.mp4").unlink()
    assert "alice, which gave 1 other video" in forget("--source", "renamed").stderr
    forget("--source", "alice")
    assert people() == {3}


def test_an_opt_out_holds_in_new_and_in_older_datasets_until_it_is_lifted():
    toy_build("alice", "alice2", output="older")
    toy_build("alice", "alice2")
    forget("--source", "alice/a.mp4")
    assert "Forgotten but still stored: 1" in invoke("verify", "older").stdout
    copy = shutil.copy("alice/a.mp4", "copy.mp4")
    for output in ("dataset", "older", "../elsewhere/new"):
        assert "copy.mp4: left out" in toy_build("alice", "alice2", copy, output=output).said
        assert people(output) == {2, 3}
    assert invoke("optouts", "lift", "--source", "alice2").exit_code == 1
    assert invoke("optouts", "lift", "0123").exit_code == 1
    assert "Lifted 1 opt-out" in invoke("optouts", "lift", "--source", copy).stdout
    for output in ("dataset", "older"):
        toy_build("alice", output=output)
        assert people(output) == {1, 2, 3}
    assert invoke("optouts").stdout == ""


def test_the_list_holds_no_name_and_can_be_carried_to_another_machine(monkeypatch):
    labelled("alice,alice", "alice2,bob")
    forget("--source", "alice/more", "--sequence", stored()[1, 1].id)
    forget("--source", "https://alice.example/alice.mp4", "--unbuilt")
    assert "Wrote 3 opt-outs" in invoke("optouts", "export", "carried.json").stdout
    assert "alice" not in Path("carried.json").read_text() + list_path().read_text()
    assert list_path().stat().st_mode & 0o777 == 0o600
    assert invoke("optouts", "export", "list.csv").exit_code == 1
    as_another_user(monkeypatch)
    assert "is not a list of opt-outs" in invoke("optouts", "import", "list.csv").stderr
    assert "Added 3 new" in invoke("optouts", "import", "carried.json").stdout
    assert "Added 0 new" in invoke("optouts", "import", "carried.json").stdout
    toy_build(shutil.copytree("alice", "mounted"), "alice2", output="there")
    assert people("there") == {3}


def test_a_ledger_carries_its_opt_outs_to_whoever_builds_with_it(monkeypatch):
    toy_build("alice")
    forget("--source", "alice/a.mp4")
    as_another_user(monkeypatch)
    shutil.rmtree("dataset")
    for output in ("dataset", "theirs"):
        toy_build("alice", output=output)
        assert people(output) == {2}


def test_a_damaged_list_stops_a_build():
    list_path().write_text('{"opt_outs_version": 1, "opt_outs": [{"kind": "vid')
    with pytest.raises(GaitluError, match="is damaged"):
        toy_build("alice")


@pytest.mark.parametrize("index_is_damaged", [False, True])
@pytest.mark.parametrize("stranger", ["another dataset", "a copy that has grown"])
def test_no_command_trusts_the_ledger_of_another_dataset(stranger, index_is_damaged):
    toy_build("alice")
    if stranger == "a copy that has grown":
        shutil.copytree("dataset", "second")
        shutil.copytree("dataset.ledger", "second.ledger")
    toy_build("alice", "alice2", output="second")
    shutil.rmtree("dataset")
    Path("second").rename("dataset")
    if index_is_damaged:
        Path("dataset/index.parquet").write_bytes(b"damaged")
    before = snapshot()
    for command in (["forget", "--source", "alice"], ["verify", "--repair"], ["verify"], ["seal", "--yes"], ["tag"]):
        result = invoke(*command, "dataset")
        assert result.exit_code == 1
        assert "is not the ledger of" in result.output or (index_is_damaged and command[0] == "seal")
    with pytest.raises(GaitluError, match="is not the ledger of"):
        toy_build("alice")
    assert snapshot() == before


def test_a_dataset_without_its_ledger_forgets_only_when_told_to_and_the_opt_out_still_holds():
    toy_build("alice")
    name = stored()[1, 1].id
    Path("dataset").rename("kth")
    refused = forget("--sequence", name, dataset="kth")
    assert refused.exit_code == 1 and "has no ledger" in refused.stderr and people("kth") == {1, 2}
    assert forget("--sequence", name, "--without-ledger", dataset="kth").exit_code == 0
    Path("dataset.ledger").rename("kth.ledger")
    for output in ("kth", "new"):
        toy_build("alice", output=output, span_s=10 if output == "kth" else 3)
        assert people(output) == {2}


def test_a_new_dataset_does_not_take_the_ledger_of_one_that_was_renamed():
    toy_build("alice")
    Path("dataset").rename("kth")
    assert "is now at" in toy_build("alice2").said
    assert forget("--source", "alice/a.mp4", dataset="kth").exit_code == 0
    assert (people("kth"), people()) == ({2}, {3})


def test_sealing_a_copy_leaves_out_whoever_has_opted_out_since():
    toy_build("alice")
    shutil.copytree("dataset", "to-share")
    forget("--source", "alice/a.mp4")
    assert invoke("seal", "to-share", "--yes").exit_code == 0
    assert people("to-share") == {2}


@pytest.mark.parametrize("parent", [None, Path("../scratch")])
@pytest.mark.parametrize("command", [["forget", "--source", "alice"], ["seal", "--yes"]])
def test_the_downloads_of_a_killed_build_are_removed(command, parent, tmp_path):
    toy_build("alice")
    with open_ledger(Store("dataset")) as ledger:
        film(ledger.downloads_folder(parent) / "key/colour", (9, 1, 5))
    assert invoke(*command, "dataset").exit_code == 0
    assert not list(tmp_path.rglob("colour"))


def test_sealing_says_first_that_a_dataset_is_half_built():
    def stop(_):
        raise KeyboardInterrupt

    toy_build("alice2")
    assert "unfinished" not in invoke("seal", "dataset", input="n\n").stderr
    with pytest.raises(KeyboardInterrupt):
        toy_build("alice", order=stop)
    assert "is unfinished: its last build stopped or failed with 2 videos" in invoke("seal", "dataset").stderr


def test_a_file_replaced_by_another_built_one_fails_and_keeps_the_two_apart():
    rows = ["alice/a.mp4,ann", "alice2/c.mp4,cy"]
    labelled(*rows)
    Path("alice2/c.mp4").replace("alice/a.mp4")
    (failure,) = labelled(*rows).failures
    assert failure.name.endswith("a.mp4") and "changed since its sequences were built" in failure.cause
    assert subjects() == {1: "ann", 3: "cy"}
    for _ in range(2):
        assert "alice2/c.mp4. Name that to forget it too" in forget("--source", "alice/a.mp4").stderr
        assert subjects() == {3: "cy"}


@pytest.mark.parametrize("name", ["long.mp4", "renamed.mp4"])
@pytest.mark.parametrize("padding", [b"", bytes(2 * LINE_BYTES)], ids=["cut short", "filled with zeros"])
def test_a_file_built_while_it_was_being_copied_is_stored_once_and_whole(name, padding):
    whole = Path(film("long.mp4", (5, 1, 4), (6, 5, 8), (7, 12, 15), (8, 21, 25))).read_bytes()
    Path("long.mp4").write_bytes(whole[: 2 * LINE_BYTES] + padding)
    toy_build("long.mp4")
    forget("--sequence", stored()[6, 5].id)
    Path("long.mp4").rename(name).write_bytes(whole)
    for output in ("dataset", "other"):
        result = toy_build(name, output=output)
        assert (people(output), result.failures, result.funnel["videos"]) == ({5, 7, 8}, [], {"kept": 1})


def test_forgetting_the_first_part_of_a_file_bars_the_whole():
    toy_build(film("part.mp4", (5, 1, 4)), "alice2")
    forget("--source", "part.mp4")
    toy_build(film("whole.mp4", (5, 1, 4), (5, 6, 9)), "alice2", output="other")
    assert people("other") == {3}


def test_a_new_recording_under_a_forgotten_name_is_named_with_the_way_out():
    toy_build(film("GOPR0001.mp4", (5, 1, 4)), "alice2")
    forget("--source", "GOPR0001.mp4")
    said = toy_build(film("GOPR0001.mp4", (6, 1, 4))).said
    (listed,) = json.loads(invoke("optouts", "list", "--json").stdout)
    assert "GOPR0001.mp4: left out" in said and "rename it" in said and f"optouts lift {listed['id']}" in said
    toy_build(Path("GOPR0001.mp4").rename("second.mp4"))
    assert people() == {3, 6}


def test_an_opt_out_spares_another_recording_that_once_had_the_same_name():
    toy_build(film("GOPR0001.mp4", (5, 1, 4)), output="monday")
    toy_build(film("GOPR0001.mp4", (6, 1, 4)))
    forget("--source", "GOPR0001.mp4")
    toy_build("alice2", output="monday")
    assert people("monday") == {3, 5}


def test_a_blank_label_is_erased_and_a_list_without_labels_changes_none():
    labelled("alice/a.mp4,annabel", "alice2/c.mp4,cy")
    labelled("alice/a.mp4", header="path")
    assert subjects() == {1: "annabel", 3: "cy"}
    labelled("alice/a.mp4,", "alice2/c.mp4,cy")
    assert subjects() == {1: None, 3: "cy"}
    assert not any(b"annabel" in content for content in snapshot().values())


def test_a_mount_point_is_refused_with_the_cause(monkeypatch):
    volume = Path("volume").resolve()
    volume.mkdir()
    monkeypatch.setattr(Path, "is_mount", lambda path: path == volume)
    with pytest.raises(GaitluError, match=r"is a mount point.*volume/dataset"):
        toy_build("alice", output=volume)
    assert not Path("volume.ledger").exists()
    toy_build("alice", output=volume / "dataset")
    assert people(volume / "dataset") == {1, 2}


def test_a_part_of_a_forgotten_video_goes_when_the_rest_of_it_arrives():
    toy_build(film("whole.mp4", (5, 1, 4), (5, 6, 9)), "alice2")
    forget("--source", "whole.mp4")
    toy_build(film("arriving.mp4", (5, 1, 4)))
    toy_build(shutil.copy("whole.mp4", "arriving.mp4"))
    assert people() == {3}


def test_a_source_can_be_barred_after_its_dataset_was_sealed():
    toy_build("alice")
    invoke("seal", "dataset", "--yes")
    assert "gaitlu optouts add" in forget("--source", "alice").stderr
    assert invoke("optouts", "add", "alice", "alcie.mp4").exit_code == 1
    assert [invoke("optouts", "add", "alice").stdout.split()[1] for _ in range(2)] == ["2", "0"]
    toy_build(Path("alice").rename("moved"), "alice2", output="new")
    assert people("new") == {3}


@pytest.mark.parametrize("command", [["seal", "--yes"], ["verify", "--repair"]])
@pytest.mark.parametrize("kind", ["--source", "--sequence"])
def test_a_copy_without_a_ledger_loses_whoever_was_forgotten_in_another_dataset(kind, command):
    for output in ("dataset", "other"):
        toy_build("alice", output=output)
    shutil.copytree("other", "to-share")
    if command[0] == "verify":
        invoke("seal", "to-share", "--yes")
    forget(kind, "alice/a.mp4" if kind == "--source" else stored()[1, 1].id)
    assert "Forgotten but still stored: 1" in invoke("verify", "to-share").stdout
    assert invoke(*command, "to-share").exit_code == 0
    assert people("to-share") == {2}


@pytest.mark.parametrize("kind", ["--source", "--sequence"])
def test_a_forgotten_walk_stays_out_of_another_file_that_holds_it_and_the_rest_of_that_file_is_kept(kind):
    toy_build("alice/a.mp4")
    name = stored()[1, 1].id
    toy_build(film("joined.mp4", (4, 6, 9), (1, 1, 5)))
    forget(kind, "alice/a.mp4" if kind == "--source" else name)
    assert people() == {4}
    for _ in range(2):
        toy_build(film("remuxed.mp4", (5, 6, 9), (1, 1, 5)), output="other")
        assert people("other") == {5}
    invoke("optouts", "lift", "--source", "alice/a.mp4")
    toy_build("remuxed.mp4", output="other")
    assert people("other") == {1, 5}


@pytest.mark.parametrize("name", ["arriving.mp4", "renamed.mp4"])
def test_a_part_of_a_built_video_goes_when_the_rest_of_it_arrives(name):
    toy_build(film("whole.mp4", (5, 1, 4), (6, 6, 9)))
    labelled(f"{film('arriving.mp4', (5, 1, 4))},ann")
    shutil.copy("whole.mp4", Path("arriving.mp4").rename(name))
    assert not labelled("arriving.mp4,ann", *["renamed.mp4,ann"] * (name == "renamed.mp4"), "alice2/c.mp4,cy").failures
    assert subjects() == {5: "ann", 6: "ann", 3: "cy"}
