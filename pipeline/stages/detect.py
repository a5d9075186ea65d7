"""Stage 2: find people, a few times a second, with an Ultralytics model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.models.network import Network, run_by_canvas
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.picture import Crop, Picture

_NMS_IOU = 0.6
# A small video is shrunk below `size_px` as long as the shortest person worth keeping stays this tall.
_SMALLEST_PERSON_PX = 40
_SMALLEST_SIZE_PX = 320
_MAX_SQUEEZE = 0.03  # of the shorter side, to spare a row of strides that would be mostly padding: 640x352 for 16:9


class DetectSettings(Settings):
    model: str = "yolov8n"  # an Ultralytics name, or a .pt file
    rate_hz: float = Field(default=6, gt=0)  # boxes between detections are interpolated
    # the most that the detector sees of the longer side
    size_px: int = Field(default=640, ge=64, le=2560, multiple_of=32)
    min_score: float = Field(default=0.1, gt=0, lt=1)
    # on an x86 processor: twice as fast, and boxes move by under 0.5% of their height
    int8: bool = True


@dataclass(frozen=True)
class DetectorSpec:
    """How to read a model's output."""

    # anchors: [4 + classes, anchors] of centre, size and scores. ranked: [N, (corners, score, class)].
    # relative: like ranked, with centre and size as shares of a square, stretched picture (RT-DETR).
    layout: Literal["anchors", "ranked", "relative"]
    person_class: int
    stride_px: int

    def select(self, output: Any) -> Any:
        """The part of a batch's output that concerns people. It takes tensors too, to spare a copy off the GPU."""
        return output[:, [0, 1, 2, 3, 4 + self.person_class]] if self.layout == "anchors" else output[..., :6]


class Detector:
    def __init__(self, spec: DetectorSpec, network: Network) -> None:
        self._spec, self._network = spec, network

    def __call__(self, pictures: Sequence[Picture], settings: DetectSettings, min_height_px: int) -> list[np.ndarray]:
        """For each picture, [N, (left, top, right, bottom, score)]."""
        crops = [self._crop(picture, settings.size_px, min_height_px) for picture in pictures]
        outputs = run_by_canvas(self._network, crops)
        return [self._read(output[0], crop, settings.min_score) for output, crop in zip(outputs, crops)]

    def _crop(self, picture: Picture, size_px: int, min_height_px: int) -> Crop:
        if self._spec.layout == "relative":
            return Crop.fitted(picture, picture.bounds, (size_px, size_px), stretch=True)
        longer = max(picture.width, picture.height)
        enough_px = max(longer * _SMALLEST_PERSON_PX / min_height_px, _SMALLEST_SIZE_PX)
        strides = math.ceil(min(size_px, enough_px) / self._spec.stride_px) / longer
        exact = picture.bounds[2:] * strides
        squeezed = np.ceil(exact * (1 - _MAX_SQUEEZE))
        whole = np.where(exact == exact.max(), np.rint(exact), squeezed)
        width, height = (int(side) * self._spec.stride_px for side in whole)
        return Crop.fitted(picture, picture.bounds, (width, height), stretch=bool((whole < exact - 1e-6).any()))

    def _read(self, output: np.ndarray, crop: Crop, min_score: float) -> np.ndarray:
        layout = self._spec.layout
        rows = output.T if layout == "anchors" else output[output[:, 5] == self._spec.person_class]
        rows = rows[rows[:, 4] >= min_score].astype(float)
        corners = rows[:, :4].reshape(-1, 2, 2)
        if layout != "ranked":
            corners = corners[:, :1] + corners[:, 1:] * [[-0.5], [0.5]]
        if layout == "relative":
            corners = corners * crop.canvas
        boxes = crop.to_display(corners).clip(0, crop.picture.bounds[2:]).reshape(-1, 4)
        sizes = boxes[:, 2:] - boxes[:, :2]
        kept = cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], sizes]).tolist(), rows[:, 4].tolist(), 0, _NMS_IOU)
        best = np.array(kept, np.int64)
        return np.column_stack([boxes, rows[:, 4]])[best[(sizes[best] >= 1).all(axis=1)]]


def detection_step(fps: float, settings: DetectSettings) -> int:
    return max(1, round(fps / settings.rate_hz))


def choose_frames(frames: Iterable[Frame], step: int) -> Iterator[tuple[Frame, bool]]:
    """Whether to detect on each frame: every `step`th, and both ends of a shot, so that no box is extrapolated."""
    last: Frame | None = None
    position = 0
    for frame in frames:
        if last is not None:
            yield last, position % step == 0 or frame.starts_shot
        position = 0 if frame.starts_shot else position + 1
        last = frame
    if last is not None:
        yield last, True


def choose_between(frames: Iterable[Frame], step: int, min_score: float) -> Iterator[tuple[Frame, bool]]:
    """After a sparse first pass: every `step`th frame between two detected ones, if either showed a person."""
    between: list[Frame] = []
    person_before = False
    for frame in frames:
        if frame.detections is None:
            between.append(frame)
            continue
        person_now = bool((frame.detections[:, 4] >= min_score).any())
        for position, earlier in enumerate(between, start=1):
            yield earlier, (person_before or person_now) and position % step == 0
        yield frame, False
        between, person_before = [], person_now
