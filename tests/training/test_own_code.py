import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import gaitlu
from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.training.trainer.checkpoint import read_checkpoint
from support import ROOT, invoke, make_sequence, stick_walker, write_dataset

QUICK = {"batch": {"sequences": 8, "sequences_per_subject": 2, "frames": 4}, "loop": {"steps": 3, "compile": False}}


def test_the_manuals_example_runs_as_written(walks, tmp_path, monkeypatch):
    page = (ROOT / "docs/own-model.md").read_text()
    source, commands, script = re.findall(r"```\w+\n(.*?)```", page, re.S)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    dataset = write_dataset("dataset", walks)
    Path("my_gait.py").write_text(source)
    for line in commands.replace("\\\n", "").splitlines():
        result = invoke(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)
        assert "too high" not in result.output
    assert json.loads(next(Path("mine/eval").glob("*.json")).read_text())["scores"]["rank1"] > 50
    names = {}
    exec(script, names)
    del sys.modules["my_gait"]
    assert names["encoder"].embedding_shape == (48, 16)

    alone = names["Net"]().eval()
    alone.load_state_dict(gaitlu.load_encoder("mine", "my_gait.py:Net").module.state_dict())
    saved = np.load("embeddings.npz")
    clip = torch.from_numpy(dataset[saved["id"][0]].silhouettes[None, ..., 10:54] / 255).float()
    np.testing.assert_allclose(saved["embeddings"][0], alone(clip)[0].detach(), atol=1e-3)


class Temporal(nn.Module):
    """Needs five frames, has a layer that it never uses, and calls `view`, which a changed memory format breaks."""

    def __init__(self, width=4):
        super().__init__()
        self.first, self.norm = nn.Conv3d(1, 2, (5, 8, 8), (1, 8, 8)), nn.BatchNorm3d(2)
        self.second, self.unused = nn.Conv2d(2, width, 3), nn.Linear(1, 1)

    def forward(self, clips):
        return self.second(self.norm(self.first(clips[:, None])).amax(2)).view(len(clips), -1)


class Proxies(nn.Module):
    def __init__(self, channels, parts, subjects, scale=1):
        super().__init__()
        self.scale, self.classifier = scale, nn.Linear(channels * parts, subjects)

    def forward(self, embeddings, labels):
        logits = self.scale * self.classifier(embeddings.flatten(1))
        return {
            "loss": nn.functional.cross_entropy(logits, labels),
            "right": (logits.argmax(1) == labels).float().mean(),
        }


def test_a_temporal_model_and_a_loss_with_weights_train_resume_and_embed_any_length(dataset, walks, tmp_path):
    def go(run, steps=None, **changes):
        settings = QUICK | {"model.options.width": 3, "loss.options.scale": 2} | changes
        code = {"model": Temporal, "loss": Proxies, "device": "cpu"}
        return gaitlu.train("gaitssb-small", dataset, tmp_path / run, settings=settings, steps=steps, **code)

    start = read_checkpoint(go("resumed", 1)).weights["own_loss.function.classifier.weight"]
    with pytest.raises(SettingsError, match=r"model\.options\.width was 3, now 5"):
        go("resumed", **{"model.options.width": 5})
    whole, resumed = (read_checkpoint(go(run)).weights for run in ("whole", "resumed"))
    torch.testing.assert_close(whole, resumed, rtol=0, atol=0)
    assert start.shape == (6, 3 * 6 * 3)
    assert not torch.equal(start, whole["own_loss.function.classifier.weight"])
    assert "right" in (tmp_path / "whole/log.jsonl").read_text()
    data = write_dataset(tmp_path / "data", [*walks[:2], make_sequence(stick_walker(1))])
    assert np.isfinite(gaitlu.embed(gaitlu.load_encoder(tmp_path / "whole", Temporal), data).embeddings).all()


def test_an_own_loss_without_labels_embeds_without_the_predictor_that_it_left_untrained(tiny, dataset, tmp_path):
    settings = tiny("gaitssb", loop__steps=1)
    run = gaitlu.train("gaitssb-small-pretrain", dataset, tmp_path, loss="torch.nn:MSELoss", settings=settings)
    assert gaitlu.load_encoder(run).settings.zero_shot == "projector"


def test_gaitbase_named_as_an_own_model_gives_the_run_of_its_recipe(tiny, dataset, tmp_path):
    settings = tiny("gaitbase", batch__ordered=False, loop__steps=1)
    as_own = settings | {"model": {"options": settings["model"]}}
    built_in = gaitlu.train("gaitbase-casia-b", dataset, tmp_path / "a", settings=settings, device="cpu")
    named = "gaitlu.training.models:GaitBase"
    own = gaitlu.train("gaitbase-casia-b", dataset, tmp_path / "b", model=named, settings=as_own, device="cpu")
    assert read_checkpoint(own).weights.keys() == read_checkpoint(built_in).weights.keys()
    losses = [json.loads((run / "log.jsonl").read_text())["loss"] for run in (own, built_in)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_checkpoint_never_chooses_the_code_that_runs(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("trap.py").write_text("open('ran', 'w').close()")
    checkpoint = read_checkpoint(gaitlu.train("gaitssb-small", dataset, "run", model=Temporal, steps=0))
    for source in ("trap.py:Net", "trap:Net"):
        checkpoint.recipe["model"]["source"] = checkpoint.recipe["loss"]["source"] = source
        checkpoint.write(Path("run/checkpoint.pt"))
        result = invoke("embed", "run", "--data", dataset.store, "-o", "e.npz")
        assert (result.exit_code, "--model FILE.py:NAME" in result.stderr) == (2, True)
        gaitlu.load_encoder("run", Temporal)
        gaitlu.train("gaitssb-small", dataset, "next", model=Temporal, init="run", steps=0)
        with pytest.raises(GaitluError, match="does not fit"):
            gaitlu.train("gaitssb-small", dataset, "other", init="run", steps=0)
    assert not Path("ran").exists()


FAULTY = """
from torch import nn
from beside import WIDTH
class Net(nn.Linear):
    def __init__(self): super().__init__(44, WIDTH)
    def forward(self, clips): return super().forward(clips.mean((1, 2)))
class PerFrame(Net):
    def forward(self, clips): return nn.Linear.forward(self, clips.mean(2))
class Pair(Net):
    def forward(self, clips): return clips, clips
net = Net()
def each(embeddings, labels): return embeddings.sum(1)
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model absent.py:Net", "no file absent.py"),
        ("--model code/nets.py", "FILE.py:NAME"),
        ("--model no_such_package:Net", "Cannot import"),
        ("--model code/nets.py:Nett", "defines no Nett. It has: Net, PerFrame"),
        ("--model code/nets.py:net", "not an instance"),
        ("--model code/nets.py:PerFrame", "changes with the number of frames"),
        ("--model code/nets.py:Pair", "it returned tuple"),
        ("--model code/nets.py:Net --set model.options.depth=2", "unexpected keyword argument 'depth'"),
        ("--model code/nets.py:Net --loss code/nets.py:each", "must return a tensor of one value"),
        ("--set loss.options.margin=1", "which --loss names"),
    ],
)
def test_wrong_code_is_explained(arguments, message, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("code").mkdir()
    Path("code/nets.py").write_text(FAULTY)
    Path("code/beside.py").write_text("WIDTH = 3")
    result = invoke("train", "gaitssb-demo", "--data", dataset.store, "--steps", 1, *arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
