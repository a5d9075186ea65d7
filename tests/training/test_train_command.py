import json
from pathlib import Path

import numpy as np
import pytest
import torch

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.settings import flatten
from gaitlu.training.evaluation import PROTOCOLS
from gaitlu.training.launch import train
from gaitlu.training.recipes import gait
from gaitlu.training.recipes.catalogue import RECIPES, get_recipe
from gaitlu.training.trainer.checkpoint import load_encoder, read_checkpoint
from gaitlu.training.trainer.processes import World
from support import ROOT, invoke, make_sequence, stick_walker, write_dataset

FIXTURE = ROOT / "tests/fixtures/checkpoint-v1.pt"


def options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in flatten(settings).items()]


def mean_losses(run, count):
    losses = [json.loads(line)["loss"] for line in Path(run, "log.jsonl").read_text().splitlines()]
    return np.mean(losses[:count]), np.mean(losses[-count:])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the default recipe differs on a GPU")
def test_bare_train_names_its_recipe_shrinks_its_batch_and_learns(tiny, walks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("dataset", [make_sequence(walk.silhouettes, flow=False) for walk in walks[::3]])
    result = invoke("train", *options(tiny("gaitssb", loop__steps=40, augment__spatial=False)))
    assert result.exit_code == 0, result.stderr
    assert "Using gaitssb-small-pretrain" in result.stderr
    assert "shrinks from 8 sequences to 6" in result.stderr
    assert result.stderr.index("6 walkers are too few") < result.stderr.index("step 1/")
    first, last = mean_losses(result.stdout.strip(), 5)
    assert last < 0.7 * first


@pytest.mark.parametrize("name", ["gaitssb-small", "gofn-small"])
def test_train_embed_and_eval_in_a_row(name, tiny, dataset, tmp_path):
    run, data = tmp_path / "run", ("--data", dataset.store.path)
    settings = options(tiny(name, loop__steps=30, augment__spatial=False, optimiser__rate=0.01))
    assert invoke("train", name, *data, "-o", run, "--subjects", "001-004", *settings).exit_code == 0
    first, last = mean_losses(run, 5)
    assert last < 0.8 * first
    assert sorted(load_encoder(run).trained_subjects) == ["001", "002", "003", "004"]
    assert invoke("embed", run, *data, "-o", tmp_path / "e.npz").exit_code == 0
    assert np.load(tmp_path / "e.npz")["subject"].tolist() == dataset.column("subject").tolist()
    split = ("--protocol", "custom", "--subjects", "005-006", "--gallery", "walk0", "--json")
    from_file, from_run = invoke("eval", "--embeddings", tmp_path / "e.npz", *split), invoke("eval", run, *data, *split)
    assert json.loads(from_file.stdout)["scores"] == json.loads(from_run.stdout)["scores"]


def test_held_out_scores_do_not_match_a_recording_against_itself(tiny, tmp_path):
    """Passes of one recording are alike, and each subject's other recording looks like another subject's."""
    girths = {("3", "d1"): 3, ("3", "d4"): 12, ("4", "d1"): 12, ("4", "d4"): 3, ("1", "d1"): 5, ("2", "d1"): 7}
    passes = [
        make_sequence(stick_walker(6, girth + (subject == "4")), flow=False, subject=subject, condition=condition)
        for (subject, condition), girth in [*girths.items()] * 2
    ]
    data = write_dataset(tmp_path / "data", passes)
    for changes, rank1 in [({}, 0), ({"evaluate__within_recordings": True}, 100)]:
        settings = tiny("gaitssb", data__subjects="1-2", evaluate__every_steps=1, **changes)
        run = train("gaitssb-small", data, tmp_path / str(rank1), settings=settings, steps=1)
        assert json.loads((run / "log.jsonl").read_text())["eval/rank1"] == rank1


def test_only_pretraining_on_too_few_walkers_is_warned_of(tiny, dataset, monkeypatch):
    def warned(name):
        notes = get_recipe(name).changed(tiny(name)).prepare([dataset], World()).notes
        return any("gaitlu render" in note for note in notes)

    assert (warned("gaitssb-small-pretrain"), warned("gaitssb-small")) == (True, False)
    monkeypatch.setattr(gait, "_FEWEST_USEFUL_WALKERS", len(dataset))
    assert not warned("gaitssb-small-pretrain")


def test_the_list_names_every_recipe_and_each_survives_its_own_json():
    assert [line.split()[0] for line in invoke("train", "--list").stdout.splitlines()] == list(RECIPES)
    for name, recipe in RECIPES.items():
        assert recipe.model_dump().get("data", {}).get("protocol", "") in ("", *PROTOCOLS)
        assert type(recipe)(**json.loads(invoke("train", name, "--show").stdout)) == recipe


ABLATIONS = {
    "gaitssb-pretrain": [
        "augment.spatial=false",
        "batch.pairing=same",
        "loss.negatives=false",
        "data.sequence_share=0.5",
    ],
    "gaitssb-scratch-casia-b": ["data.subject_share=0.5"],
    "gofn-casia-b": [
        *("model.input=gei", "model.input=silhouette", "model.sigma=1", "model.bins=[1]"),
        *(f"model.pooling={pooling}" for pooling in ("max", "mean", "median", "attention")),
        *("loss.triplet_weight=0", "loss.cross_entropy_weight=0"),
    ],
}


@pytest.mark.parametrize("name", ABLATIONS)
def test_each_ablation_is_one_setting_that_changes_the_loss(name, tiny, dataset, tmp_path):
    common = ("train", name, "--data", dataset.store.path, "--steps", 1, *options(tiny(name)))
    losses = set()
    for number, ablation in enumerate(["loop.seed=0", *ABLATIONS[name]]):
        result = invoke(*common, "--set", ablation, "-o", tmp_path / str(number))
        assert result.exit_code == 0, result.stderr
        losses.add(mean_losses(tmp_path / str(number), 1))
    assert len(losses) == 1 + len(ABLATIONS[name])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gaitsb-small"], "Did you mean gaitssb-small"),
        (["gofn-small", "--set", "model.poling=max"], "Unknown setting model.poling"),
        (["gofn-small", "--set", "augment.affine=0.5"], "augment.flip alone"),
        (["gaitssb-small", "--set", "model.bins=[7]"], "cannot be cut into 7"),
        (["gaitssb-small", "--set", "evaluate.every_steps=5"], "needs a test set"),
        (["gaitssb-small-finetune"], "--init"),
        (["gaitssb-small", "--set", "batch.frames=100000000000"], "less than or equal to 720"),
        (["gaitssb-small", "--set", f"loop.seed={2**64}"], "loop.seed"),
        (["deepgaitv2-casia-b", "--set", "model.depths=[1]"], "an entry for each stage"),
    ],
)
def test_wrong_usage_is_explained(arguments, message, dataset, tmp_path):
    result = invoke("train", *arguments, "--data", dataset.store.path, "-o", tmp_path / "run")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


