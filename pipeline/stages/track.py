"""Stage 3: follow people over the detected frames, and interpolate their boxes between.

This is ByteTrack's association (Zhang et al., 2022): confident detections first, then weak ones for the tracks left
over. At a few detections a second, overlap alone swaps people who cross, so height and colours count too, and
predictions follow the camera.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator

import lap
import numpy as np
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.appearance import box_colours, colour_distance
from gaitlu.pipeline.stages.boxes import areas, ious, shared_areas
from gaitlu.pipeline.video.frame import CameraMove, Frame, Person

# The Kalman filter's variances, as multiples of a lone detection's.
_ACCELERATION, _FIRST_SPEED, _CROWDED_DETECTION = 30.0, 400.0, 4.0
_CROWDED_SHARE = 0.25  # of a box, inside another track's
_SIDE_MARGIN = 0.1  # of the height. Someone seen from the side is thin, and steps out of their own box.
_WEAK_IOU = 0.3  # a weak detection must fit this well
_SURE_IOU = 0.6  # with this, a track in view goes on whatever its colours do
_COLOUR_MEMORY_S = 0.5
# A lost track says where its person is if it had this many sightings, and for this long.
_SETTLED, _PREDICTABLE_S = 3, 0.9


class TrackSettings(Settings):
    start_score: float = Field(default=0.35, gt=0, le=1)  # weaker detections only continue a track
    # with the predicted box; higher loses fast walkers between detections
    min_iou: float = Field(default=0.1, gt=0, le=1)
    lost_s: float = Field(default=1.5, ge=0, le=10)  # a track waits this long for someone who is hidden
    # Boxes are interpolated over missed detections, in the open, if the sightings are no further apart.
    bridge_s: float = Field(default=0.45, ge=0, le=1)
    max_colour_distance: float = Field(default=80, gt=0)  # between a track and a detection


class _Track:
    def __init__(self, person: Person, colours: np.ndarray, time_s: float) -> None:
        self.number, self.colours = person.track, colours
        self.person, self.seen_s = person, time_s  # the last sighting
        self.covered = False  # it was lost behind someone, and not by the detector's whim
        self.sightings = 1
        self.travel = np.zeros(3)  # see `Person.travel`
        self._state = np.stack([_centre_and_size(person.box), np.zeros(4)])  # and their rates of change
        self._covariance = np.diag([1, _FIRST_SPEED])  # of a value and its rate; the same for all four
        self._resting = self._state[0].copy()  # the last detection, carried along by the background

    @property
    def box(self) -> np.ndarray:
        centre, size = self._state[0, :2], np.maximum(self._state[0, 2:], 1)
        return np.concatenate([centre - size / 2, centre + size / 2])

    def predict(self, step_s: float, camera: CameraMove) -> None:
        for values in (self._state[0], self._resting):
            values[:2] = camera.matrix @ [*values[:2], 1]
            values[2:] *= math.hypot(*camera.matrix[0, :2])
        self.travel[2] += min(camera.error_px / self._resting[3], 1)
        motion = np.array([[1, step_s], [0, 1]])
        noise = np.array([[step_s**3 / 3, step_s**2 / 2], [step_s**2 / 2, step_s]])
        self._state = motion @ self._state
        self._state[1, 2:] *= math.exp(-4 * step_s)  # a box widens with each step, and does not go on widening
        self._covariance = motion @ self._covariance @ motion.T + _ACCELERATION * noise

    def update(self, box: np.ndarray, colours: np.ndarray, time_s: float, crowded: bool) -> None:
        seen, noise = _centre_and_size(box), _CROWDED_DETECTION if crowded else 1
        gain = self._covariance[:, :1] / (self._covariance[0, 0] + noise)
        self._state += gain * (seen - self._state[0])
        self._covariance = self._covariance - gain * self._covariance[0]
        self.colours = (
            self.colours + (colours - self.colours) * min((time_s - self.seen_s) / _COLOUR_MEMORY_S, 0.3) / noise
        )
        moved = seen - self._resting
        self.travel[:2] += np.array([moved[0], moved[1] + moved[3] / 2]) / seen[3]
        self._resting, self.seen_s, self.sightings = seen, time_s, self.sightings + 1


def track_people(frames: Iterable[Frame], settings: TrackSettings) -> Iterator[Frame]:
    """Fill `frame.people`. The first and last frames of each shot must have detections."""
    numbers = itertools.count()
    tracks: list[_Track] = []
    held: deque[Frame] = deque()  # those to which a later detection may still add someone
    last_s = 0.0  # of the last detected frame
    for frame in frames:
        if frame.starts_shot:
            yield from held
            held, tracks = deque(), []
        if frame.detections is not None:
            boxes, strong = frame.detections[:, :4], frame.detections[:, 4] >= settings.start_score
            colours = np.array([box_colours(frame.picture, box) for box in boxes])
            before = {track.number: (track.seen_s, track.person) for track in tracks}
            owners = _continue_tracks(tracks, frame, last_s, colours, settings)
            lost = [t.box for t in tracks if t.sightings >= _SETTLED and 0 < frame.time_s - t.seen_s <= _PREDICTABLE_S]
            hides = ious(boxes, np.reshape(lost, (-1, 4))).max(axis=1, initial=0)
            for row, track in owners.items():
                track.person = Person(track.number, boxes[row], track.travel.copy(), hides[row])
                frame.people.append(track.person)
                seen_s, earlier = before[track.number]
                if seen_s == last_s or (frame.time_s - seen_s <= settings.bridge_s and not track.covered):
                    _interpolate(earlier, seen_s, track.person, frame.time_s, held, track.sightings == 2)
            for track in tracks:
                if track.seen_s == last_s:  # just lost
                    track.covered = shared_areas(track.box[None], boxes[list(owners)]).sum() > _CROWDED_SHARE * areas(
                        track.box
                    )
            tracks = [
                track for track in tracks if track.sightings > 1 and frame.time_s - track.seen_s <= settings.lost_s
            ]
            tracks += [
                _Track(Person(next(numbers), boxes[row], hides=hides[row]), colours[row], frame.time_s)
                for row in range(len(boxes))
                if strong[row] and row not in owners
            ]
            last_s = frame.time_s
            while held and held[0].time_s < last_s - settings.bridge_s:
                yield held.popleft()
        held.append(frame)
    yield from held


def _continue_tracks(
    tracks: list[_Track], frame: Frame, last_s: float, colours: np.ndarray, settings: TrackSettings
) -> dict[int, _Track]:
    """Move the tracks on to this frame, and give the track that each detection continues, by its row."""
    assert frame.detections is not None
    for track in tracks:
        track.predict(frame.time_s - last_s, frame.camera)
    if not tracks or not len(frame.detections):
        return {}
    boxes, strong = frame.detections[:, :4], frame.detections[:, 4] >= settings.start_score
    predicted = np.array([track.box for track in tracks])
    lost_s = np.array([[last_s - track.seen_s] for track in tracks])
    overlap = ious(_widened(predicted), _widened(boxes))
    unlike = colour_distance(np.array([[track.colours] for track in tracks]), colours) / settings.max_colour_distance
    height_change = np.abs(np.log((predicted[:, 3:] - predicted[:, 1:2]) / (boxes[:, 3] - boxes[:, 1])))
    allowed = (overlap >= settings.min_iou) & ((unlike < 1) | ((lost_s == 0) & (overlap > _SURE_IOU)))
    allowed &= strong | ((lost_s == 0) & (overlap > _WEAK_IOU))
    likeness = allowed * overlap * np.exp(-(unlike**2) - 4 * height_change - lost_s)
    inside = shared_areas(predicted, boxes) > _CROWDED_SHARE * areas(boxes)
    owners = {}
    for candidates in (strong, ~strong):
        scores = likeness * candidates
        for place, row in enumerate(lap.lapjv(-scores, extend_cost=True)[1].tolist()):
            if row >= 0 and scores[place, row] > 0:
                crowded = bool(np.delete(inside[:, row], place).any())
                tracks[place].update(boxes[row], colours[row], frame.time_s, crowded)
                owners[row], likeness[place] = tracks[place], 0
    return owners


def _centre_and_size(box: np.ndarray) -> np.ndarray:
    return np.concatenate([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])


def _widened(boxes: np.ndarray) -> np.ndarray:
    return boxes + _SIDE_MARGIN * (boxes[:, 3:] - boxes[:, 1:2]) * [-1, 0, 1, 0]


def _interpolate(start: Person, start_s: float, end: Person, end_s: float, frames: Iterable[Frame], new: bool) -> None:
    """One sighting alone is no person, so a new track's first is added only now, with its second."""
    for frame in frames:
        if frame.time_s > start_s or (new and frame.time_s == start_s):
            share = (frame.time_s - start_s) / (end_s - start_s)
            box, travel = start.box + share * (end.box - start.box), start.travel + share * (end.travel - start.travel)
            frame.people.append(Person(end.track, box, travel, start.hides + share * (end.hides - start.hides)))
