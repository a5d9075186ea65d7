"""A dataset, its ledger and a run that release 0.1.0 made. fixtures/make_built_v1.py says what they hold."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from fixtures.make_built_v1 import LAB, SITE, TRAINING

from gaitlu.pipeline.format.dataset import Dataset
from support import ROOT, invoke


@pytest.fixture(autouse=True)
def _copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/built-v1", tmp_path / "lab"))


def subjects():
    return Counter(Dataset("dataset").column("subject"))


def test_it_opens_and_verifies():
    dataset = Dataset("dataset")
    assert subjects() == {"ann": 2, "bob": 2, "dee": 2}
    assert dataset.manifest.rules_version == 1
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
