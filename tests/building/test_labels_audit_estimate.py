"""Labels from the list, `--audit` and `--estimate`."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gaitlu.building.estimate import Amounts, estimate, project
from gaitlu.building.settings import choose_settings
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.training.walkers import write_walkers_video


def listed(*rows):
    Path("list.csv").write_text("\n".join(["path,subject,condition,view", *(",".join(map(str, row)) for row in rows)]))
    return "--videos-list", "list.csv"


def labels():
    return Counter(zip(*(Dataset("dataset").column(name) for name in ("subject", "condition", "view"))))


def test_a_subject_is_withheld_from_a_video_of_several_people(build, workers, videos):
    arguments = listed((videos.one, "001", "nm", "090"), (videos.pair, "002", "bg", "090"))
    result = build(*arguments)
    assert "pair.mp4: it shows several people at once" in result.stderr
    assert labels() == {("001", "nm", "090"): 1, (None, "bg", "090"): 2}
    build(*arguments, labels__several_people="all")
    assert workers.tasks == []
    assert labels() == {("001", "nm", "090"): 1, ("002", "bg", "090"): 2}
    build(videos.pair, *listed((videos.one, "007", "nm", "")))
    assert labels() == {("007", "nm", None): 1, ("002", "bg", "090"): 2}


def test_a_subject_waits_for_the_whole_video(build, workers, videos):
    def fail_last(task):
        if task.span.index == 2:
            raise VideoError("unreadable")

    workers.before = fail_last
    arguments = listed((videos.three, "001", "nm", "090"))
    build(*arguments, video__span_s=6)
    assert set(labels()) == {(None, "nm", "090")}
    workers.before = lambda task: None
    build(*arguments, video__span_s=6)
    assert set(labels()) == {("001", "nm", "090")}


def test_one_video_listed_as_two_subjects_gets_neither(build, videos):
    shutil.copy(videos.one, "copy.mp4")
    result = build(*listed((videos.one, "001", "nm", "090"), ("copy.mp4", "002", "nm", "090")))
    assert "listed with other labels" in result.stderr
    assert labels() == {(None, "nm", "090"): 1}


def test_audit_rows_match_the_true_boxes_and_the_stored_silhouettes(build, videos):
    truth = write_walkers_video(Path("fast.mp4"), walkers=2, seed=7, fps=60)  # thinned to every second frame
    build(videos.one, video__span_s=6)
    build("fast.mp4", "--audit", "audit", video__span_s=6)
    result = build(videos.empty, videos.one, "fast.mp4", "--audit", "audit", video__span_s=6)
    assert "one.mp4: no audit files" in result.stderr
    assert sorted(path.name for path in Path("audit").glob("0*")) == ["0001.npz", "0001.txt", "0003.npz", "0003.txt"]
    assert Path("audit/0001.txt").read_text() == ""

    rows, arrays, dataset = np.loadtxt("audit/0003.txt", delimiter=","), np.load("audit/0003.npz"), Dataset("dataset")
    for number, sequence_id in enumerate(arrays["ids"], 1):
        assert set(np.diff(rows[rows[:, 1] == number, 0])) == {2}
        assert np.array_equal(arrays["silhouettes"][rows[:, 1] == number], dataset[str(sequence_id)].silhouettes)
    walkers = dict(zip(dataset.column("id"), dataset.column("walker")))
    pairs = {(number, walkers[arrays["ids"][int(sequence) - 1]]) for sequence, number in rows[:, [1, 6]]}
    assert sorted(number for number, _ in pairs) == [1, 2] and len({walker for _, walker in pairs}) == 2
    true_boxes = truth[rows[:, 0].astype(int) - 1]
    errors = np.abs(true_boxes - np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])[:, None]).mean(axis=2)
    assert len(rows) > 100 and np.nanmin(errors, axis=1).mean() < 4


def test_an_estimate_is_near_the_real_build_and_writes_nothing(build, workers, tmp_path):
    folder = tmp_path / "videos"
    folder.mkdir()
    for seed in range(3):
        write_walkers_video(folder / f"{seed}.mp4", walkers=3, seed=seed)
    settings = {"estimate.videos": 2, "estimate.sample_s": 11}
    projection = estimate(folder, None, choose_settings("static-camera", changes=settings), device="cpu", quiet=True)
    assert [round(task.span.end_s - task.span.start_s) for task in workers.tasks] == [11, 11]
    assert "Projected for 3 videos, from a sample of 1" in build(folder, "--estimate", estimate__videos=1).stdout
    assert list(tmp_path.iterdir()) == [folder]
    build(folder)
    assert projection.total.silhouettes == pytest.approx(Dataset("dataset").frames.sum(), rel=0.35)
    stored = sum(path.stat().st_size for path in Path("dataset/shards").iterdir())
    assert projection.total.dataset_bytes == pytest.approx(stored, rel=0.35)
    assert projection.seconds > 0


def test_the_stated_error_is_the_spread_over_samples():
    rng = np.random.default_rng(0)
    population = rng.gamma(4, size=40)
    runs = [project([Amounts(*[x] * 7) for x in rng.choice(population, 10, False)], 10, 40) for _ in range(1000)]
    totals, errors = np.array([(total.sequences, error.sequences) for total, error in runs]).T
    assert totals.mean() == pytest.approx(population.sum(), rel=0.02)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(totals.std(), rel=0.1)
