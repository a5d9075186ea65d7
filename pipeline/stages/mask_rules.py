"""From a raw mask to a normalised silhouette, or to the reason why it is no good."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.appearance import mask_colours
from gaitlu.pipeline.stages.boxes import areas, shared_areas
from gaitlu.pipeline.stages.normalise import SIZE_PX, normalise
from gaitlu.pipeline.stages.segment import Cutout
from gaitlu.pipeline.video.frame import Frame, Person

_HEAD_ROWS = 8
_KNEES_AND_ANKLES = slice(13, 17)
_USUAL_CERTAINTY = 0.9


class MaskSettings(Settings):
    min_confidence: float = Field(default=0.3, ge=0, le=1)  # the segmenter's own, that a person is there
    min_leg_visibility: float = Field(default=0.5, ge=0, le=1)  # of the best knee or ankle; needs landmarks
    min_box_cover: float = Field(default=0.8, ge=0, le=1)  # of the box's height; less means a lost head or lost legs
    min_main_share: float = Field(default=0.8, ge=0, le=1)  # of the mask's area, in the body's own pieces
    # area over height squared: from a thin profile to a long coat with a bag
    min_fill: float = Field(default=0.07, ge=0)
    max_fill: float = Field(default=0.31, gt=0)
    # in the silhouette. A head is about 9 wide, a hood or a hat 12. More is a second head, or none.
    max_head_width_px: float = Field(default=14, gt=0)


@dataclass(frozen=True)
class Body:
    silhouette: np.ndarray  # uint8 [64, 64], 0 or 255
    skeleton: np.ndarray | None  # [17, (x, y, visibility)]
    grey: np.ndarray | None  # the picture, aligned like the silhouette, if flow is to come from it
    colours: np.ndarray  # see `appearance`
    flaws: float  # the IoU with the true silhouette that this frame's own signs of error are expected to cost
    fault: str | None = None  # the rule that drops it


def bodies_in_windows(
    segment: Callable[[list[tuple[Frame, Person]]], list[Body]], windows: Sequence[Sequence[Frame]]
) -> list[tuple[Frame, list[Body]]]:
    """Each frame with the bodies of its people. The frames inside a window must be too few for a sequence.

    So whoever has no good mask at either end of a window is not segmented inside it, and counts under the same fault.
    """
    ends = [(frame, person) for window in windows for frame in _ends(window) for person in frame.people]
    bodies = dict(zip((person for _, person in ends), segment(ends)))
    inside = []
    for window in windows:
        at_ends = [(person.track, bodies[person].fault) for frame in _ends(window) for person in frame.people]
        hopeful = {track for track, fault in at_ends if not fault}
        faults = {track: fault for track, fault in at_ends if fault and track not in hopeful}
        for frame in window[1:-1]:
            inside += [(frame, person) for person in frame.people if person.track not in faults]
            bodies |= {person: _no_body(faults[person.track]) for person in frame.people if person.track in faults}
    bodies.update(zip((person for _, person in inside), segment(inside)))
    return [(frame, [bodies[person] for person in frame.people]) for window in windows for frame in window]


def _ends(window: Sequence[Frame]) -> list[Frame]:
    return [*window[:1], *window[1:][-1:]]


def _no_body(fault: str) -> Body:
    return Body(np.zeros((SIZE_PX, SIZE_PX), np.uint8), None, None, np.empty(0), 1, fault)


def make_body(cutout: Cutout, frame: Frame, person: Person, settings: MaskSettings, with_grey: bool) -> Body:
    mask, main_share = clean_mask(cutout.mask)
    if (normalised := normalise(mask)) is None:
        return _no_body("empty mask")
    _, alignment = normalised
    # Averaged down: the benchmarks' cubic sampling leaves a ragged outline once it is binary.
    silhouette = cv2.threshold(alignment.move_image(mask), 127, 255, cv2.THRESH_BINARY)[1]
    picture, region, box, joints = frame.picture, cutout.region, person.box, cutout.joints
    cover = alignment.height / len(mask) * (region[3] - region[1]) / (box[3] - box[1])
    fill = cv2.countNonZero(mask) / alignment.height**2
    overlap = shared_areas(box[None], frame.neighbours(person)).sum() / areas(box)
    rules = {
        "segmenter sees no person": cutout.confidence < settings.min_confidence,
        "segmenter sees no legs": joints is not None
        and joints[_KNEES_AND_ANKLES, 2].max() < settings.min_leg_visibility,
        "mask shorter than its box": cover < settings.min_box_cover,
        "mask in pieces": main_share < settings.min_main_share,
        "mask too thin": fill < settings.min_fill,
        "mask too wide": fill > settings.max_fill,
        "head too wide": cv2.countNonZero(silhouette[:_HEAD_ROWS]) > _HEAD_ROWS * settings.max_head_width_px,
    }
    flaws = (
        0.3 * (1 - (_USUAL_CERTAINTY if cutout.certainty is None else cutout.certainty))
        + 0.17 * min(overlap, 0.6)
        + (1 - main_share)
        + max(0.93 - cover, 0)  # normalising stretches what is left of the body
        + max(fill - 0.23, 0)
    )
    return Body(
        silhouette,
        None if joints is None else np.column_stack([alignment.move_points(joints[:, :2]), joints[:, 2]]),
        alignment.move_image(picture.sample(region, mask.shape[1], len(mask))) if with_grey else None,
        mask_colours(picture, region, mask),
        flaws,
        next((name for name, fails in rules.items() if fails), None),
    )


def clean_mask(mask: np.ndarray) -> tuple[np.ndarray, float]:
    """The largest piece and those close to it, with pinholes filled; and the share of the area that this keeps."""
    reach = max(1, len(mask) // 64)  # a shoe or a hand can come loose by about a silhouette pixel
    near = cv2.dilate(mask, np.ones((2 * reach + 1,) * 2, np.uint8))
    outlines, _ = cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return mask, 0.0
    body = mask.copy()
    for outline in sorted(outlines, key=cv2.contourArea)[:-1]:
        cv2.drawContours(body, [outline], 0, 0, cv2.FILLED)
    kept = cv2.countNonZero(body)
    contours, hierarchy = cv2.findContours(body, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, (*_, parent) in zip(contours, hierarchy[0]):
        if parent >= 0 and cv2.contourArea(contour) < 0.01 * kept:  # larger ones lie between limbs
            cv2.drawContours(body, [contour], 0, 255, cv2.FILLED)
    return body, kept / cv2.countNonZero(mask)
