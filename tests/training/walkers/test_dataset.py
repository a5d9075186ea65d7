import numpy as np
import pytest

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.walkers import dataset as rendering
from gaitlu.training.walkers.dataset import RenderSettings, render_dataset
from support import invoke


def contents(dataset):
    return {sequence.silhouettes.tobytes() for sequence in dataset}


def test_the_command_writes_a_sound_dataset_whose_tags_show_who_turns(tmp_path):
    changing = {}
    for share in 0, 1:
        result = invoke("render", "-o", tmp_path / str(share), "--walkers", 10, "--turning", share)
        assert result.exit_code == 0
        dataset = Dataset(tmp_path / str(share))
        assert len(set(dataset.column("walker"))) == len(contents(dataset)) == 10
        assert dataset.frames.tolist() == [64] * 10
        changing[share] = (dataset.column("view_variance") > 1).sum()
    assert changing[0] <= 1 < 5 <= changing[1]
    assert invoke("verify", tmp_path / "1").exit_code == 0


def test_walkers_depend_on_the_seed_and_not_on_their_count_or_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "_FEWEST_FOR_WORKERS", 0)
    few = contents(render_dataset(tmp_path / "few", RenderSettings(walkers=3, frames=4), workers=1))
    more = contents(render_dataset(tmp_path / "more", RenderSettings(walkers=20, frames=4), workers=2))
    others = contents(render_dataset(tmp_path / "others", RenderSettings(walkers=3, frames=4, seed=1), workers=1))
    assert few < more and len(more) == 20 and not others & more


def test_flow_can_be_read(tmp_path):
    dataset = render_dataset(tmp_path, RenderSettings(walkers=1, frames=5))
    assert dataset.manifest.flow_source == "mask"
    assert np.abs(dataset.flow(0)).max() > 0.2


def test_an_interrupted_render_starts_again_and_nothing_else_is_overwritten(tmp_path):
    small = ("--walkers", 2, "--frames", 4)
    invoke("render", "-o", tmp_path, *small)
    assert "already a dataset" in invoke("render", "-o", tmp_path, *small).stderr
    (tmp_path / "manifest.json").unlink()
    assert invoke("render", "-o", tmp_path, *small).exit_code == 0
    assert len(list((tmp_path / "shards").iterdir())) == 1
    (tmp_path / "manifest.json").rename(tmp_path / "notes.txt")
    assert "notes.txt" in invoke("render", "-o", tmp_path, *small).stderr
    assert (tmp_path / "index.parquet").exists()


@pytest.mark.parametrize("option", [("--walkers", 0), ("--frames", 1), ("--turning", "nan")])
def test_absurd_options_are_refused(option, tmp_path):
    assert invoke("render", "-o", tmp_path / "new", *option).exit_code == 2
    assert not (tmp_path / "new").exists()
