import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.sequence import new_id
from gaitlu.training.data.order import content_fingerprint, content_order
from gaitlu.training.launch import train
from gaitlu.training.provenance import gaitlu_version, read_provenance
from gaitlu.training.trainer.checkpoint import load_encoder, read_checkpoint
from support import ROOT, invoke, make_sequence, stick_walker, write_dataset

NAMES = ["ann-abel", "bob-brown", "cat-cole", "dan-dunn", "eve-eden", "fay-ford"]


def rebuilt(folder, walks, **changes):
    """The same sequences under new random ids, and so in another order."""
    infos = (replace(walk.info, id=(name := new_id()), walker=name, **changes) for walk in walks)
    return write_dataset(folder, [replace(walk, info=info) for walk, info in zip(walks, infos)])


@pytest.fixture(scope="module")
def named(walks, tmp_path_factory):
    sequences = [replace(walk, info=replace(walk.info, subject=NAMES[n // 3])) for n, walk in enumerate(walks)]
    return write_dataset(tmp_path_factory.mktemp("private-folder") / "people", sequences)


@pytest.mark.parametrize(("name", "labels"), [("gaitssb-small", {}), ("gaitssb-small-pretrain", {"subject": None})])
def test_two_builds_of_the_same_walks_give_the_same_run(name, labels, tiny, walks, tmp_path):
    first, second = (rebuilt(tmp_path / build / "data", walks, condition=None, **labels) for build in "ab")
    assert first.frames.tolist() != second.frames.tolist()
    runs = [
        train(name, data, data.store.path.parent / "run", settings=tiny(name), device="cpu") for data in (first, second)
    ]
    torch.testing.assert_close(*(read_checkpoint(run).weights for run in runs), rtol=0, atol=0)
    assert read_provenance(runs[0]) == read_provenance(runs[1])


def test_sequences_that_differ_only_in_their_pixels_have_an_order_and_a_fingerprint(tmp_path):
    walks = [make_sequence(stick_walker(4, girth=girth), flow=False) for girth in range(2, 12)]
    for walk in walks[:5]:
        walk.silhouettes[2] = 0  # the middle frame, which is looked at first
    a, b, c = (rebuilt(tmp_path / str(n), some) for n, some in enumerate([walks[1:], walks[1:], walks[:-1]]))
    for one, other in zip(content_order(a), content_order(b)):
        np.testing.assert_array_equal(a.pixels(one), b.pixels(other))
    assert content_fingerprint(a) == content_fingerprint(b) != content_fingerprint(c)


def test_the_record_follows_the_init_chain_and_pretraining_holds_no_name_or_path(tiny, named, tmp_path):
    (tmp_path / "split.json").write_text(json.dumps({"TRAIN_SET": NAMES[:4]}))
    chain = [
        ("gaitssb-small", {"data__subjects": ",".join(NAMES[3:5])}),
        (
            "gaitssb-small-pretrain",
            {"data__partition": str(tmp_path / "split.json"), "data__subjects": "ann*,bob-brown"},
        ),
        ("gaitssb-small-finetune", {"data__subjects": ",".join(NAMES[:2])}),
    ]
    run = None
    for steps, (name, changes) in enumerate(chain, 1):
        run = train(name, named, tmp_path / name, settings=tiny(name, **changes), init=run, steps=steps)
    record = load_encoder(run).provenance
    assert record == read_provenance(run)
    assert [(stage.recipe, stage.step) for stage in record.stages] == [(n, s) for s, (n, _) in enumerate(chain, 1)]
    assert {(stage.version, stage.datasets[0].name) for stage in record.stages} == {(gaitlu_version(), "people")}
    assert record.stages[1].split == "partition split.json, subjects chosen by label"
    assert record.seen([*NAMES, "stranger"]) == {*NAMES[:2], *NAMES[3:5]}
    for file in (path for path in (tmp_path / "gaitssb-small-pretrain").rglob("*") if path.is_file()):
        for secret in (*NAMES, str(tmp_path), "private-folder"):
            assert secret.encode() not in file.read_bytes(), (file, secret)


def test_held_out_scores_warn_if_the_init_saw_those_subjects(tiny, dataset, tmp_path, capsys):
    everyone = train("gaitssb-small-pretrain", dataset, tmp_path / "all", settings=tiny("gaitssb"), steps=1)
    settings = tiny("gaitssb", data__subjects="001-004", evaluate__every_steps=1)
    for init in (None, everyone):
        train("gaitssb-small", dataset, tmp_path / "run", settings=settings, init=init, steps=0)
        assert ("were trained on 2 subjects" in capsys.readouterr().err) == bool(init)


def test_only_the_seed_is_left_out_of_the_digest_of_the_settings(tiny, dataset, tmp_path):
    def stage(**changes):
        settings = tiny("gaitssb", data__sequence_share=0.7, **changes)
        return read_provenance(train("gaitssb-small-pretrain", dataset, tmp_path, settings=settings, steps=0)).last

    plain, reseeded, ablated = stage(), stage(loop__seed=1, loop__save_every_s=9), stage(augment__flip=0)
    assert plain.settings == reseeded.settings != ablated.settings
    assert plain.datasets[0].fingerprint == reseeded.datasets[0].fingerprint


def test_resuming_takes_the_same_init_or_none_and_refuses_any_other(tiny, dataset, tmp_path):
    def go(run, steps, init=None, **changes):
        return train(
            "gaitssb-small", dataset, tmp_path / run, settings=tiny("gaitssb", **changes), init=init, steps=steps
        )

    first, other = go("first", 1), go("other", 1, loop__seed=1)
    go("run", 1, first)
    for run, init, cause in [
        ("run", other, "other weights"),
        ("run", tmp_path / "no", "no "),
        ("other", first, "random"),
    ]:
        with pytest.raises(SettingsError, match=cause):
            go(run, 2, init, loop__seed=int(run == "other"))
    go("run", 2, first.rename(tmp_path / "moved"))
    assert [stage.step for stage in read_provenance(go("run", 3)).stages] == [1, 3]


def test_version_1_weights_say_that_their_record_is_incomplete():
    record = load_encoder(ROOT / "tests/fixtures/checkpoint-v1.pt").provenance
    assert (record.complete, record.last.version) == (False, "0.1.0")


def test_training_selects_by_length_quality_and_height(tiny, walks, tmp_path):
    infos = [replace(walk.info, quality=n / 20, height_px=200 - 5 * n) for n, walk in enumerate(walks)]
    data = write_dataset(tmp_path / "data", [replace(walk, info=info) for walk, info in zip(walks, infos)])
    limits = ("--min-frames", 13, "--min-quality", 0.2, "--min-height-px", 130)
    result = invoke("train", "gaitssb-demo", "--data", data.store, "-o", tmp_path / "run", "--steps", 0, *limits)
    assert result.exit_code == 0, result.stderr
    expected = sum(len(walk.silhouettes) >= 13 for walk in walks[4:15])
    assert read_provenance(tmp_path / "run").last.datasets[0].sequences == expected
    with pytest.raises(GaitluError, match="No sequence"):
        train("gaitssb-demo", data, tmp_path / "none", settings={"data.min_frames": 999})