def test_gofn_refuses_flow_of_the_other_kind(tiny, dataset, walks, tmp_path):
    grey = write_dataset(tmp_path / "grey", walks, flow_source="grey").store.path
    none = write_dataset(
        tmp_path / "none", [make_sequence(w.silhouettes, False, subject="a") for w in walks]
    ).store.path
    run = train("gofn-small", dataset, tmp_path / "run", settings=tiny("gofn"), steps=1)
    again = ("train", "gofn-small", "-o", tmp_path / "again", *options(tiny("gofn")))
    for arguments, message in [
        (("embed", run, "--data", grey, "-o", tmp_path / "e.npz"), "trained on flow from the mask image"),
        ((*again, "--data", grey, "--init", run), "do not mix"),
        ((*again, "--data", grey, "--data", dataset.store.path), "do not mix"),
        ((*again, "--data", none), "holds none"),
    ]:
        result = invoke(*arguments)
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


def test_a_checkpoint_that_does_not_fit_is_an_error(tiny, dataset, tmp_path):
    run = train("gaitssb-small", dataset, tmp_path / "run", settings=tiny("gaitssb"), steps=0)
    same_shapes = tiny("gaitssb", model__strides=[2, 1])
    with pytest.raises(GaitluError, match=r"does not fit.*model\.strides=\[2, 2\]"):
        train("gaitssb-small-finetune", dataset, tmp_path / "other", settings=same_shapes, init=run)
    checkpoint = read_checkpoint(run)
    del checkpoint.weights["encoder.head.weight"]
    checkpoint.write(tmp_path / "cut.pt")
    with pytest.raises(GaitluError, match=r"head\.weight is missing"):
        load_encoder(tmp_path / "cut.pt")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_checkpoints_are_named_and_run_no_code(tmp_path):
    torch.save({"model": Touches(tmp_path / "ran")}, tmp_path / "code")
    torch.save({"format_version": 99}, tmp_path / "newer")
    torch.save(torch.zeros(2), tmp_path / "tensor")
    (tmp_path / "cut").write_bytes(FIXTURE.read_bytes()[:999])
    (tmp_path / "empty").touch()
    content = bytearray(FIXTURE.read_bytes())
    content[content.index(read_checkpoint(FIXTURE).weights["encoder.projector.0.weight"].numpy().tobytes())] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    causes = {
        "code": "more than tensors",
        "newer": "Upgrade",
        "tensor": "neither",
        "cut": "damaged",
        "empty": "damaged",
        "flipped": "CRC",
    }
    for name, cause in (causes | {"absent": "not a training run"}).items():
        with pytest.raises(GaitluError, match=cause):
            load_encoder(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_of_format_version_1_still_opens():
    clip = torch.from_numpy(stick_walker(8)[None, ..., 10:54] / 255).float()
    embedding = load_encoder(FIXTURE)(clip)[0, :, 0]
    assert embedding.tolist() == pytest.approx([-0.42017, -0.27731, 0.44343, -0.42058], abs=1e-4)
