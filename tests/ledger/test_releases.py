"""A dataset, its ledger and a run that each release made. fixtures/make_built_v1.py says what they hold."""

import json
import os
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fixtures.make_built_v1 import LAB, SITE, TRAINING

from gaitlu.ledger.optouts.user_list import read_list
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.sources import parse_source
from support import ROOT, invoke


@pytest.fixture(autouse=True, params=[1, 2])
def version(request, tmp_path, monkeypatch):
    lab = shutil.copytree(ROOT / f"tests/fixtures/built-v{request.param}", tmp_path / "lab")
    shutil.copytree(ROOT / "tests/fixtures/built-v1/videos", lab / "videos", dirs_exist_ok=True)
    monkeypatch.chdir(lab)
    monkeypatch.setenv("GAITLU_OPTOUTS", str(lab / "optouts.json"))
    return request.param


def subjects():
    return Counter(Dataset("dataset").column("subject"))


def test_it_opens_and_verifies(version):
    dataset = Dataset("dataset")
    assert subjects() == {"ann": 2, "bob": 2, "dee": 2}
    assert dataset.manifest.rules_version == version
    assert [(len(s.silhouettes), len(s.flow) + 1) for s in dataset] == [(n, n) for n in dataset.frames]
    assert invoke("verify", "dataset").exit_code == 0


def test_its_run_gives_the_embeddings_that_it_gave_then():
    assert invoke("embed", "run", "--data", "dataset", "-o", "now.npz", "--device", "cpu").exit_code == 0
    then, now = np.load("embeddings.npz"), np.load("now.npz")
    np.testing.assert_allclose(
        now["embeddings"][np.argsort(now["id"])], then["embeddings"][np.argsort(then["id"])], rtol=1e-3, atol=1e-4
    )


def test_its_run_resumes():
    result = invoke("train", *TRAINING)
    assert result.exit_code == 0 and "Resuming from step 2" in result.stderr
    steps = [json.loads(line)["step"] for line in Path("run/log.jsonl").read_text().splitlines()]
    assert steps[:2] == [1, 2] and steps[-1] == 4


@pytest.mark.parametrize(
    ("source", "subject"),
    [(LAB / "videos/bob/walk.mp4", "bob"), ("videos/ann", "ann"), (f"{SITE}/dee.mp4?token=A", "dee")],
)
def test_it_forgets_by_path_by_content_and_by_link(source, subject):
    left = subjects() - Counter({subject: 2})
    assert "Removed 2 sequences" in invoke("forget", "dataset", "--source", source).stdout
    assert subjects() == left
    assert invoke("verify", "dataset").exit_code == 0
    ledger = Path("dataset.ledger/ledger.sqlite").read_bytes()
    assert {name for name in ("ann", "bob", "dee") if f"/{name}".encode() in ledger} == left.keys()


def test_its_opt_outs_join_the_users_list_once_and_verify_leaves_the_ledger_alone():
    before = Path("dataset.ledger/ledger.sqlite").read_bytes()
    for _ in range(2):
        invoke("verify", "dataset")
    assert Path("dataset.ledger/ledger.sqlite").read_bytes() == before
    listed = read_list().opt_outs
    assert sorted((each.kind, len(each.sequences)) for each in listed) == [("video", 0), ("video", 1), ("walker", 1)]
    for name in (f"{SITE}/eve.mp4?token=B", str(LAB / "videos/cy.mp4")):
        assert sum(opt_out.names(parse_source(name)) for opt_out in listed) == 1


@pytest.mark.parametrize("output", ["dataset", "beside-it"])
def test_its_opt_outs_hold_under_todays_rules(build, tmp_path, output):
    os.chdir(tmp_path / "lab")
    with closing(sqlite3.connect("dataset.ledger/ledger.sqlite")) as ledger:
        ((start_s, end_s),) = ledger.execute("SELECT start_s, end_s FROM sequences WHERE forgotten AND trail NOT NULL")
    shutil.rmtree("dataset")
    result = build("videos/ann", "videos/cy.mp4", "-o", output, "--audit", "audit")
    assert result.exit_code == 0 and "cy.mp4: left out" in result.stderr
    times_s = (np.loadtxt("audit/0001.txt", delimiter=",")[:, 0] - 1) / 15
    assert times_s.min() < start_s and times_s.max() > end_s
    assert not ((times_s >= start_s) & (times_s <= end_s)).any()


def test_other_rules_add_nothing_to_it_and_leave_it_for_its_own_release_to_finish(build, tmp_path, version):
    os.chdir(tmp_path / "lab")
    files = [path for path in Path().glob("dataset*/**/*") if path.is_file()]
    before = list(map(Path.read_bytes, files))
    refused = build("videos/eve.mp4")
    assert refused.exit_code == 1 and f"version {version} of the rules" in refused.stderr
    assert f"Finish it with gaitlu 0.{version}.0" in refused.stderr
    assert list(map(Path.read_bytes, files)) == before

    Path("list.csv").write_text(f"path,subject\n{LAB}/videos/bob/walk.mp4,robert")
    assert build("--videos-list", "list.csv").exit_code == 0  # with nothing to add, it can still be relabelled
    assert subjects() == {"ann": 2, "robert": 2, "dee": 2}
    assert Dataset("dataset").manifest.rules_version == version and invoke("verify", "dataset").exit_code == 0


@pytest.mark.parametrize("is_own", [True, False])
def test_a_damaged_index_is_recovered_only_with_its_own_ledger(is_own, version):
    if not is_own:
        with closing(sqlite3.connect("dataset.ledger/ledger.sqlite")) as ledger, ledger:
            ledger.execute("UPDATE sequences SET id = hex(randomblob(8))")
            if version > 1:
                ledger.execute("UPDATE marks SET mark = hex(randomblob(8))")
    shards = list(Path("dataset/shards").iterdir())
    Path("dataset/index.parquet").write_bytes(b"damaged")
    assert invoke("verify", "dataset", "--repair").exit_code == (0 if is_own else 1)
    assert list(Path("dataset/shards").iterdir()) == shards
    assert not is_own or subjects() == {"ann": 2, "bob": 2, "dee": 2}
