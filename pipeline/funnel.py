"""The funnel: how many frames, boxes, tracks and sequences were kept, and why the others were dropped."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from gaitlu.pipeline.audit import DroppedSamples
    from gaitlu.pipeline.video.frame import Person

KEPT = "kept"
UNITS = ("videos", "frames", "boxes", "tracks", "sequences")

Funnel = dict[str, dict[str, int]]  # counts by unit, then by outcome: KEPT or a reason for dropping


@dataclass(frozen=True)
class SpanRecord:
    """What a span leaves besides its sequences."""

    funnel: Funnel
    nobody: bool = False  # it was read to its end, or for `video.nobody_s`, and showed no person
    warning: str | None = None  # part of the file was unreadable


def merge(*funnels: Mapping[str, Mapping[str, int]]) -> Funnel:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for funnel in funnels:
        for unit, outcomes in funnel.items():
            totals[unit].update(outcomes)
    return {unit: dict(sorted((+outcomes).items())) for unit, outcomes in sorted(totals.items()) if +outcomes}


@dataclass(frozen=True)
class Stage:
    unit: str
    kept: int
    total: int
    reasons: list[tuple[str, int]]  # the commonest first


def stages(funnel: Mapping[str, Mapping[str, int]]) -> list[Stage]:
    counted = ((unit, Counter(funnel.get(unit, {}))) for unit in dict.fromkeys([*UNITS, *funnel]))
    return [
        Stage(unit, outcomes[KEPT], outcomes.total(), [each for each in outcomes.most_common() if each[0] != KEPT])
        for unit, outcomes in counted
        if outcomes.total()
    ]


def format_funnel(funnel: Mapping[str, Mapping[str, int]]) -> str:
    lines = []
    for stage in stages(funnel):
        lines.append(f"{stage.unit:<10}{stage.kept:>12,} kept of {stage.total:,}")
        lines += [f"{count:>22,} {reason}" for reason, count in stage.reasons]
    return "\n".join(lines)


class Tally:
    """Counts one span's funnel. Every box is counted once, by the stage that decides its fate."""

    def __init__(self, dropped: "DroppedSamples | None" = None) -> None:
        self._dropped = dropped
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tracks: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def count(self, unit: str, outcome: str) -> None:
        self._counts[unit][outcome] += 1

    def box(self, person: "Person", outcome: str, silhouette: "np.ndarray | None" = None) -> None:
        self._counts["boxes"][outcome] += 1
        self._tracks[person.track][outcome] += 1
        if outcome != KEPT and self._dropped and person.thumbnail is not None:
            self._dropped.add(outcome, person.thumbnail, silhouette)

    def funnel(self) -> Funnel:
        """A track is kept if any box of it is. Otherwise its reason is that of most of its boxes."""
        fates = (KEPT if fate[KEPT] else max(sorted(fate), key=fate.__getitem__) for fate in self._tracks.values())
        return merge(self._counts, {"tracks": Counter(fates)})
