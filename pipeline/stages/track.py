"""Stage 3: follow people with ByteTrack on the detected frames, and interpolate their boxes between."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.boxes import ious
from gaitlu.pipeline.video.frame import Frame, Person


class TrackSettings(Settings):
    start_score: float = Field(default=0.35, gt=0, le=1)  # weaker detections only continue a track
    # with the predicted box; higher loses fast walkers between detections
    min_iou: float = Field(default=0.1, gt=0, le=1)


def track_people(frames: Iterable[Frame], settings: TrackSettings, detections_per_s: float) -> Iterator[Frame]:
    """Fill `frame.people`. The first and last frames of each shot must have detections."""
    from supervision import Detections  # a second to import, which a build's driver need not spend
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(
        lost_track_buffer=15,  # half a second. A gap ends the sequence anyway; this only keeps the track's number.
        frame_rate=detections_per_s,
        track_activation_threshold=settings.start_score,
        high_conf_det_threshold=settings.start_score,
        minimum_iou_threshold=settings.min_iou,
    )
    new_number = itertools.count().__next__
    numbers: defaultdict[int, int] = defaultdict(new_number)
    waiting: list[Frame] = []  # the last detected frame, and those after it
    unclaimed: np.ndarray = np.empty((0, 4))
    for frame in frames:
        if frame.starts_shot:
            yield from waiting
            waiting, unclaimed, numbers = [], np.empty((0, 4)), defaultdict(new_number)
            tracker.reset()
        if frame.detections is None:
            waiting.append(frame)
            continue
        found = Detections(frame.detections[:, :4], confidence=frame.detections[:, 4])
        tracked = tracker.update(found, timestamp=frame.time_s)
        tracker_ids = np.asarray(tracked.tracker_id)
        for box, tracker_id in zip(tracked.xyxy, tracker_ids):
            if tracker_id < 0:
                continue
            # ByteTrack numbers a track on its second sighting. Give the first one back to it.
            if tracker_id not in numbers and len(unclaimed):
                overlap = ious(box[None], unclaimed)[0]
                if overlap.max() >= settings.min_iou:
                    waiting[0].people.append(Person(numbers[tracker_id], unclaimed[overlap.argmax()]))
                    unclaimed = np.delete(unclaimed, overlap.argmax(), axis=0)
            frame.people.append(Person(numbers[tracker_id], box))
        unclaimed = tracked.xyxy[tracker_ids < 0]
        if waiting:
            _interpolate(waiting[0], waiting[1:], frame)
        yield from waiting
        waiting = [frame]
    yield from waiting


def _interpolate(first: Frame, between: list[Frame], last: Frame) -> None:
    starts = {person.track: person.box for person in first.people}
    for frame in between:
        share = (frame.time_s - first.time_s) / (last.time_s - first.time_s)
        frame.people = [
            Person(end.track, (1 - share) * starts[end.track] + share * end.box)
            for end in last.people
            if end.track in starts
        ]
