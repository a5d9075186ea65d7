"""How the background moves from one detected frame to the next, so that a walker's own travel can be told from it."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from gaitlu.pipeline.video.frame import CameraMove, Frame

_WORK_PX = 320  # the longer side
_MAX_CORNERS, _MIN_CORNERS = 80, 12
_MAX_ERROR_PX = 5  # at that size. With more, the corners were lost.
_UNKNOWN = CameraMove(np.eye(2, 3), math.inf)


def measure_camera(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Fill `camera` of the frames that have detections."""
    before: tuple[np.ndarray, np.ndarray] | None = None  # the last small picture, and where its background is
    for frame in frames:
        if frame.detections is not None:
            picture = frame.picture
            scale = min(1, _WORK_PX / max(picture.width, picture.height))
            size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
            image = cv2.resize(picture.sample(picture.bounds, 2 * size[0], 2 * size[1]), size)
            frame.camera = _UNKNOWN if before is None or frame.starts_shot else _move(*before, image, scale)
            background = np.full(image.shape, 255, np.uint8)
            for left, top, right, bottom in (frame.detections[:, :4] * scale + [-4, -4, 4, 4]).clip(0).astype(int):
                background[top:bottom, left:right] = 0
            before = (image, background) if len(frame.detections) else None
        yield frame


def _move(before: np.ndarray, background: np.ndarray, after: np.ndarray, scale: float) -> CameraMove:
    corners = cv2.goodFeaturesToTrack(before, _MAX_CORNERS, 0.01, _WORK_PX // 24, mask=background)
    if corners is None:
        return _UNKNOWN
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(11, 11), maxLevel=3)
    start, end = corners[found == 1], moved[found == 1]
    if len(start) < _MIN_CORNERS:
        return _UNKNOWN
    matrix, _ = cv2.estimateAffinePartial2D(start, end, method=cv2.LMEDS)
    if matrix is None or not 0.8 < math.hypot(*matrix[0, :2]) < 1.25:
        return _UNKNOWN
    misses = np.linalg.norm(start @ matrix[:, :2].T + matrix[:, 2] - end, axis=1)
    error_px = float(np.percentile(misses, 70))
    return CameraMove(matrix / [1, 1, scale], error_px / scale) if error_px <= _MAX_ERROR_PX else _UNKNOWN
