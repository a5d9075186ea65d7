"""Stage 5: cut each person out of their crop. One piece of code serves every model, led by its description."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.models.network import Network, run_by_canvas
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.boxes import grown
from gaitlu.pipeline.video.picture import Crop, Picture

BOX_MARGIN = 0.1  # on each side, as a share of the box. Detectors clip hands and feet.
MASK_HEIGHT_PX = 192  # three times the silhouette: finer changes nothing after normalisation
# As shares of the box's height:
_STRIP_MARGIN = 0.06  # above and below the box
_BOX_SLACK = 0.02  # a body may be this far outside its box
_STRIDE_SLACK = 0.06  # the least room for feet, which reach out of an interpolated box in mid-stride
_LEGS_FROM = 0.62
_LIMB_RADIUS = 0.06
# Beyond a limb's radius from the skeleton, a pixel needs this much more logit for each height of distance, up to a
# limit. A coat or a bag is sure enough to stay; the edge of a neighbour is not.
_DOUBT_PER_HEIGHT, _MAX_DOUBT = 150, 8
_NEIGHBOUR_DOUBT = 1.5  # and this much more inside a neighbour's box
# The points of a stick figure, as weighted sums of the joints: the neck, four limbs with a hand or a foot, the torso.
_JOINT, _LIMBS = np.eye(17), [[5, 7, 9], [6, 8, 10], [11, 13, 15], [12, 14, 16]]
_FIGURE = np.vstack(
    [
        [_JOINT[[3, 4]].mean(axis=0), _JOINT[[5, 6]].mean(axis=0)],
        *([*_JOINT[limb], 1.25 * _JOINT[limb[2]] - 0.25 * _JOINT[limb[1]]] for limb in _LIMBS),
        _JOINT[[5, 6, 12, 11]],
    ]
)


class SegmentSettings(Settings):
    model: str = "mediapipe-lite"  # a name, a MediaPipe Pose .tflite, or a PaddleSeg folder, .zip or .onnx
    int8: bool = True  # for MediaPipe, on an x86 processor: a sixth faster, at the same IoU
    # For a model of your own, where its files do not say: its input is (RGB / 255 - mean) / std.
    size_px: tuple[int, int] | None = None  # width, height
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None
    stretch: bool = False  # fill the input with the crop, in place of padding it with grey
    person_class: int = Field(default=1, ge=0)


@dataclass(frozen=True)
class SegmenterSpec:
    """A model's first output is logits [classes, height, width], with one class if it knows only people.

    If `joints` are given, its second is landmarks [N, (x, y, z, visibility logit, ...)] on the canvas, and its third
    the probability that a person is there. It then sees a strip around the person, with their neighbours painted out.
    """

    canvas: tuple[int, int]
    stretch: bool = False
    person_class: int = 0
    joints: tuple[int, ...] | None = None  # the landmarks that are COCO's 17 joints


@dataclass(frozen=True)
class Cutout:
    mask: np.ndarray  # uint8, 0 or 255, covering `region`
    region: np.ndarray  # left, top, right, bottom in display pixels
    joints: np.ndarray | None = None  # [17, (x, y, visibility)] in the mask's pixels
    confidence: float = 1.0  # that a person is there
    certainty: float | None = None  # the share of the mask's area that the model is sure of, if it gives logits


def mask_size(region: np.ndarray) -> tuple[int, int]:
    return max(1, round(MASK_HEIGHT_PX * (region[2] - region[0]) / (region[3] - region[1]))), MASK_HEIGHT_PX


class Segmenter:
    def __init__(self, spec: SegmenterSpec, network: Network) -> None:
        self._spec, self._network = spec, network

    def __call__(
        self, people: Sequence[tuple[Picture, np.ndarray]], neighbours: Sequence[np.ndarray] | None = None
    ) -> list[Cutout]:
        """`neighbours` has, for each person, the boxes [N, 4] of the others in the picture."""
        neighbours = neighbours or [np.empty((0, 4))] * len(people)
        crops = [self._crop(picture, box, others) for (picture, box), others in zip(people, neighbours)]
        outputs = run_by_canvas(self._network, crops)
        return [self._read(crop, others, *output) for crop, others, output in zip(crops, neighbours, outputs)]

    def _crop(self, picture: Picture, box: np.ndarray, neighbours: np.ndarray) -> Crop:
        spec = self._spec
        if spec.joints is None:
            return Crop.fitted(picture, grown(box, BOX_MARGIN, picture.bounds), spec.canvas, spec.stretch)
        crop = _strip(picture, box, spec.canvas)
        return replace(crop, greyed=_not_the_person(crop, box, neighbours))

    def _read(
        self,
        crop: Crop,
        neighbours: np.ndarray,
        scores: np.ndarray,
        landmarks: np.ndarray | None = None,
        presence: np.ndarray | None = None,
    ) -> Cutout:
        margin = self._margin(scores.astype(np.float32))
        output_scale = np.divide(margin.shape[::-1] * 2, crop.canvas * 2)  # (x, y, x, y)
        size, place = mask_size(crop.region), np.array(crop.place)
        joints, confidence, certainty = None, 1.0, None
        if self._spec.joints is not None and landmarks is not None and presence is not None:
            chosen = landmarks.astype(float)[list(self._spec.joints)]
            for left, top, right, bottom in _whole(np.array(crop.greyed).reshape(-1, 4) * output_scale):
                margin[top:bottom, left:right] = -_MAX_DOUBT
            for left, top, right, bottom in _whole(_on_canvas(crop, neighbours) * output_scale):
                margin[top:bottom, left:right] -= _NEIGHBOUR_DOUBT
            margin -= _doubt(chosen[:, :2] * output_scale[:2], margin.shape)
            points = (chosen[:, :2] - place[:2]) * size / (place[2:] - place[:2])
            visibility = 0.5 + 0.5 * np.tanh(chosen[:, 3] / 2)  # the sigmoid, without overflow
            joints, confidence = np.column_stack([points, visibility]), float(presence.item())
            certainty = float(np.count_nonzero(margin > 2) / max(1, int(np.count_nonzero(margin > -2))))
        left, top, right, bottom = np.rint(place * output_scale).astype(int)
        mask = cv2.compare(cv2.resize(margin[top:bottom, left:right], size), np.zeros(1), cv2.CMP_GT)
        return Cutout(mask, crop.region, joints, confidence, certainty)

    def _margin(self, scores: np.ndarray) -> np.ndarray:
        """Positive on the person."""
        person = self._spec.person_class
        if scores.ndim == 2:  # PaddleSeg's default export ends in an argmax
            return (scores == person) - np.float32(0.5)
        if len(scores) == 1:
            return scores[0]
        return scores[person] - np.delete(scores, person, axis=0).max(axis=0)


def _strip(picture: Picture, box: np.ndarray, canvas: tuple[int, int]) -> Crop:
    """The box in the middle of a narrow canvas. A long stride is squeezed to fit, which the model hardly minds."""
    width, height = box[2:] - box[:2]
    rows = height * (1 + 2 * _STRIP_MARGIN)
    size = np.array([max(rows * canvas[0] / canvas[1], width + 2 * _STRIDE_SLACK * height), rows])
    corner, scale = (box[:2] + box[2:] - size) / 2, canvas / size
    # What lies outside the picture stays grey. Edges are even, so they are whole pixels in a half-size output.
    low = 2 * np.ceil(np.maximum(-corner * scale, 0) / 2)
    high = 2 * np.floor(np.minimum((picture.bounds[2:] - corner) * scale, canvas) / 2)
    left, top, right, bottom = map(int, (*low, *high))
    region = np.concatenate([corner + low / scale, corner + high / scale])
    return Crop(picture, region, (left, top, right, bottom), canvas)


def _not_the_person(crop: Crop, box: np.ndarray, neighbours: np.ndarray) -> tuple[tuple[int, int, int, int], ...]:
    """Rectangles of the canvas: all beside the upper body, and the neighbours wherever they are outside the box.

    MediaPipe cannot be told whom the box means, and joins on anyone whom it sees.
    """
    height, far = box[3] - box[1], np.inf
    left, top, right, bottom = box + _BOX_SLACK * height * np.array([-1, -1, 1, 1])
    legs = box[1] + _LEGS_FROM * height
    beside_body = [[-far, -far, left, legs], [right, -far, far, legs]]
    around = np.array(
        [[-far, legs, left, far], [right, legs, far, far], [left, -far, right, top], [left, bottom, right, far]]
    )
    lows, highs = np.maximum(around[:, None, :2], neighbours[:, :2]), np.minimum(around[:, None, 2:], neighbours[:, 2:])
    boxes = np.concatenate([beside_body, np.concatenate([lows, highs], axis=2).reshape(-1, 4)])
    return tuple(_whole(_on_canvas(crop, boxes)))


def _whole(boxes: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Boxes [N, 4] in whole pixels, without the empty ones."""
    return [(x0, y0, x1, y1) for x0, y0, x1, y1 in np.rint(boxes).astype(int).tolist() if x0 < x1 and y0 < y1]


