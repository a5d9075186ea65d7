"""The page about a training run. It reads the run's text files, and so needs no torch."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from gaitlu.pipeline.errors import GaitluError
from gaitlu.report.charts import Curve, curve
from gaitlu.report.page import render, settings_by_section
from gaitlu.training.evaluation.result import RESULT_VERSION
from gaitlu.training.trainer.logs import LOG_NAME, RECIPE_NAME

_TITLES = {"rate": "learning rate", "steps_per_s": "steps per second"}
_HOUSEKEEPING = ("gradient_norm", "rate", "steps_per_s")


class _Recipe(BaseModel):
    name: str
    about: str = ""


class _Evaluation(BaseModel):
    """What the page shows of `Result.as_json`."""

    format_version: int
    protocol: str
    title: str
    distance: str
    scores: dict[str, float]
    same_view: dict[str, float]
    official: bool
    status: str
    counts: dict[str, dict[str, int | None]]
    notes: list[str]
    views: list[str]
    view_pairs: dict[str, list[list[float | None]]]


def is_run(folder: Path) -> bool:
    return (folder / RECIPE_NAME).is_file()


def run_page(run: Path) -> str:
    try:
        settings = json.loads((run / RECIPE_NAME).read_bytes())
        recipe = _Recipe.model_validate(settings)
    except ValueError as error:
        raise GaitluError(f"{run / RECIPE_NAME} is damaged: {error}") from None
    series = _read_log(run / LOG_NAME)
    evaluations = {path.stem: _read_evaluation(path) for path in sorted((run / "eval").glob("*.json"))}
    return render(
        "run.html",
        name=run.name,
        recipe=recipe,
        figures=_figures(settings, series, evaluations),
        evaluations=evaluations,
        curves=_curves(series),
        settings=settings_by_section({key: value for key, value in settings.items() if key != "about"}),
    )


def _read_log(path: Path) -> dict[str, np.ndarray]:
    """Each quantity's finite values, as [N, (step, value)]."""
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    # The text after the last line break is skipped: training may be half-way through writing it.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            values = json.loads(line)
            step = float(values.pop("step"))
            for name, value in values.items():
                points[name].append((step, float(value)))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise GaitluError(f"Line {number} of {path} is damaged") from None
    finite = {name: np.array(pairs)[np.isfinite(pairs).all(axis=1)] for name, pairs in points.items()}
    return {name: pairs for name, pairs in finite.items() if len(pairs)}


def _read_evaluation(path: Path) -> _Evaluation:
    try:
        evaluation = _Evaluation.model_validate_json(path.read_bytes())
    except ValueError:
        raise GaitluError(f"{path} is not a result of `gaitlu eval`. Move it out of that folder.") from None
    if evaluation.format_version > RESULT_VERSION:
        raise GaitluError(f"{path} has format version {evaluation.format_version}. Upgrade gaitlu.")
    return evaluation


def _figures(
    settings: dict[str, Any], series: dict[str, np.ndarray], evaluations: dict[str, _Evaluation]
) -> list[tuple[str, str]]:
    done = max((int(pairs[-1, 0]) for pairs in series.values()), default=0)
    planned = settings.get("loop", {}).get("steps", done)
    figures = [(f"{done:,}", "steps" if done == planned else f"of {planned:,} steps")]
    if "loss" in series:
        figures.append((f"{series['loss'][-1, 1]:.3g}", f"loss, from {series['loss'][0, 1]:.3g}"))
    if "steps_per_s" in series:
        figures.append((f"{np.median(series['steps_per_s'][:, 1]):,.1f}", "steps per second"))
    for name, evaluation in evaluations.items():
        mark = "" if evaluation.official else ", unofficial"
        figures += [(f"{value:.1f}%", f"{score} on {name}{mark}") for score, value in evaluation.scores.items()][:1]
    return figures


def _curves(series: dict[str, np.ndarray]) -> list[Curve]:
    names = sorted(series, key=lambda name: (name in _HOUSEKEEPING, name != "loss"))
    titles = [_TITLES.get(name, name.replace("eval/", "held-out ").replace("_", " ")) for name in names]
    return [curve(title, *series[name].T) for name, title in zip(names, titles)]
