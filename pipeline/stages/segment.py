"""Stage 5: cut each person out of their crop. One piece of code serves every model, led by its description."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.models.network import Network, run_by_canvas
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.boxes import grown
from gaitlu.pipeline.video.picture import Crop, Picture

BOX_MARGIN = 0.1  # on each side, as a share of the box. Detectors clip hands and feet.
MASK_HEIGHT_PX = 192  # three times the silhouette: finer changes nothing after normalisation


class SegmentSettings(Settings):
    model: str = "mediapipe-lite"  # a name, a MediaPipe Pose .tflite, or a PaddleSeg folder, .zip or .onnx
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
    the probability that a person is there.
    """

    canvas: tuple[int, int]
    stretch: bool = False
    person_class: int = 0
    strip_px: int | None = None  # a narrower, faster canvas that the model also takes
    joints: tuple[int, ...] | None = None  # the landmarks that are COCO's 17 joints


@dataclass(frozen=True)
class Cutout:
    mask: np.ndarray  # uint8, 0 or 255, covering `region`
    region: np.ndarray  # left, top, right, bottom in display pixels
    joints: np.ndarray | None = None  # [17, (x, y, visibility)] in the mask's pixels
    confidence: float = 1.0


def mask_size(region: np.ndarray) -> tuple[int, int]:
    return max(1, round(MASK_HEIGHT_PX * (region[2] - region[0]) / (region[3] - region[1]))), MASK_HEIGHT_PX


class Segmenter:
    def __init__(self, spec: SegmenterSpec, network: Network) -> None:
        self._spec, self._network = spec, network

    def __call__(self, people: Sequence[tuple[Picture, np.ndarray]]) -> list[Cutout]:
        crops = [self._crop(picture, box) for picture, box in people]
        return [self._read(crop, *outputs) for crop, outputs in zip(crops, run_by_canvas(self._network, crops))]

    def _crop(self, picture: Picture, box: np.ndarray) -> Crop:
        spec, region = self._spec, grown(box, BOX_MARGIN, picture.bounds)
        half_strip = (region[3] - region[1]) * (spec.strip_px or 0) / spec.canvas[1] / 2
        if spec.strip_px is None or (box[2] - box[0]) * (1 + BOX_MARGIN) > 2 * half_strip:
            return Crop.fitted(picture, region, spec.canvas, spec.stretch)
        # The picture fills the strip, since in mid-stride the feet reach out of an interpolated box.
        middle = (box[0] + box[2]) / 2
        region[0], region[2] = max(middle - half_strip, 0), min(middle + half_strip, picture.width)
        return Crop.fitted(picture, region, (spec.strip_px, spec.canvas[1]))

    def _read(
        self, crop: Crop, scores: np.ndarray, landmarks: np.ndarray | None = None, presence: np.ndarray | None = None
    ) -> Cutout:
        margin = self._margin(scores.astype(np.float32, copy=False))
        output_scale = np.tile(np.divide(margin.shape[::-1], crop.canvas), 2)
        left, top, right, bottom = np.rint(crop.place * output_scale).astype(int)
        size = mask_size(crop.region)
        mask = cv2.compare(cv2.resize(margin[top:bottom, left:right], size), np.zeros(1), cv2.CMP_GT)
        if self._spec.joints is None or landmarks is None or presence is None:
            return Cutout(mask, crop.region)
        chosen = landmarks.astype(float)[list(self._spec.joints)]
        place = np.array(crop.place)
        points = (chosen[:, :2] - place[:2]) * size / (place[2:] - place[:2])
        visibility = 0.5 + 0.5 * np.tanh(chosen[:, 3] / 2)  # the sigmoid, without overflow
        return Cutout(mask, crop.region, np.column_stack([points, visibility]), float(presence.item()))

    def _margin(self, scores: np.ndarray) -> np.ndarray:
        """Positive on the person."""
        person = self._spec.person_class
        if scores.ndim == 2:  # PaddleSeg's default export ends in an argmax
            return (scores == person) - np.float32(0.5)
        if len(scores) == 1:
            return scores[0]
        return scores[person] - np.delete(scores, person, axis=0).max(axis=0)
