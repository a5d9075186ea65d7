"""Building again: only what is missing, never under other settings, and never what was forgotten."""

import errno
import json
import os
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import gaitlu
from gaitlu.building import download
from gaitlu.cluster.worker import WorkerFault, WorkerGone
from gaitlu.ledger import opening
from gaitlu.ledger.database import Ledger, open_ledger
from gaitlu.ledger.opening import describe_build, differences
from gaitlu.ledger.removal import find_orphans
from gaitlu.pipeline.config import PRESETS
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from gaitlu.sources import fingerprint
from support import invoke, make_sequence, stick_walker, write_dataset


def test_a_rerun_does_nothing_and_a_longer_list_adds(build, workers, videos, contents, expected):
    first = build(videos.one)
    assert first.exit_code == 0
    ids = set(Dataset("dataset").column("id"))
    again = build(videos.one, fetch__timeout_s=5)
    assert (again.exit_code, workers.tasks) == (0, [])
    assert again.stdout.split("\n\n")[0] == first.stdout.split("\n\n")[0]  # the funnel
    assert build(videos.one, videos.other).exit_code == 0
    assert [task.file.path for task in workers.tasks] == [videos.other]
    assert contents("dataset") == expected(videos.one, videos.other)
    assert ids < set(Dataset("dataset").column("id"))
    assert Dataset("dataset").manifest.funnel["videos"] == {"kept": 2}


def test_one_file_under_two_names_is_built_once(build, workers, videos, site, contents, expected):
    shutil.copy(videos.one, "copy.mp4")
    result = build(videos.one, "copy.mp4", videos.one, site.serve("third.mp4", videos.one.read_bytes()))
    assert (result.exit_code, len(workers.tasks)) == (0, 1)
    assert Dataset("dataset").manifest.funnel["videos"] == {"kept": 1, "same as another video": 2}
    Path("copy.mp4").rename("moved.mp4")
    assert (build("moved.mp4").exit_code, workers.tasks) == (0, [])
    assert contents("dataset") == expected(videos.one)


def test_a_file_recorded_over_is_refused_but_a_touched_one_is_not(build, workers, videos, contents, expected):
    shutil.copy(videos.one, "take.mp4")
    build("take.mp4")
    os.utime("take.mp4", (0, 0))
    assert (build("take.mp4").exit_code, workers.tasks) == (0, [])
    shutil.copy(videos.other, "take.mp4")
    assert "changed since its sequences were built" in build("take.mp4").stderr
    assert contents("dataset") == expected(videos.one)


def test_changed_settings_are_refused_once_there_is_a_sequence(build, videos):
    assert build(videos.one, filter__min_height_px=400).exit_code == 1
    assert build(videos.one).exit_code == 0
    refused = build(videos.other, video__span_s=60)
    assert refused.exit_code == 1
    assert "video.span_s was 120.0, and is now 60.0" in refused.stderr


def test_weights_are_compared_by_content_and_stored_without_their_folder():
    street = PRESETS["street"]
    stored = describe_build(street, {"detector": "a" * 64})
    renamed = describe_build(street.changed({"detect.model": "/home/someone/best.pt"}), {"detector": "a" * 64})
    assert differences(stored, renamed) == []
    assert "someone" not in renamed.model_dump_json()
    (line,) = differences(stored, describe_build(street, {"detector": "b" * 64}))
    assert "detector weights were aaaaaaaaaaaa, and are now bbbbbbbbbbbb" in line


def test_places_that_a_build_must_not_add_to(build, videos):
    build(videos.one)
    with open_ledger(Store("dataset")):
        assert "another gaitlu command" in build(videos.other).stderr
    shutil.copytree("dataset", "alone")
    assert "has no ledger" in build(videos.other, "-o", "alone").stderr
    build(videos.other, "-o", "second")
    shutil.copytree("second.ledger", "alone.ledger")
    assert "is not the ledger of" in build(videos.other, "-o", "alone").stderr
    write_dataset("imported", [make_sequence(stick_walker(30))])
    assert "was imported" in build(videos.other, "-o", "imported").stderr
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("mine")
    assert "holds other files" in build(videos.other, "-o", "papers").stderr
    assert invoke("seal", "dataset", "--yes").exit_code == 0
    assert "is sealed" in build(videos.other).stderr
    assert not any(Path(f"{name}.ledger").exists() for name in ("dataset", "imported", "papers"))


def test_opt_outs_outlast_the_dataset_and_its_settings(build, workers, videos, contents, expected):
    build(videos.three, videos.one)
    assert invoke("forget", "dataset", "--source", videos.one).exit_code == 0
    invoke("forget", "dataset", "--sequence", Dataset("dataset").column("id")[0])
    left = contents("dataset")
    assert len(left) == len(expected(videos.three)) - 1
    shutil.copy(videos.one, "renamed.mp4")
    shutil.rmtree("dataset")
    assert build(videos.three, videos.one, "renamed.mp4", video__span_s=100).exit_code == 0
    assert [task.file.path for task in workers.tasks] == [videos.three]
    assert contents("dataset") == left
    funnel = Dataset("dataset").manifest.funnel
    assert funnel["videos"]["opted out"] == funnel["sequences"]["opted out"] == 1


def test_a_damaged_shard_is_rebuilt_and_the_rest_left_alone(build, workers, videos, contents, expected):
    build(videos.three, "--workers", 1, video__span_s=6, commit__every_s=0)
    before = Dataset("dataset")
    shard = before.column("shard")[0]
    Path(f"dataset/shards/{shard}.npz").write_bytes(b"damaged")
    assert invoke("verify", "dataset").exit_code == 1
    assert build(videos.three, video__span_s=6).exit_code == 0
    assert len(workers.tasks) == 1
    assert contents("dataset") == expected(videos.three, span_s=6)
    assert set(before.column("id")[before.column("shard") != shard]) < set(Dataset("dataset").column("id"))
    assert invoke("verify", "dataset").exit_code == 0


