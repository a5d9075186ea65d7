"""Gather each track's silhouettes into sequences, and those into walkers.

Training takes a walker for one person, so doubt ends one.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from gaitlu.pipeline.funnel import KEPT, Tally
from gaitlu.pipeline.stages.appearance import colour_distance
from gaitlu.pipeline.stages.box_rules import TOO_SHORT, FilterSettings
from gaitlu.pipeline.stages.mask_rules import Body
from gaitlu.pipeline.stages.sequence_rules import SequenceSettings, Sighting, judge_frames
from gaitlu.pipeline.video.frame import Frame


@dataclass(frozen=True)
class Piece:
    """An unbroken run of sightings, which becomes a sequence."""

    sightings: list[Sighting]
    quality: float


Walker = list[Piece]


@dataclass
class _Track:
    sightings: list[Sighting] = field(default_factory=list)
    breaks: list[bool] = field(default_factory=list)  # whether frames are missing before each
    broken: bool = False  # since the last one


def assemble(
    frames: Iterable[tuple[Frame, Sequence[Body]]],
    filters: FilterSettings,
    settings: SequenceSettings,
    fps: float,
    tally: Tally,
) -> Iterator[Walker]:
    """Takes each frame with the bodies of its people. A track is judged once it has ended."""
    tracks: dict[int, _Track] = {}
    for frame, bodies in frames:
        for person, body in zip(frame.people, bodies):
            track = tracks.setdefault(person.track, _Track())
            last = track.sightings[-1] if track.sightings else None
            if body.fault:
                tally.box(person, body.fault, body.silhouette)
                track.broken = True
            elif last and np.array_equal(last.body.silhouette, body.silhouette):
                tally.box(person, "repeats the frame before", body.silhouette)
                track.broken |= (frame.time_s - last.time_s) * fps > settings.max_repeats + 0.5
            else:
                track.breaks.append(track.broken or last is None or last.person.run != person.run)
                track.sightings.append(Sighting(frame.time_s, person, body))
                track.broken = False
        in_view = {person.track for person in frame.people}
        for number, track in list(tracks.items()):
            if not track.sightings:
                del tracks[number]
            elif number not in in_view and frame.time_s - track.sightings[-1].time_s > settings.max_gap_s:
                yield from _walkers(tracks.pop(number), filters, settings, fps, tally)
    for track in tracks.values():
        yield from _walkers(track, filters, settings, fps, tally)


def _walkers(
    track: _Track, filters: FilterSettings, settings: SequenceSettings, fps: float, tally: Tally
) -> Iterator[Walker]:
    def count(sightings: list[Sighting], fate: str) -> None:
        for sighting in sightings:
            tally.box(sighting.person, fate, sighting.body.silhouette)
        if len(sightings) >= filters.min_sequence_frames(fps):
            tally.count("sequences", fate)

    fates, quality = judge_frames(track.sightings, settings, filters.min_leg_motion, fps)
    stretches = np.cumsum(track.breaks)
    pieces = []
    for (_, fate), group in groupby(range(len(fates)), key=lambda row: (stretches[row], str(fates[row]))):
        rows = list(group)
        sightings = [track.sightings[row] for row in rows]
        if fate == KEPT and len(rows) >= filters.min_sequence_frames(fps):
            pieces.append(Piece(sightings, float(quality[rows].mean())))
        else:
            count(sightings, TOO_SHORT if fate == KEPT else fate)
    for walker in _join(pieces, settings, fps):
        long_enough = sum(len(piece.sightings) for piece in walker) >= filters.min_frames(fps)
        for piece in walker:
            count(piece.sightings, KEPT if long_enough else TOO_SHORT)
        if long_enough:
            yield walker


def _join(pieces: list[Piece], settings: SequenceSettings, fps: float) -> list[Walker]:
    """A tracker changes people where they are hidden. So after each gap, the colours must be those before it."""
    second = max(1, round(fps))
    walkers: list[Walker] = []
    for piece in pieces:
        now = _usual_colours(piece.sightings[:second])
        recent = [w for w in walkers if piece.sightings[0].time_s - w[-1].sightings[-1].time_s <= settings.max_gap_s]
        distances = [
            colour_distance(now, _usual_colours([s for past in walker[-3:] for s in past.sightings][-second:]))
            for walker in recent
        ]
        if recent and min(distances) <= settings.max_colour_distance:
            recent[np.argmin(distances)].append(piece)
        else:
            walkers.append([piece])
    return walkers


def _usual_colours(sightings: list[Sighting]) -> np.ndarray:
    return np.median([sighting.body.colours for sighting in sightings], axis=0)
