"""`gaitlu compare`: saved results side by side. Runs that differ only in their seed share a row."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.manifest import MANIFEST_NAME
from gaitlu.pipeline.settings import flatten, without_folders
from gaitlu.report.results import RESULTS_FOLDER, SavedResult, read_result, read_results
from gaitlu.report.run import is_run, read_recipe
from gaitlu.training.evaluation.labels import summarise
from gaitlu.training.provenance import read_provenance

_MOST_NAMED_SETTINGS = 3


@dataclass(frozen=True)
class Score:
    mean: float
    deviation: float | None  # the sample standard deviation over the runs; one run has none


@dataclass(frozen=True)
class Row:
    model: str
    runs: list[str]
    scores: dict[str, Score]
    warnings: list[str]


@dataclass(frozen=True)
class Table:
    """The models that took one test: the same protocol, sequences, split and distance."""

    protocol: str
    distance: str
    dataset: str
    split: str
    status: str
    columns: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Comparison:
    tables: list[Table]
    notes: list[str]


@dataclass(frozen=True)
class _Entry:
    name: str  # as the user gave it
    result: SavedResult
    settings: dict[str, Any]  # the run's, flat. Empty for a result that lies outside a run.


def compare(locations: Sequence[Path], protocol: str | None = None, scores: Sequence[str] = ()) -> Comparison:
    """Each location is a run, a folder of results or one result. Of a run, the latest step in each test counts."""
    notes: list[str] = []
    tests: dict[Hashable, list[_Entry]] = defaultdict(list)
    for location in {location.resolve(): location for location in locations}.values():
        for entry in _entries(location, protocol, notes):
            tests[_test(entry)].append(entry)
    known = list(dict.fromkeys(name for test in tests.values() for entry in test for name in entry.result.scores))
    if unknown := [name for name in scores if name not in known]:
        raise GaitluError(f"No result has a score named {unknown[0]}. They have: {', '.join(known)}")
    if max(Counter(test[0].result.protocol for test in tests.values()).values()) > 1:
        notes.append(
            "Results on other sequences, splits or distances cannot be compared, so they have tables of their own."
        )
    tables = [_table(entries, scores, notes) for entries in tests.values()]
    return Comparison([table for table in tables if table.columns], notes)


def _entries(location: Path, protocol: str | None, notes: list[str]) -> list[_Entry]:
    run = is_run(location)
    if (location / MANIFEST_NAME).is_file():
        raise GaitluError(f"{location} is a dataset. Give runs that have been scored, or folders from `eval -o`.")
    if location.is_dir():
        saved = location / RESULTS_FOLDER  # also beside a checkpoint that is no run, such as an exported one
        results = list(read_results(saved if run or saved.is_dir() else location).values())
    else:
        results = [read_result(location)]
    results = [result for result in results if protocol in (None, result.protocol)]
    if not results:
        raise GaitluError(
            f"{location} holds no result{f' on {protocol}' if protocol else ''}. Run `gaitlu eval` first."
        )
    settings = flatten(read_recipe(location)) if run else {}
    entries = [_Entry(str(location), result, settings) for result in results]
    if not run:
        return entries
    latest = {_test(entry): entry for entry in sorted(entries, key=lambda entry: entry.result.provenance.step or 0)}
    now = read_provenance(location)
    for entry in latest.values():
        scored = entry.result.provenance.weights
        if now and scored and scored.last.weights != now.last.weights:
            notes.append(
                f"{location} is at step {now.last.step:,}, but its {entry.result.protocol} result is of other weights, "
                f"at step {scored.last.step:,}."
            )
    return list(latest.values())


def _test(entry: _Entry) -> Hashable:
    result, scored = entry.result, entry.result.provenance
    sequences = scored.dataset.fingerprint if scored.dataset else None
    # Without a recorded split, the counts are all that tells two tests apart.
    split = scored.split.fingerprint if scored.split else json.dumps(result.counts)
    return result.protocol, result.distance, sequences, split


def _model(entry: _Entry) -> Hashable:
    """Equal for runs whose whole training history differs in nothing but seeds."""
    scored = entry.result.provenance
    if scored.weights is None:
        return scored.checkpoint or (entry.name, json.dumps(entry.result.scores))
    return tuple(
        (stage.settings or stage.weights, stage.step, stage.split, tuple(data.fingerprint for data in stage.datasets))
        for stage in scored.weights.stages
    )


def _table(entries: list[_Entry], wanted: Sequence[str], notes: list[str]) -> Table:
    models: dict[Hashable, dict[Hashable, _Entry]] = defaultdict(dict)
    for entry in entries:
        weights = entry.result.provenance.weights
        # The same weights twice would shrink the spread.
        first = models[_model(entry)].setdefault(weights and weights.last.weights, entry)
        if first.name != entry.name:
            notes.append(f"{entry.name} is the same model as {first.name}, and is counted once.")
    groups = [list(runs.values()) for runs in models.values()]
    found = dict.fromkeys(name for entry in entries for name in entry.result.scores)
    columns = [name for name in wanted or found if name in found]
    rows = [
        Row(
            name,
            [entry.name for entry in group],
            {column: _score(group, column) for column in columns if column in group[0].result.scores},
            list(dict.fromkeys(warning for entry in group for warning in entry.result.warnings)),
        )
        for name, group in zip(_row_names([group[0] for group in groups]), groups)
    ]
    result, scored = entries[0].result, entries[0].result.provenance
    dataset, split = scored.describe().get("Dataset", "not recorded"), scored.describe().get("Split", "not recorded")
    return Table(result.protocol, result.distance, dataset, split, result.status, columns, rows)


def _score(group: list[_Entry], column: str) -> Score:
    values = [entry.result.scores[column] for entry in group]
    return Score(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def _row_names(entries: list[_Entry]) -> list[str]:
    """The recipe, then what tells the row from others of that recipe, and failing that the run's own name."""
    recipes, facts = [_recipe(entry) for entry in entries], [_facts(entry) for entry in entries]
    names = []
    for recipe, own in zip(recipes, facts):
        rivals = [other for other_recipe, other in zip(recipes, facts) if other_recipe == recipe]
        telling = [text for key, text in own.items() if text and any(other.get(key, text) != text for other in rivals)]
        names.append(f"{recipe} ({', '.join(telling)})" if 0 < len(telling) <= _MOST_NAMED_SETTINGS else recipe)
    return [f"{name} [{entry.name}]" if names.count(name) > 1 else name for name, entry in zip(names, entries)]


def _recipe(entry: _Entry) -> str:
    scored = entry.result.provenance
    if scored.weights:
        return " from ".join(stage.recipe for stage in reversed(scored.weights.stages))
    return scored.checkpoint or str(entry.settings.get("name", entry.name))


def _facts(entry: _Entry) -> dict[str, str]:
    ignored = ("name", "about", "loop.seed", "loop.steps")
    facts = {key: f"{key}={without_folders(value)}" for key, value in entry.settings.items() if key not in ignored}
    weights = entry.result.provenance.weights
    for depth, stage in enumerate(reversed(weights.stages) if weights else ()):
        earlier = "init " * depth
        facts[f"step {depth}"] = f"{earlier}{stage.step:,} steps"
        facts[f"data {depth}"] = f"{earlier}on {summarise(data.name for data in stage.datasets)}"
    return facts
