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
from gaitlu.report.results import RESULTS_FOLDER, SavedResult, read_results
from gaitlu.training.evaluation.labels import summarise
from gaitlu.training.provenance import read_provenance
from gaitlu.training.trainer.logs import LOG_NAME, RECIPE_NAME

_TITLES = {"rate": "learning rate", "steps_per_s": "steps per second"}
_HOUSEKEEPING = ("gradient_norm", "rate", "steps_per_s")


class _Recipe(BaseModel):
    name: str
    about: str = ""


def is_run(folder: Path) -> bool:
    return (folder / RECIPE_NAME).is_file()


def read_recipe(run: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads((run / RECIPE_NAME).read_bytes())
        _Recipe.model_validate(settings)
    except ValueError as error:
        raise GaitluError(f"{run / RECIPE_NAME} is damaged: {error}") from None
    return settings


def run_page(run: Path) -> str:
    settings = read_recipe(run)
    series, damaged_lines = _read_log(run / LOG_NAME)
    evaluations = read_results(run / RESULTS_FOLDER)
    return render(
        "run.html",
        name=run.name,
        recipe=_Recipe.model_validate(settings),
        provenance=read_provenance(run),
        damaged_lines=summarise(map(str, damaged_lines)) if damaged_lines else None,
        figures=_figures(settings, series, evaluations),
        evaluations=evaluations,
        curves=_curves(series),
        settings=settings_by_section({key: value for key, value in settings.items() if key != "about"}),
    )


def _read_log(path: Path) -> tuple[dict[str, np.ndarray], list[int]]:
    """Each quantity's finite values, as [N, (step, value)], and the numbers of the lines that cannot be read."""
    damaged = []
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    # The text after the last line break is skipped: training may be half-way through writing it.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            values = json.loads(line)
            step = float(values.pop("step"))
            for name, value in values.items():
                points[name].append((step, float(value)))
        except (ValueError, KeyError, TypeError, AttributeError):
            damaged.append(number)
    finite = {name: np.array(pairs)[np.isfinite(pairs).all(axis=1)] for name, pairs in points.items()}
    return {name: pairs for name, pairs in finite.items() if len(pairs)}, damaged


def _figures(
    settings: dict[str, Any], series: dict[str, np.ndarray], evaluations: dict[str, SavedResult]
) -> list[tuple[str, str]]:
    done = max((int(pairs[-1, 0]) for pairs in series.values()), default=0)
    planned = settings.get("loop", {}).get("steps", done)
    figures = [(f"{done:,}", "steps" if done == planned else f"of {planned:,} steps")]
    if "loss" in series:
        figures.append((f"{series['loss'][-1, 1]:.3g}", f"loss, from {series['loss'][0, 1]:.3g}"))
    if "steps_per_s" in series:
        figures.append((f"{np.median(series['steps_per_s'][:, 1]):,.1f}", "steps per second"))
    for name, evaluation in evaluations.items():
        mark = ", with a warning" if evaluation.warnings else "" if evaluation.official else ", unofficial"
        figures += [(f"{value:.1f}%", f"{score} on {name}{mark}") for score, value in evaluation.scores.items()][:1]
    return figures


def _curves(series: dict[str, np.ndarray]) -> list[Curve]:
    names = sorted(series, key=lambda name: (name in _HOUSEKEEPING, name != "loss"))
    titles = [_TITLES.get(name, name.replace("eval/", "held-out ").replace("_", " ")) for name in names]
    return [curve(title, *series[name].T) for name, title in zip(names, titles)]
