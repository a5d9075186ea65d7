import json
import os
import signal
import subprocess
import sys

import filelock
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.training.launch import train
from gaitlu.training.recipes.catalogue import get_recipe
from gaitlu.training.task import Job, LoopSettings, Recipe, Task
from gaitlu.training.trainer.checkpoint import read_checkpoint
from gaitlu.training.trainer.loop import run_training
from gaitlu.training.trainer.optimiser import OptimiserSettings, rate_factor
from gaitlu.training.trainer.processes import World
from gaitlu.training.trainer.step import Stepper
from gaitlu.training.trainer.tuning import tune_process


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def losses(run):
    return [(line["step"], line["loss"]) for line in read_log(run)]


def assert_same_run(first, second):
    torch.testing.assert_close(read_checkpoint(first).weights, read_checkpoint(second).weights, rtol=0, atol=0)
    assert losses(first) == losses(second)


class Line(Task):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.1), nn.Linear(2, 1))

    def forward(self, batch):
        return {"loss": (self.layers(batch["x"]).float() - batch["x"][:, :1]).square().mean()}


class LineRecipe(Recipe):
    """A task that is no gait model, with faults on demand."""

    name: str = "line"
    loop: LoopSettings = LoopSettings(steps=10, precision="fp32", log_every_steps=1, max_bad_steps=3)

    def troubled(self, trouble):
        class Troubled(LineRecipe):
            def prepare(self, datasets, world):
                def batch(step):
                    x = torch.randn(8, 2, generator=torch.Generator().manual_seed(step))
                    return {"x": x * (trouble(step) or 1)}

                return Job(Line(), batch)

        return Troubled(**self.model_dump())


