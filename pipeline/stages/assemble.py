"""Gather each run's silhouettes into sequences. Training takes a sequence for one person, so doubt ends one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gaitlu.pipeline.funnel import KEPT, Tally
from gaitlu.pipeline.stages.box_rules import TOO_SHORT, FilterSettings
from gaitlu.pipeline.stages.mask_rules import Body
from gaitlu.pipeline.stages.sequence_rules import (
    SequenceSettings,
    colour_change,
    eye_wander,
    standing_frames,
    torso_agreement,
)
from gaitlu.pipeline.video.frame import Frame, Person


@dataclass(frozen=True)
class Sighting:
    time_s: float
    person: Person
    body: Body


def assemble(
    frames: Iterable[tuple[Frame, Sequence[Body | str]]],
    filters: FilterSettings,
    settings: SequenceSettings,
    fps: float,
    tally: Tally,
) -> Iterator[list[Sighting]]:
    """Takes each frame with the bodies of its people, and yields the sightings of each finished sequence."""
    pieces: dict[int, list[Sighting]] = {}  # by run
    for frame, bodies in frames:
        before, pieces = pieces, {}
        for person, body in zip(frame.people, bodies):
            if isinstance(body, str):
                tally.boxes(person.track, body)
                continue
            piece = pieces[person.run] = before.pop(person.run, [])
            if piece and np.array_equal(piece[-1].body.silhouette, body.silhouette):
                tally.boxes(person.track, "repeats the frame before")
                if (frame.time_s - piece[-1].time_s) * fps < settings.max_repeats + 0.5:
                    continue
                before[person.run] = pieces.pop(person.run)
            else:
                piece.append(Sighting(frame.time_s, person, body))
        for piece in before.values():
            yield from _sequences(piece, filters, settings, fps, tally)
    for piece in pieces.values():
        yield from _sequences(piece, filters, settings, fps, tally)


def _sequences(
    piece: list[Sighting], filters: FilterSettings, settings: SequenceSettings, fps: float, tally: Tally
) -> Iterator[list[Sighting]]:
    track, min_frames = piece[0].person.track, filters.min_frames(fps)
    outcomes = np.full(len(piece), KEPT, object)
    if len(piece) >= min_frames:
        silhouettes = np.stack([sighting.body.silhouette for sighting in piece])
        colours = np.stack([sighting.body.colours for sighting in piece])
        rules = {
            "not walking": standing_frames(silhouettes, fps, filters.min_leg_motion),
            "torso unlike its neighbours": torso_agreement(silhouettes, fps) < settings.min_torso_iou,
            "likely swap of identity": colour_change(colours, fps) > settings.max_colour_change,
        }
        for name, fails in reversed(rules.items()):
            outcomes[fails] = name
    for outcome, group in groupby(zip(outcomes, piece), key=lambda pair: pair[0]):
        part = [sighting for _, sighting in group]
        fate = TOO_SHORT if outcome == KEPT and len(part) < min_frames else outcome
        if (
            fate == KEPT
            and eye_wander(np.array([sighting.body.eye_depth for sighting in part])) > settings.max_eye_wander
        ):
            fate = "two people in one box"
        tally.boxes(track, fate, len(part))
        if outcome == KEPT or len(part) >= min_frames:
            tally.count("sequences", fate)
        if fate == KEPT:
            yield part
