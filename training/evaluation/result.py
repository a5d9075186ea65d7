"""Scores, with what a reader needs to judge them, as a table, JSON and a heat map."""

import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gaitlu.pipeline.format.store import atomic_file
from gaitlu.training.evaluation.heatmap import draw_heat_map
from gaitlu.training.evaluation.origin import Scored

RESULT_VERSION = 1
WARNING = "WARNING:"  # begins each note that says the scores are too high


@dataclass(frozen=True)
class Count:
    found: int
    expected: int | None = None
    least: int | None = None  # fewer than expected, where the release itself has gaps

    @property
    def short(self) -> bool:
        return self.found < (self.least or self.expected or 0)

    @property
    def over(self) -> bool:
        return self.expected is not None and self.found > self.expected


@dataclass
class Result:
    """Scores are in percent. Under a cross-view protocol they leave out pairs of the same view."""

    protocol: str
    title: str
    distance: str
    counts: dict[str, Count]
    scores: dict[str, float] = field(default_factory=dict)
    same_view: dict[str, float] = field(default_factory=dict)
    views: list[str] = field(default_factory=list)
    view_pairs: dict[str, np.ndarray] = field(default_factory=dict)  # rank-1 [probe view, gallery view], NaN if empty
    unofficial: str | None = None
    notes: list[str] = field(default_factory=list)
    provenance: Scored = field(default_factory=Scored)

    @property
    def partial(self) -> bool:
        return any(count.short for count in self.counts.values())

    @property
    def official(self) -> bool:
        """Whether this is a published protocol on the whole of its data."""
        return not self._objections()

    @property
    def status(self) -> str:
        if self.official:
            return "Official protocol, complete data."
        return f"{'PARTIAL and unofficial' if self.partial else 'Unofficial'}: {'; '.join(self._objections())}."

    def as_json(self) -> dict[str, Any]:
        return {
            "format_version": RESULT_VERSION,
            "protocol": self.protocol,
            "title": self.title,
            "distance": self.distance,
            "scores": _rounded(self.scores),
            "same_view": _rounded(self.same_view),
            "partial": self.partial,
            "official": self.official,
            "status": self.status,
            "counts": {name: {"expected": count.expected, "found": count.found} for name, count in self.counts.items()},
            "notes": self.notes,
            "provenance": self.provenance.as_json(),
            "views": self.views,
            "view_pairs": {
                name: [[None if np.isnan(cell) else round(cell, 4) for cell in row] for row in cells.tolist()]
                for name, cells in self.view_pairs.items()
            },
        }

    def as_table(self) -> str:
        counts = [["", "found", "expected"]]
        counts += [[name, f"{c.found:,}", f"{c.expected:,}" if c.expected else ""] for name, c in self.counts.items()]
        heading = f"{self.protocol}: {self.title}; {self.distance} distance"
        origin = (f"{name}: {text}" for name, text in self.provenance.describe().items())
        blocks = ["\n".join([heading, *origin]), aligned(counts)]
        if self.view_pairs:
            scores = [["rank-1 %", "cross-view", "same view"]]
            scores += [[n, _cell(self.scores.get(n)), _cell(self.same_view.get(n))] for n in self.view_pairs]
            blocks += [aligned(scores), aligned(self._by_probe_view())]
        if others := [[name, _cell(score)] for name, score in self.scores.items() if name not in self.view_pairs]:
            blocks.append(aligned([["", "%" if self.view_pairs or "rank1" in self.scores else "rank-1 %"], *others]))
        return "\n\n".join([*blocks, "\n".join([self.status, *self.notes])])

    def save(self, folder: str | os.PathLike[str], name: str | None = None) -> list[Path]:
        """Write `<protocol>.json` and, for a cross-view protocol, the heat map `<protocol>.png`.

        A different result is never replaced: the later ones are `<protocol>.2.json` and so on.
        """
        content = f"{json.dumps(self.as_json(), indent=2)}\n".encode()
        paths = [_write_new(Path(folder), name or self.protocol, content)]
        if self.view_pairs:
            paths.append(paths[0].with_suffix(".png"))
            self.save_heat_map(paths[1])
        return paths

    def save_heat_map(self, path: str | os.PathLike[str]) -> None:
        mark = "" if self.official else " (partial)" if self.partial else " (unofficial)"
        with atomic_file(Path(path)) as file:
            draw_heat_map(file, f"{self.protocol}{mark}: rank-1 %", self.views, self.view_pairs)

    def _objections(self) -> list[str]:
        wrong = {name: count for name, count in self.counts.items() if count.short or count.over}
        objections = [f"{count.found:,} {name} in place of {count.expected:,}" for name, count in wrong.items()]
        return [*objections, self.unofficial] if self.unofficial else objections

    def _by_probe_view(self) -> list[list[str]]:
        """The papers' table: each probe view against the other gallery views."""
        rows = [["probe view", *self.views]]
        for name, cells in self.view_pairs.items():
            others = np.ma.masked_array(cells, np.isnan(cells) | np.eye(len(cells), dtype=bool))
            rows.append([name, *(_cell(mean, 1) for mean in others.mean(axis=1).tolist())])
        return rows


def _write_new(folder: Path, name: str, content: bytes) -> Path:
    """Under the first name that is free, or that has this content already."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = folder / (f"{name}.json" if number == 1 else f"{name}.{number}.json")
        try:
            path.touch(exist_ok=False)  # claims the name against an evaluation that runs at the same time
        except FileExistsError:
            if path.read_bytes() == content:
                break
        else:
            with atomic_file(path) as file:
                file.write(content)
            break
    return path


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(score, 4) for name, score in scores.items()}


def _cell(score: float | None, decimals: int = 2) -> str:
    return "-" if score is None else f"{score:.{decimals}f}"


def aligned(rows: list[list[str]]) -> str:
    """A text table, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows)
