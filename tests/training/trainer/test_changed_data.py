import pytest

from gaitlu.pipeline.errors import GaitluError
from gaitlu.training.launch import train
from gaitlu.training.provenance import read_provenance
from gaitlu.training.trainer.checkpoint import read_checkpoint
from gaitlu.training.trainer.step import Stepper
from support import invoke, write_dataset


def after_step(number, action, monkeypatch):
    step = Stepper.step

    def step_and_act(self, finished, *arguments):
        values = step(self, finished, *arguments)
        if finished + 1 == number:
            action()
        return values

    monkeypatch.setattr(Stepper, "step", step_and_act)


@pytest.mark.parametrize("workers", [0, 1])
def test_forget_makes_a_run_save_and_say_why_and_it_can_go_on(workers, tiny, walks, tmp_path, monkeypatch):
    data, run = write_dataset(tmp_path / "data", walks), tmp_path / "run"
    ids = [f"--sequence={name}" for name in data.where(subject="002").column("id")]
    after_step(2, lambda: invoke("forget", data.store, *ids), monkeypatch)
    settings = tiny("gaitssb", loop__steps=9, loop__loader_workers=workers)
    with pytest.raises(GaitluError, match=r"Stopped at step \d of 9, and saved.*gaitlu forget.*allow_changed_data"):
        train("gaitssb-small", data, run, settings=settings)
    assert 2 <= read_checkpoint(run).step <= 2 + 3 * workers
    train("gaitssb-small", data.store.path, run, settings=settings | {"loop.allow_changed_data": True})
    assert read_checkpoint(run).facts["subjects"] == ["001", "", "003", "004", "005", "006"]
    assert read_provenance(run).seen(["002"])


def test_a_lost_shard_also_saves_the_run_and_is_not_blamed_on_forget(tiny, walks, tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", walks)
    after_step(3, next(data.store.path.glob("shards/*")).unlink, monkeypatch)
    with pytest.raises(GaitluError, match=r"Stopped at step 3 of 6, and saved\. Cannot read shard"):
        train("gaitssb-small", data, tmp_path / "run", settings=tiny("gaitssb"))
    assert read_checkpoint(tmp_path / "run").step == 3
