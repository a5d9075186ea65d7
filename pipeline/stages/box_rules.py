"""Stage 4: decide from the boxes alone who is worth segmenting."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.funnel import Tally
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.boxes import areas, ious, shared_areas
from gaitlu.pipeline.video.frame import Frame, Person
from gaitlu.pipeline.video.picture import Picture

TOO_SMALL, TOO_SHORT, FROZEN = "too small", "too short", "legs do not move"
_MIN_BORDER_PX = 2


class FilterSettings(Settings):
    min_height_px: int = Field(default=64, ge=8)  # smaller people would be enlarged to make a silhouette
    # A box rises and falls with each step, so a walk that reaches the least height may be this share below it.
    height_slack: float = Field(default=0.1, ge=0, lt=1)
    # share of the picture's side: the box of a body cut by the edge stops just short of it
    border: float = Field(default=0.003, ge=0, lt=0.5)
    max_overlap_iou: float = Field(default=0.3, ge=0, le=1)  # the paper's rule: above it, the smaller of two boxes goes
    # share of a box behind people whose feet are lower in the picture
    max_hidden: float = Field(default=0.25, ge=0, le=1)
    # IoU with the predicted box of someone whom the detector has just lost, and who is likely right behind
    max_lost_iou: float = Field(default=0.42, ge=0, le=1)
    # width over height. Wider boxes hold a group, a seated person or half of one.
    max_aspect: float = Field(default=0.9, gt=0)
    # from one frame to the next. More is another person, or the same one half hidden, and ends a sequence.
    max_height_change: float = Field(default=0.2, gt=0)
    # Legs whose grey levels change less than this are frozen, and are not segmented. 0: segment them all.
    frozen_levels: int = Field(default=10, ge=0, le=255)
    min_duration_s: float = Field(default=1.0, gt=0, le=5)  # of a walker, all its sequences together
    min_sequence_s: float = Field(default=0.25, gt=0, le=5)  # of each of them
    # the share of the legs' area that changes in a quarter of a second. 0 keeps people who stand.
    min_leg_motion: float = Field(default=0.1, ge=0, le=1)

    def min_frames(self, fps: float) -> int:
        return _frames(self.min_duration_s, fps)

    def min_sequence_frames(self, fps: float) -> int:
        return _frames(min(self.min_sequence_s, self.min_duration_s), fps)


def _frames(seconds: float, fps: float) -> int:
    return max(2, math.ceil(seconds * fps - 0.01))


def judge_boxes(people: Sequence[Person], bounds: np.ndarray, settings: FilterSettings) -> list[str | None]:
    """For each person of one frame, the rule that drops their box, or None."""
    boxes = np.array([person.box for person in people]).reshape(-1, 4)
    sizes, area = boxes[:, 2:] - boxes[:, :2], areas(boxes)
    border = np.maximum(_MIN_BORDER_PX, settings.border * bounds[2:])
    behind = boxes[:, None, 3] < boxes[None, :, 3]
    rules = {
        TOO_SMALL: sizes[:, 1] < settings.min_height_px * (1 - settings.height_slack),
        "cut by the border": ((boxes[:, :2] < border) | (boxes[:, 2:] > bounds[2:] - border)).any(axis=1),
        "overlaps a larger person": ((ious(boxes, boxes) > settings.max_overlap_iou) & (area[:, None] < area)).any(1),
        "hidden by a nearer person": (shared_areas(boxes, boxes) * behind).sum(axis=1) > settings.max_hidden * area,
        "two people in one box": np.array([person.hides for person in people]) > settings.max_lost_iou,
        "not upright": sizes[:, 0] > settings.max_aspect * sizes[:, 1],
    }
    return [next((reason for reason, fails in rules.items() if fails[row]), None) for row in range(len(boxes))]


@dataclass
class _Run:
    number: int
    box: np.ndarray
    frames: int = 0
    tallest_px: float = 0


def keep_usable(frames: Iterable[Frame], settings: FilterSettings, fps: float, tally: Tally) -> Iterator[Frame]:
    """Leave in `frame.people` those in a long enough run of usable boxes. Looks `min_duration_s` ahead."""
    min_frames, min_run = settings.min_frames(fps), settings.min_sequence_frames(fps)
    new_number = itertools.count().__next__
    runs: dict[int, _Run] = {}  # by track, as of the last frame
    held: deque[tuple[Frame, dict[int, _Run]]] = deque()

    def drop(frame: Frame, person: Person, reason: str) -> None:
        tally.box(person, reason)
        frame.people.remove(person)
        frame.bystanders.append(person)

    def release() -> Frame:
        frame, frame_runs = held.popleft()
        can_look = settings.min_leg_motion and settings.frozen_levels and len(held) + 1 >= min_frames
        later = [held[look - 1][0].picture for look in (min_frames // 3, 2 * min_frames // 3) if can_look and look]
        for person in list(frame.people):
            run = frame_runs[person.track]
            if run.tallest_px < settings.min_height_px:
                drop(frame, person, TOO_SMALL)
            elif run.frames < min_run:
                drop(frame, person, TOO_SHORT)
            elif later and _legs_frozen(person.box, frame.picture, later, settings.frozen_levels):
                drop(frame, person, FROZEN)
                run.number = new_number()
            else:
                person.run = run.number
        return frame

    for frame in frames:
        before, runs = runs, {}
        for person, reason in zip(list(frame.people), judge_boxes(frame.people, frame.picture.bounds, settings)):
            if reason:
                drop(frame, person, reason)
                continue
            run = before.get(person.track)
            if run is None or _height_change(run.box, person.box) > settings.max_height_change:
                run = _Run(new_number(), person.box)
            run.box, run.frames = person.box, run.frames + 1
            run.tallest_px = max(run.tallest_px, person.box[3] - person.box[1])
            runs[person.track] = run
        held.append((frame, runs))
        if len(held) >= min_frames:
            yield release()
    while held:
        yield release()


def _legs_frozen(box: np.ndarray, picture: Picture, later: list[Picture], levels: int) -> bool:
    """Nothing changes where the legs are. Before a still camera, this spares segmenting people who stand."""
    legs = np.array([box[0], (box[1] + 2 * box[3]) / 3, box[2], box[3]])
    now = picture.sample(legs, 16, 16)
    return all(np.count_nonzero(cv2.absdiff(now, then.sample(legs, 16, 16)) > levels) <= 4 for then in later)


def _height_change(before: np.ndarray, after: np.ndarray) -> float:
    return abs(math.log((after[3] - after[1]) / (before[3] - before[1])))
