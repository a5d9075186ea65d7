"""`gaitlu compare`, on made-up results and on real runs."""

import csv
import json

import pytest

from gaitlu.training.evaluation.origin import EmbeddedData, Scored, Split
from gaitlu.training.evaluation.result import Result
from gaitlu.training.provenance import Provenance, Stage
from support import invoke, make_sequence, stick_walker, write_dataset


@pytest.fixture
def make_run(tmp_path):
    def make(name, nm, seed=0, recipe="small", rate=0.1, step=100, init=(), split="usual", notes=()):
        run = tmp_path / name
        run.mkdir(exist_ok=True)
        (run / "recipe.json").write_text(json.dumps({"name": recipe, "loop": {"seed": seed}, "rate": rate}))
        stage = Stage(recipe=recipe, step=step, seed=seed, settings=f"{recipe}{rate}", weights=f"{name}{step}")
        weights = Provenance(stages=(*init, stage))
        (run / "provenance.json").write_text(weights.model_dump_json())
        scored = Scored(
            checkpoint=name,
            weights=weights,
            dataset=EmbeddedData(name="b", sequences=9, fingerprint="f"),
            split=Split(subjects=split, gallery="g", probes="p", within_recordings=False, fingerprint=split),
        )
        scores = {"nm": nm, "cl_x": nm / 2}
        Result("casia-b", "B", "euclidean", {}, scores, notes=list(notes), provenance=scored).save(run / "eval")
        return run

    return make


def rows_of(*arguments):
    result = invoke("compare", *arguments, "--format", "csv")
    assert result.exit_code == 0, result.output
    return list(csv.DictReader(result.stdout.splitlines()))


def test_seeds_share_a_row_with_their_spread(make_run):
    runs = [make_run(f"a{seed}", nm, seed) for seed, nm in enumerate([80, 82, 87])] + [make_run("b", 70, rate=0.5)]
    first, second = rows_of(*runs, runs[0])
    assert (first["model"], first["runs"], float(first["nm"])) == ("small (rate=0.1)", "3", 83)
    assert float(first["nm_sd"]) == pytest.approx(((9 + 1 + 16) / 2) ** 0.5, abs=1e-4)
    assert (second["model"], second["nm_sd"]) == ("small (rate=0.5)", "")
    assert "83.0 ± 3.6" in invoke("compare", *runs).stdout
    latex = invoke("compare", *runs, "--format", "latex", "--scores", "cl_x").stdout
    assert r"Model & Runs & cl\_x \\" in latex
    assert r"small (rate=0.1) & 3 & 41.5 $\pm$ 1.8 \\" in latex


def test_other_histories_and_other_splits_are_never_averaged(make_run):
    pretrained = [(Stage(recipe="pre", settings=settings),) for settings in "xy"]
    runs = [make_run("a", 80), *(make_run(f"i{n}", 85, init=init) for n, init in enumerate(pretrained))]
    runs += [make_run("long", 90, step=900), make_run("easy", 99, seed=1, split="easy")]
    rows = rows_of(*runs)
    assert [row["runs"] for row in rows] == ["1"] * 5
    assert len({row["model"] for row in rows[:4]}) == 4
    assert invoke("compare", *runs).stdout.count("Split: ") == 2


def test_the_latest_step_counts_and_an_outdated_result_is_named(make_run):
    make_run("a", 50, step=10)
    run = make_run("a", 80, step=200)
    assert [float(row["nm"]) for row in rows_of(run)] == [80]
    (run / "eval/casia-b.2.json").unlink()
    assert "is at step 200, but its casia-b result is of other weights" in invoke("compare", run).stderr


def test_warnings_follow_a_score_and_names_stay_text(make_run):
    run = make_run("a", 99, recipe=r"=A1&\input{x}", notes=["WARNING: it saw them"])
    assert [(row["model"], row["warnings"]) for row in rows_of(run)] == [(r"'=A1&\input{x}", "WARNING: it saw them")]
    assert "(!)" in invoke("compare", run).stdout
    latex = invoke("compare", run, "--format", "latex").stdout
    assert r"=A1\&\textbackslash{}input\{x\}$^\dagger$ & 1" in latex
    assert "it saw them" in latex


def test_what_cannot_be_compared_says_why(make_run, tmp_path):
    run = make_run("a", 80)
    assert "holds no result" in invoke("compare", run, tmp_path).stderr
    assert "no result on ccpg" in invoke("compare", run, "--protocol", "ccpg").stderr
    assert "They have: nm, cl_x" in invoke("compare", run, "--scores", "bg").stderr


def test_results_beside_a_bare_checkpoint_are_found_and_a_dataset_is_named(make_run, tmp_path):
    run = make_run("exported", 80)
    (run / "recipe.json").unlink()
    assert [float(row["nm"]) for row in rows_of(run)] == [80]
    write_dataset(tmp_path / "data", [make_sequence(stick_walker(4), False)])
    assert "is a dataset" in invoke("compare", run, tmp_path / "data").stderr


def test_real_runs_beside_the_baseline(tmp_path):
    sequences = [
        make_sequence(stick_walker(4, girth=2 * person, phase=day), False, subject=str(person), condition=str(day))
        for person in range(1, 7)
        for day in range(2)
    ]
    data = ["--data", write_dataset(tmp_path / "data", sequences).store]
    test = [*data, "--protocol", "custom", "--subjects", "4-6"]
    for seed in "01":
        options = ["--subjects", "1-3", "--steps", 0, "--set", f"loop.seed={seed}"]
        assert invoke("train", "gaitssb-demo", *data, *options, "-o", tmp_path / seed).exit_code == 0
        invoke("eval", tmp_path / seed, *test)
    invoke("eval", "mean-silhouette", *test, "-o", tmp_path / "baseline")
    rows = rows_of(tmp_path / "baseline", tmp_path / "0", tmp_path / "1")
    assert [(row["model"], row["runs"]) for row in rows] == [("mean-silhouette", "1"), ("gaitssb-demo", "2")]
    assert invoke("report", tmp_path / "0", "-o", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("Training history", "gaitssb-demo at step 0 on data", "subjects 4, 5, 6"))
