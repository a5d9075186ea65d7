import hashlib
import json

import numpy as np
import pytest

from gaitlu.ledger.lock import dataset_lock
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.view import ViewTagger
from gaitlu.training.walkers import random_walker, render_silhouettes, write_walkers_video
from support import invoke, make_sequence, run, write_dataset


def labelled_dataset(folder, labels, people=2, **manifest):
    """`labels` gives the true angle of each view label."""
    rng = np.random.default_rng(5)
    sequences = [
        make_sequence(render_silhouettes(walker, angle, 32, height_px=64), flow=False, subject=str(number), view=label)
        for number, walker in enumerate(random_walker(rng, plain=True) for _ in range(people))
        for label, angle in labels.items()
    ]
    return write_dataset(folder, sequences, **manifest)


def constant_model(path, answer):
    path.write_bytes(ViewTagger.from_layers([(np.zeros((704, 7)), np.eye(7)[answer])]).content)
    return path


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_tag_changes_the_tags_and_the_hash_and_nothing_else(tmp_path):
    before = labelled_dataset(tmp_path / "data", {"000": 0, "090": 90, "left": 90, None: 45})
    shards = files(tmp_path / "data/shards")
    model = constant_model(tmp_path / "mine.npz", 5)
    summary = json.loads(invoke("tag", tmp_path / "data", "--model", model, "--json").stdout)
    after = Dataset(tmp_path / "data")
    tags = ["clip_views", "view_mean", "view_variance"]
    assert after.index.select(tags).to_pylist() == [{"clip_views": [5, 5], "view_mean": 5, "view_variance": 0}] * 8
    assert after.index.drop(tags).equals(before.index.drop(tags))
    assert after.manifest.models == {"view": hashlib.sha256(model.read_bytes()).hexdigest()}
    assert files(tmp_path / "data/shards") == shards
    assert summary["by_class"] == [0, 0, 0, 0, 0, 8, 0]
    assert {label: row["within_one_class_percent"] for label, row in summary["by_label"].items()} == {
        "000": 0,
        "090": 100,
    }


def test_a_dry_run_scores_the_default_and_writes_nothing(tmp_path):
    labelled_dataset(tmp_path / "data", {"00": 90, "45": 45, "90": 0}, layout="casia-a")
    before = files(tmp_path)
    rows = [line.split() for line in invoke("tag", tmp_path / "data", "--dry-run").stdout.splitlines()[1:4]]
    assert [(row[1], row[-1]) for row in rows] == [("90°", "100.0%"), ("45°", "100.0%"), ("0°", "100.0%")]
    assert files(tmp_path) == before


def test_a_build_goes_on_after_tagging_with_the_same_classifier_only(tmp_path):
    videos = [tmp_path / "first.mp4", tmp_path / "second.mp4"]
    for seed, video in enumerate(videos):
        write_walkers_video(video, seed=seed)
    build = ("build", "--preset", "static-camera", "--workers", 1, "-o", tmp_path / "data")
    assert run(*build, videos[0]).returncode == 0
    model = constant_model(tmp_path / "mine.npz", 0)
    assert f"--set view.model={model}" in invoke("tag", tmp_path / "data", "--model", model).stderr
    first = Dataset(tmp_path / "data")
    assert first.manifest.settings["view"] == {"model": "mine.npz"}

    assert "view weights" in run(*build, *videos).stderr
    assert run(*build, *videos, "--set", f"view.model={model}").returncode == 0
    both = Dataset(tmp_path / "data")
    assert both.column("view_mean").tolist() == [0, 0]
    assert first.info(0) in [both.info(0), both.info(1)]


def test_tag_waits_its_turn(tmp_path):
    dataset = labelled_dataset(tmp_path / "data", {"000": 0}, people=1)
    with dataset_lock(dataset.store):
        result = invoke("tag", tmp_path / "data")
    assert result.exit_code == 1
    assert "another gaitlu command" in result.stderr


def test_tag_takes_an_empty_dataset_and_refuses_a_missing_one(tmp_path):
    write_dataset(tmp_path / "empty", [])
    assert json.loads(invoke("tag", tmp_path / "empty", "--json").stdout)["sequences"] == 0
    assert "not a dataset" in invoke("tag", tmp_path / "no/such").stderr
    assert not (tmp_path / "no").exists()


def test_a_users_own_classifier_learns_their_labels(tmp_path):
    # The labels are the wrong way round, so that the default classifier could not pass.
    labelled_dataset(tmp_path / "data", {"090": 0, "180": 90}, people=10)
    result = invoke("train", "view-labelled", "--data", tmp_path / "data", "-o", tmp_path / "run", "--steps", 80)
    assert result.exit_code == 0, result.stderr
    assert json.loads((tmp_path / "run/log.jsonl").read_text().splitlines()[-1])["eval/exact"] == 100
    summary = json.loads(invoke("tag", tmp_path / "data", "--model", tmp_path / "run", "--json").stdout)
    assert {label: row["mean_deg"] for label, row in summary["by_label"].items()} == {"090": 90, "180": 0}


@pytest.mark.parametrize(
    ("labels", "cause"), [({None: 0}, "no view labels"), ({"side": 90}, "'side'"), ({"0": 0, "180": 0}, "one class")]
)
def test_training_names_what_is_wrong_with_the_labels(tmp_path, labels, cause):
    labelled_dataset(tmp_path / "data", labels, people=1)
    result = invoke("train", "view-labelled", "--data", tmp_path / "data", "-o", tmp_path / "run")
    assert result.exit_code == 1
    assert cause in result.stderr


def test_the_exported_classifier_agrees_with_torch():
    import torch

    from gaitlu.training.view.recipes import ClassifierSettings, ViewClassifier

    torch.manual_seed(0)
    model, features = ViewClassifier(ClassifierSettings()), torch.rand(300, 32, 22)
    with torch.no_grad():
        for _ in range(40):
            model.logits(features)  # moves the batch statistics away from 0 and 1
        expected = (model.eval().logits(features) + model.logits(features.flip(-1))).argmax(dim=1).numpy()
    assert len(set(expected)) > 3
    assert np.mean(model.tagger().classify(features.numpy()) == expected) > 0.98  # float16 may break a near tie