def test_only_the_failed_span_is_done_again(build, workers, videos, contents, expected):
    def crash(task):
        if task.span and task.span.index == 1:
            raise WorkerFault("the worker died")

    workers.before = crash
    result = build(videos.three, videos.one, video__span_s=6)
    assert result.exit_code == 3
    assert re.search(r"three.mp4: from \d s on, given up after 3 attempts: the worker died", result.stderr)
    assert sum(task.span.index == 1 for task in workers.tasks) == 3
    assert Dataset("dataset").manifest.funnel["videos"] == {"kept": 1, "failed": 1}
    workers.before = lambda task: None
    assert build(videos.three, videos.one, video__span_s=6).exit_code == 0
    assert [task.span.index for task in workers.tasks] == [1]
    assert contents("dataset") == expected(videos.three, videos.one, span_s=6)


def test_workers_that_died_idle_use_up_no_attempts(build, workers, videos):
    def gone(task):
        if len(workers.tasks) <= 5:
            raise WorkerGone

    workers.before = gone
    assert build(videos.one).exit_code == 0
    assert workers.hired == 6


@pytest.mark.parametrize("good_writes", range(7))  # manifest, index, manifest; shard, index, manifest; shard
def test_a_full_disk_is_named_and_the_dataset_resumes(build, videos, contents, expected, monkeypatch, good_writes):
    allowed = iter(range(good_writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = build(videos.one, videos.other, "--workers", 1, commit__every_s=0)
    assert result.exit_code == 1
    assert "The disk is full" in result.stderr
    assert build(videos.one, videos.other).exit_code == 0
    assert contents("dataset") == expected(videos.one, videos.other)
    assert find_orphans(Store("dataset"), Dataset("dataset").index) == []


def test_a_full_ledger_disk_resumes_too(build, videos, contents, expected, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "add_span", full)
        assert "disk is full" in build(videos.one).stderr
    assert build(videos.one).exit_code == 0
    assert contents("dataset") == expected(videos.one)


def test_the_python_function(workers, videos, tmp_path, capsys):
    settings = {"preset": "static-camera", "video.span_s": 60}
    result = gaitlu.build([videos.one, tmp_path / "absent.mp4"], tmp_path / "data", settings=settings, quiet=True)
    dataset = Dataset(result.dataset)
    assert (result.sequences, result.silhouettes) == (len(dataset), dataset.frames.sum())
    assert result.failures == [(str(tmp_path / "absent.mp4"), "no such file")]
    stored = json.loads((tmp_path / "data/manifest.json").read_text())["settings"]
    assert stored == PRESETS["static-camera"].changed({"video.span_s": 60}).model_dump(mode="json")
    assert capsys.readouterr() == ("", "")


def test_other_rules_are_refused_once_there_is_a_sequence(build, videos, monkeypatch):
    build(videos.empty)
    monkeypatch.setattr(opening, "RULES_VERSION", 7)
    assert build(videos.one).exit_code == 0
    assert Dataset("dataset").manifest.rules_version == 7
    monkeypatch.setattr(opening, "RULES_VERSION", 8)
    assert "built under version 7 of the rules" in build(videos.one, videos.other).stderr
    assert build(videos.one).exit_code == 0


def test_each_labelled_video_reports_its_yield(build, videos):
    Path("list.csv").write_text(f"path,subject\n{videos.one},ann\n{videos.empty},bob\n{videos.other},")
    lines = build("--videos-list", "list.csv").stdout.splitlines()
    frames = Dataset("dataset").where(subject="ann").frames.sum()
    assert f"{videos.empty} (bob): 0 sequences of 0 walkers, nobody in view" in lines
    (line,) = (line for line in lines if "(ann)" in line)
    percent, boxes = map(int, re.search(r"1 sequence of 1 walker; kept (\d+)% of (\d+) boxes", line).groups())
    assert percent == round(100 * frames / boxes) and not any(videos.other.name in line for line in lines)


def test_a_file_that_is_still_being_written_fails_and_is_built_once_it_is_whole(build, videos, monkeypatch):
    def hash_and_grow(path):
        found = fingerprint(path)
        with path.open("ab") as file:
            file.write(bytes(8))
        return found

    shutil.copy(videos.one, "arriving.mp4")
    with monkeypatch.context() as patch:
        patch.setattr(download, "fingerprint", hash_and_grow)
        assert "still being written" in build("arriving.mp4").stderr
    assert build("arriving.mp4").exit_code == 0


def test_a_walk_over_a_spans_end_is_one_walker(build, videos):
    build(videos.pair, video__span_s=4)
    dataset = Dataset("dataset")
    assert len(dataset) > len(set(dataset.column("walker"))) == 2


def test_a_link_is_forgotten_without_its_token_only_if_one_video_fits(build, videos, site, contents, expected):
    replies = iter([videos.one.read_bytes(), videos.other.read_bytes()])
    shop, single = site.serve("get.mp4", lambda: next(replies)), site.serve("a.mp4", videos.three.read_bytes())
    build(f"{shop}?sku=3", f"{shop}?sku=4", f"{single}?token=A")
    assert "fits 2 videos" in invoke("forget", "dataset", "--source", shop).stderr
    assert invoke("forget", "dataset", "--source", f"{single}?token=B").exit_code == 1
    assert invoke("forget", "dataset", "--source", f"{single}?token=***").exit_code == 0
    assert contents("dataset") == expected(videos.one, videos.other)
