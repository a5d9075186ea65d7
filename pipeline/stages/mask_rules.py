"""From a raw mask to a normalised silhouette, or to the reason why it is no good."""

from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.normalise import normalise
from gaitlu.pipeline.stages.segment import Cutout
from gaitlu.pipeline.video.picture import Picture

_HEAD_ROWS = 8
_EYES_AND_EARS, _KNEES_AND_ANKLES = slice(1, 5), slice(13, 17)
_COLOUR_BANDS = 4


class MaskSettings(Settings):
    min_confidence: float = Field(default=0.5, ge=0, le=1)  # the segmenter's own, that a person is there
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
    colours: np.ndarray  # mean YUV of the body's horizontal bands. Shows a change of person; never stored.
    quality: float
    eye_depth: float  # below the top of the box, as a share of its height; 0 without landmarks


def make_body(cutout: Cutout, picture: Picture, box: np.ndarray, settings: MaskSettings, with_grey: bool) -> Body | str:
    """A body, or the name of the rule that drops it."""
    mask, main_share = clean_mask(cutout.mask)
    if (normalised := normalise(mask)) is None:
        return "empty mask"
    height, width = mask.shape
    _, _, _, body_rows = cv2.boundingRect(mask)
    pixel_size = (cutout.region[3] - cutout.region[1]) / height
    cover = body_rows * pixel_size / (box[3] - box[1])
    fill = cv2.countNonZero(mask) / body_rows**2
    leg_visibility = 1 if cutout.joints is None else cutout.joints[_KNEES_AND_ANKLES, 2].max()
    _, alignment = normalised
    skeleton, eye_depth = None, 0.0
    if cutout.joints is not None:
        skeleton = np.column_stack([alignment.move_points(cutout.joints[:, :2]), cutout.joints[:, 2]])
        eyes_y = cutout.region[1] + cutout.joints[_EYES_AND_EARS, 1].mean() * pixel_size
        eye_depth = (eyes_y - box[1]) / (box[3] - box[1])
    grey = alignment.move_image(picture.sample(cutout.region, width, height)) if with_grey else None
    # Averaged down: the benchmarks' cubic sampling leaves a ragged outline once it is binary.
    binary = cv2.threshold(alignment.move_image(mask), 127, 255, cv2.THRESH_BINARY)[1]
    rules = {
        "segmenter sees no person": cutout.confidence < settings.min_confidence,
        "segmenter sees no legs": leg_visibility < settings.min_leg_visibility,
        "mask shorter than its box": cover < settings.min_box_cover,
        "mask in pieces": main_share < settings.min_main_share,
        "mask too thin": fill < settings.min_fill,
        "mask too wide": fill > settings.max_fill,
        "head too wide": cv2.countNonZero(binary[:_HEAD_ROWS]) > _HEAD_ROWS * settings.max_head_width_px,
    }
    if reason := next((name for name, fails in rules.items() if fails), None):
        return reason
    quality = cutout.confidence * main_share * min(cover, 1)
    return Body(binary, skeleton, grey, _band_colours(picture, cutout.region, mask), quality, eye_depth)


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


def _band_colours(picture: Picture, region: np.ndarray, mask: np.ndarray) -> np.ndarray:
    size = (16, 8 * _COLOUR_BANDS)
    weights = cv2.resize(mask, size).reshape(_COLOUR_BANDS, 1, -1).astype(np.float32)
    pixels = picture.yuv(region, *size).reshape(_COLOUR_BANDS, -1, 3)
    return (weights @ pixels)[:, 0] / (weights.sum(axis=2) + 1)