def _on_canvas(crop: Crop, boxes: np.ndarray) -> np.ndarray:
    """Boxes [N, 4] in display pixels, as the parts of the canvas that they cover."""
    place = np.array(crop.place).reshape(2, 2)
    scale = (place[1] - place[0]) / (crop.region[2:] - crop.region[:2])
    corners = (boxes.reshape(-1, 2) - crop.region[:2]) * scale + place[0]
    return np.minimum(np.maximum(corners, 0), crop.canvas).reshape(-1, 4)


def _doubt(joints: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Logits to take from each pixel of a mask for lying far from the joints [17, (x, y)]."""
    points = np.rint(_FIGURE @ np.fmin(np.fmax(joints, -shape[0]), 2 * shape[0])).astype(np.int32)  # and no NaN
    off_skeleton = np.full(shape, 255, np.uint8)
    cv2.polylines(off_skeleton, [points[:2], *points[2:-4].reshape(4, 4, 2)], False, 0)
    cv2.fillPoly(off_skeleton, [points[-4:]], 0)
    doubt_per_px = _DOUBT_PER_HEIGHT * (1 + 2 * _STRIP_MARGIN) / shape[0]
    distances = cv2.distanceTransform(off_skeleton, cv2.DIST_L2, 3)
    return (doubt_per_px * distances - _DOUBT_PER_HEIGHT * _LIMB_RADIUS).clip(0, _MAX_DOUBT)