def train_line(run, trouble=lambda step: None, **loop):
    recipe = LineRecipe().changed({"loop": loop}).troubled(trouble)
    return run_training(recipe, [], run)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gaitssb-pretrain", {}),
        ("gaitssb-small", {"loop__precision": "fp16"}),
        ("gofn-small", {"loop__precision": "bf16"}),
        ("gofn-small-pretrain", {}),
        ("deepgaitv2-pretrain", {}),
        ("gaitbase-casia-b", {}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(name, changes, tiny, dataset, tmp_path):
    settings = tiny(name, **changes)
    train(name, dataset, tmp_path / "whole", settings=settings, device="cpu")
    train(name, dataset, tmp_path / "broken", settings=settings, steps=2, device="cpu")
    with (tmp_path / "broken/log.jsonl").open("a") as log:  # as a kill, or a failing disk, leaves it
        log.write('\0\0\n[1]\n{"step": "x"}\n{"step": 3, "loss": 1}\n{"step": 4, "lo')
    train(name, dataset, tmp_path / "broken", settings=settings, device="cpu")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert len(losses(tmp_path / "whole")) == 6


def test_loader_workers_and_evaluation_do_not_change_the_result(tiny, dataset, tmp_path):
    (tmp_path / "split.json").write_text('{"TRAIN_SET": ["001-004"], "GALLERY": ["walk0"]}')
    settings = tiny("gaitssb-small", data__partition=str(tmp_path / "split.json"))
    train("gaitssb-small", dataset, tmp_path / "plain", settings=settings, device="cpu")
    extras = {"loop.loader_workers": 2, "evaluate.every_steps": 4}
    train("gaitssb-small", dataset, tmp_path / "busy", settings=settings | extras, device="cpu")
    assert_same_run(tmp_path / "plain", tmp_path / "busy")
    assert [line["step"] for line in read_log(tmp_path / "busy") if "eval/rank1" in line] == [4, 6]
    events = EventAccumulator(str(tmp_path / "busy/tensorboard")).Reload()
    assert [(event.step, pytest.approx(event.value)) for event in events.Scalars("loss")] == losses(tmp_path / "busy")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(number, tmp_path):
    with pytest.raises(GaitluError, match="Stopped at step 4 of 10"):
        train_line(tmp_path / "broken", lambda step: os.kill(os.getpid(), number) if step == 4 else None)
    assert read_checkpoint(tmp_path / "broken").step == 4
    train_line(tmp_path / "broken")
    train_line(tmp_path / "whole")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_lone_bad_step_leaves_no_trace(tmp_path):
    train_line(tmp_path, lambda step: torch.nan if step in (2, 5, 6) else None)
    assert [step for step, _ in losses(tmp_path)] == [1, 2, 4, 5, 8, 9, 10]
    assert read_checkpoint(tmp_path).weights["layers.0.num_batches_tracked"] == 7


def test_repeated_nan_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(GaitluError, match=r"not finite for 3 steps in a row.*step 4"):
        train_line(tmp_path, lambda step: torch.nan if step >= 4 else None, save_every_s=0)
    checkpoint = read_checkpoint(tmp_path)
    assert checkpoint.step == 4
    assert all(values.isfinite().all() for values in checkpoint.weights.values())


def test_a_failed_save_leaves_the_checkpoint_before_it(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        train_line(
            tmp_path, lambda step: monkeypatch.setattr(os, "fsync", full_disk) if step == 3 else None, save_every_s=0
        )
    assert read_checkpoint(tmp_path).step == 3


def test_numbered_checkpoints_are_kept_on_request(tmp_path):
    train_line(tmp_path, keep_every_steps=4)
    assert [read_checkpoint(path).step for path in sorted(tmp_path.glob("*.pt"))] == [10, 4, 8]


def test_one_folder_takes_one_run_at_a_time(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(GaitluError, match="Another process"):
        train_line(tmp_path)


def test_resuming_with_other_settings_or_data_is_refused(tiny, dataset, tmp_path):
    settings, fewer = tiny("gaitssb-small"), dataset.take(range(17))
    train("gaitssb-small", dataset, tmp_path, settings=settings, steps=1)
    with pytest.raises(SettingsError, match=r"loss\.margin was 0\.3, now 0\.5"):
        train("gaitssb-small", dataset, tmp_path, settings=settings | {"loss.margin": 0.5})
    with pytest.raises(GaitluError, match="other data"):
        train("gaitssb-small", fewer, tmp_path, settings=settings)
    assert read_checkpoint(tmp_path).step == 1
    train("gaitssb-small", fewer, tmp_path, settings=settings | {"loop.allow_changed_data": True}, steps=8)
    assert read_checkpoint(tmp_path).step == 8


def test_commands_shorten_openmps_spin_before_torch_loads_unless_the_user_chose(monkeypatch):
    script = "import sys, gaitlu.cli.training.train, gaitlu.training.trainer.tuning; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
    for chosen, spins in [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "ACTIVE"}, None)]:
        monkeypatch.setattr(os, "environ", chosen)
        tune_process()
        assert os.environ.get("GOMP_SPINCOUNT") == spins


def test_rates_drop_at_the_papers_steps():
    paper = get_recipe("gaitssb-pretrain").optimiser
    factors = [rate_factor(paper, step, 150_000) for step in (0, 79_999, 80_000, 119_999, 120_000)]
    assert factors == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    cosine = OptimiserSettings(warmup_steps=10)
    assert [rate_factor(cosine, step, 1000) for step in (0, 500, 1000)] == pytest.approx([0.1, 0.5, 0])


def test_fine_tuning_freezes_what_it_should_and_drops_its_own_three_rates(tiny, dataset, tmp_path):
    before = read_checkpoint(train("opengait-pretrain", dataset, tmp_path / "pre", settings=tiny("gaitssb"))).weights
    name, settings = "opengait-finetune-casia-b", tiny("gaitssb", optimiser__min_rate=0, optimiser__drops=[0.5])
    tuned = read_checkpoint(train(name, dataset, tmp_path / "tuned", settings=settings, init=tmp_path / "pre"))
    moved = {key for key in before if key in tuned.weights and not torch.equal(before[key], tuned.weights[key])}
    learning = ("encoder.backbone.2.", "encoder.projector.")
    assert moved == {key for key in before if key.startswith(learning) and key.endswith(("weight", "bias"))}
    assert not any("predictor" in key for key in tuned.weights)
    assert [group["lr"] for group in tuned.progress["optimiser"]["param_groups"]] == pytest.approx([1e-4, 1e-3, 1e-2])


def test_the_backbone_trains_channels_last_in_bf16_and_the_loss_in_fp32(tiny, dataset):
    recipe = get_recipe("gaitssb-pretrain").changed(tiny("gaitssb", loop__precision="bf16"))
    job = recipe.prepare([dataset], World())
    maps, predictions = [], []
    for block in job.task.encoder.backbone:
        block.register_forward_hook(lambda module, inputs, output: maps.append(output))
    job.task.encoder.predictor.register_forward_hook(lambda module, inputs, output: predictions.append(output))
    assert Stepper(job.task, recipe, World()).step(0, job.batches(0))
    assert {(m.dtype, m.is_contiguous(memory_format=torch.channels_last)) for m in maps} == {(torch.bfloat16, True)}
    assert [prediction.dtype for prediction in predictions] == [torch.float32] * 2
