"""Gather each run's silhouettes into sequences. Training takes a sequence for one person, so doubt ends one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gaitlu.pipeline.filter import TOO_SHORT, FilterSettings
from gaitlu.pipeline.frame import Frame, Person
from gaitlu.pipeline.funnel import KEPT, Tally
from gaitlu.pipeline.silhouette import BROKEN, Body
from gaitlu.pipeline.walking import walking_frames

NOT_WALKING = "not walking"


@dataclass(frozen=True)
class Sighting:
    time_s: float
    person: Person
    body: Body


def assemble(
    frames: Iterable[tuple[Frame, Sequence[Body | None]]], settings: FilterSettings, fps: float, tally: Tally
) -> Iterator[list[Sighting]]:
    """Takes each frame with the bodies of its people, and yields the sightings of each finished sequence."""
    pieces: dict[int, list[Sighting]] = {}  # by run
    for frame, bodies in frames:
        before, pieces = pieces, {}
        for person, body in zip(frame.people, bodies):
            if body is None:
                tally.boxes(person.track, BROKEN)
                continue
            pieces[person.run] = before.pop(person.run, [])
            pieces[person.run].append(Sighting(frame.time_s, person, body))
        for piece in before.values():
            yield from _sequences(piece, settings, fps, tally)
    for piece in pieces.values():
        yield from _sequences(piece, settings, fps, tally)


def _sequences(piece: list[Sighting], settings: FilterSettings, fps: float, tally: Tally) -> Iterator[list[Sighting]]:
    track, min_frames = piece[0].person.track, settings.min_frames(fps)
    walking = np.ones(len(piece), bool)
    if len(piece) >= min_frames:
        silhouettes = np.stack([sighting.body.silhouette for sighting in piece])
        walking = walking_frames(silhouettes, fps, settings.min_leg_motion)
    for walks, group in groupby(zip(walking, piece), key=lambda pair: pair[0]):
        part = [sighting for _, sighting in group]
        outcome = NOT_WALKING if not walks else KEPT if len(part) >= min_frames else TOO_SHORT
        tally.boxes(track, outcome, len(part))
        tally.count("sequences", outcome)
        if outcome == KEPT:
            yield part
