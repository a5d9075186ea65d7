"""The funnel: how many frames, boxes, tracks and sequences were kept, and why the others were dropped."""

from collections import Counter, defaultdict
from collections.abc import Mapping

KEPT = "kept"
UNITS = ("videos", "frames", "boxes", "tracks", "sequences")

Funnel = dict[str, dict[str, int]]  # counts by unit, then by outcome: KEPT or a reason for dropping


def merge(*funnels: Mapping[str, Mapping[str, int]]) -> Funnel:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for funnel in funnels:
        for unit, outcomes in funnel.items():
            totals[unit].update(outcomes)
    return {unit: dict(sorted((+outcomes).items())) for unit, outcomes in sorted(totals.items()) if +outcomes}


def format_funnel(funnel: Mapping[str, Mapping[str, int]]) -> str:
    lines = []
    for unit in dict.fromkeys([*UNITS, *funnel]):
        if outcomes := Counter(funnel.get(unit, {})):
            lines.append(f"{unit:<10}{outcomes[KEPT]:>12,} kept of {outcomes.total():,}")
            lines += [f"{count:>22,} {reason}" for reason, count in outcomes.most_common() if reason != KEPT]
    return "\n".join(lines)


class Tally:
    """Counts one span's funnel. Every box is counted once, by the stage that decides its fate."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tracks: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def count(self, unit: str, outcome: str, number: int = 1) -> None:
        self._counts[unit][outcome] += number

    def boxes(self, track: int, outcome: str, number: int = 1) -> None:
        if number:
            self._counts["boxes"][outcome] += number
            self._tracks[track][outcome] += number

    def funnel(self) -> Funnel:
        """A track is kept if any box of it is. Otherwise its reason is that of most of its boxes."""
        fates = (KEPT if fate[KEPT] else max(sorted(fate), key=fate.__getitem__) for fate in self._tracks.values())
        return merge(self._counts, {"tracks": Counter(fates)})
