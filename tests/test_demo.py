import json

import pytest

from gaitlu.demo import run_demo, write_inputs
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.view import DUMB_VARIANCE
from support import invoke


def test_the_demo_goes_from_videos_to_scores_and_pages(tmp_path, capfd):
    pages = run_demo(tmp_path / "demo", steps=2, people=4)
    printed = [line.split()[2] for line in capfd.readouterr().out.splitlines() if line.startswith("$ gaitlu")]
    assert printed == ["build", "train", "eval", "eval", "report", "report"]

    dataset = Dataset(tmp_path / "demo/dataset")
    subjects = dict(zip(dataset.column("walker"), dataset.column("subject")))
    assert sorted(subjects.values()) == sorted(["01", "02", "03", "04"] * 6)  # three passes on each of two days
    assert 6 <= (dataset.column("view_variance") > DUMB_VARIANCE).sum() <= 12  # eight passes go round a bend
    scores = json.loads((tmp_path / "demo/run/eval/custom.json").read_text())["scores"]
    dataset_page, run_page = (page.read_text(encoding="utf-8") for page in pages)
    assert f"{scores['rank1']:.1f}%" in run_page
    assert "-day1" not in dataset_page + run_page  # a video's name


def test_a_second_run_keeps_what_is_there_and_renders_what_is_missing(tmp_path):
    write_inputs(tmp_path, people=1)
    lost = (tmp_path / "videos/01-day2.mp4").read_bytes()
    (tmp_path / "videos/01-day2.mp4").unlink()
    edited = [tmp_path / name for name in ("videos/01-day1.mp4", "videos.csv", "partition.json")]
    for path in edited:
        path.write_text("mine")
    write_inputs(tmp_path, people=1)
    assert [path.read_text() for path in edited] == ["mine"] * 3
    assert (tmp_path / "videos/01-day2.mp4").read_bytes() == lost


@pytest.mark.parametrize("target", [".", "videos.csv"])
def test_the_demo_leaves_a_users_folder_alone(tmp_path, target):
    (tmp_path / "videos.csv").write_text("mine")
    assert invoke("demo", "-o", tmp_path / target).exit_code == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("videos.csv", "mine")]
