"""Entering a span's walks in the ledger: each once, under its walker, and none of a walker who has opted out."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gaitlu.ledger.database import Ledger
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.format.sequence import PackedSequence


class NewWalk(Protocol):
    """`open_start` and `open_end`: its track goes on unbroken over the span's start or end."""

    @property
    def sequence(self) -> PackedSequence: ...
    @property
    def trajectory(self) -> Trajectory: ...
    @property
    def audit(self) -> np.ndarray | None: ...
    @property
    def open_start(self) -> bool: ...
    @property
    def open_end(self) -> bool: ...


def hash_silhouettes(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:32]


def enter_walks(ledger: Ledger, bars: Bars, video: int, span: int, walks: Sequence[NewWalk]) -> list[PackedSequence]:
    """Returns the sequences that are to be stored. A span that is done again gives some that are stored already."""
    twins = [_twin(ledger, video, walk.trajectory) for walk in walks]
    new = [walk for walk, twin in zip(walks, twins) if twin is None]
    for walk in new:
        info, trajectory = walk.sequence.info, walk.trajectory
        place = (video, span, trajectory.start_s, trajectory.end_s, trajectory.to_bytes())
        audit = None if walk.audit is None else walk.audit.tobytes()
        ledger.run(
            "INSERT INTO sequences (id, walker, video, span, start_s, end_s, trail, audit, silhouettes, open_start, "
            "open_end) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (info.id, info.walker, *place, audit, _hash(walk), bool(walk.open_start), bool(walk.open_end)),
        )
    first_of_walker: dict[str, str] = {}
    for walk, twin in zip(walks, twins):
        info = walk.sequence.info
        first = first_of_walker.setdefault(info.walker or info.id, twin or info.id)
        _join(ledger, video, first, twin or info.id)
    for edge in (span, span + 1):
        _join_across(ledger, video, edge)

    for walk in new:
        if opt_out := bars.of_walk(video, walk.trajectory, _hash(walk)):
            bars.bar_walker(video, _walker_of(ledger, walk.sequence.info.id), opt_out)
    # A join may have tied sequences to a walker who is forgotten, from either side of a span's end.
    barred = dict(
        ledger.run("SELECT coalesce(walker, id), opt_out FROM sequences WHERE video = ? AND forgotten", (video,))
    )
    for walker in {walk.walker for walk in ledger.walks(video) if not walk.forgotten} & barred.keys() if barred else ():
        bars.bar_walker(video, walker, bars.get(barred[walker]))

    unstored = {walk.sequence.info.id for walk in new} & ledger.newly_forgotten
    ledger.newly_forgotten -= unstored
    return [walk.sequence for walk in new if walk.sequence.info.id not in unstored]


def _hash(walk: NewWalk) -> str:
    return hash_silhouettes(walk.sequence.pixels)


def _twin(ledger: Ledger, video: int, trajectory: Trajectory) -> str | None:
    """The id under which the ledger has this walk already."""
    query = "SELECT id, trail FROM sequences WHERE video = ? AND start_s <= ? AND end_s >= ?"
    others = ledger.run(query, (video, trajectory.end_s, trajectory.start_s)).fetchall()
    return next((name for name, trail in others if trajectory.follows(Trajectory.from_bytes(trail))), None)


def _join_across(ledger: Ledger, video: int, span: int) -> None:
    """Join the walkers that cross into this span from the one before, where each fits exactly one other."""

    def open_walks(number: int, side: str) -> list[tuple[str, Trajectory]]:
        rows = ledger.run(f"SELECT id, trail FROM sequences WHERE video = ? AND span = ? AND {side}", (video, number))
        return [(name, Trajectory.from_bytes(trail)) for name, trail in rows]

    leaving, entering = open_walks(span - 1, "open_end"), open_walks(span, "open_start")
    pairs = [(first, second) for first, before in leaving for second, after in entering if before.leads_to(after)]
    for first, second in pairs:
        if sum(first in pair or second in pair for pair in pairs) == 1:
            _join(ledger, video, first, second)


def _join(ledger: Ledger, video: int, first: str, second: str) -> None:
    """Make one walker of those of two sequences."""
    kept, merged = _walker_of(ledger, first), _walker_of(ledger, second)
    if kept != merged:
        ledger.run(
            "UPDATE sequences SET walker = ? WHERE video = ? AND coalesce(walker, id) = ?", (kept, video, merged)
        )


def _walker_of(ledger: Ledger, sequence_id: str) -> str:
    return str(ledger.value("SELECT coalesce(walker, id) FROM sequences WHERE id = ?", sequence_id))
