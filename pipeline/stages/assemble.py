"""Gather each run's silhouettes into sequences. Training takes a sequence for one person, so doubt ends one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gaitlu.pipeline.funnel import KEPT, Tally
from gaitlu.pipeline.stages.box_rules import NOT_WALKING, TOO_SHORT, FilterSettings
from gaitlu.pipeline.stages.mask_rules import BROKEN, Body
from gaitlu.pipeline.stages.sequence_rules import holds_two, odd_frames, standing_frames, swap_frames
from gaitlu.pipeline.video.frame import Frame, Person

_MAX_REPEATS = 2  # a change of frame rate repeats a frame or two. More is a freeze, or someone who stands.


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
            piece = pieces[person.run] = before.pop(person.run, [])
            if piece and np.array_equal(piece[-1].body.silhouette, body.silhouette):
                tally.boxes(person.track, "repeats the frame before")
                if (frame.time_s - piece[-1].time_s) * fps < _MAX_REPEATS + 0.5:
                    continue
                before[person.run] = pieces.pop(person.run)
            else:
                piece.append(Sighting(frame.time_s, person, body))
        for piece in before.values():
            yield from _sequences(piece, settings, fps, tally)
    for piece in pieces.values():
        yield from _sequences(piece, settings, fps, tally)


def _sequences(piece: list[Sighting], settings: FilterSettings, fps: float, tally: Tally) -> Iterator[list[Sighting]]:
    track, min_frames = piece[0].person.track, settings.min_frames(fps)
    outcomes = np.full(len(piece), KEPT, object)
    if len(piece) >= min_frames:
        silhouettes = np.stack([sighting.body.silhouette for sighting in piece])
        outcomes[swap_frames(np.stack([sighting.body.colours for sighting in piece]), fps)] = "likely swap of identity"
        outcomes[odd_frames(silhouettes, fps)] = BROKEN
        outcomes[standing_frames(silhouettes, fps, settings.min_leg_motion)] = NOT_WALKING
    for outcome, group in groupby(zip(outcomes, piece), key=lambda pair: pair[0]):
        part = [sighting for _, sighting in group]
        fate = TOO_SHORT if outcome == KEPT and len(part) < min_frames else outcome
        if fate == KEPT and holds_two(np.array([sighting.body.eye_depth for sighting in part])):
            fate = "two people in one box"
        tally.boxes(track, fate, len(part))
        if outcome == KEPT or len(part) >= min_frames:
            tally.count("sequences", fate)
        if fate == KEPT:
            yield part
