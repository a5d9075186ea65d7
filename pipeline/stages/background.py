"""The fixed-camera front end of the GOFN paper: background subtraction and morphology, with no model."""

from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from pydantic import Field

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.boxes import grown
from gaitlu.pipeline.stages.segment import BOX_MARGIN, Cutout, mask_size
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.picture import Picture

_SAMPLES = 13  # pictures in a median
_MAX_WORK_PX = 960  # the longer side at which the picture is compared
_MIN_BLOB_PX = 16
_MAX_BREAK_PX = 31
_SHADOW_SLOPE = 5  # a shadow's edge takes at least a fifth of the body's height to reach the body's contrast
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_WHOLE_SHARE = 0.95
_MAX_HELD_BYTES = 600 * 2**20


class BackgroundSettings(Settings):
    # The background is the median over this long. Whoever covers a spot for half of it becomes background there.
    window_s: float = Field(default=8, ge=1, le=60)
    threshold: int = Field(default=15, ge=1, le=254)  # in grey levels; lower finds paler clothes, and more shadow


def subtract_background(frames: Iterable[Frame], settings: BackgroundSettings, fps: float) -> Iterator[Frame]:
    """Fill `foreground` and `detections` of every frame. Looks half a window ahead, and a whole one at the start."""
    step = max(1, round(settings.window_s * fps / _SAMPLES))
    samples: deque[np.ndarray] = deque(maxlen=_SAMPLES)
    held: deque[Frame] = deque()
    position = 0

    def release(count: int) -> Iterator[Frame]:
        background = _median(list(samples)) if count > 0 else np.empty(0)
        for _ in range(count):
            frame = held.popleft()
            frame.foreground = _foreground(_image(frame.picture), background, settings.threshold)
            frame.detections = _blobs(frame.foreground, frame.picture)
            yield frame

    for frame in frames:
        if frame.starts_shot:
            yield from release(len(held))
            samples.clear()
            position = 0
        held.append(frame)
        if position % step == 0:
            samples.append(_image(frame.picture))
            room = _MAX_HELD_BYTES // sum(plane.nbytes for plane in frame.picture.planes)
            if len(samples) == _SAMPLES or len(held) > room:
                yield from release(len(held) - min(step * (_SAMPLES // 2), room))
        position += 1
    yield from release(len(held))


def cut_out(frame: Frame, box: np.ndarray) -> Cutout:
    assert frame.foreground is not None
    region = grown(box, BOX_MARGIN, frame.picture.bounds)
    width, height = mask_size(region)
    scale = np.divide(frame.foreground.shape[::-1], frame.picture.bounds[2:])
    step = (region[2:] - region[:2]) * scale / (width, height)
    matrix = np.column_stack([np.diag(step), region[:2] * scale + step / 2 - 0.5])
    smooth = cv2.warpAffine(frame.foreground, matrix, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return Cutout(cv2.threshold(smooth, 127, 255, cv2.THRESH_BINARY)[1], region)


def _image(picture: Picture) -> np.ndarray:
    scale = min(1, _MAX_WORK_PX / max(picture.width, picture.height))
    return picture.yuv(picture.bounds, round(picture.width * scale), round(picture.height * scale))


def _median(images: list[np.ndarray]) -> np.ndarray:
    """A selection sort of whole images, which is twenty times as fast as `np.median`."""
    for done in range(len(images) // 2 + 1):
        for other in range(done + 1, len(images)):
            images[done], images[other] = cv2.min(images[done], images[other]), cv2.max(images[done], images[other])
    return images[len(images) // 2]


def _foreground(image: np.ndarray, background: np.ndarray, threshold: int) -> np.ndarray:
    # Cameras change their exposure when someone walks in. Most of the picture is background, so a median finds it.
    gain = _middle((image[::8, ::8, 0] + 1.0) / (background[::8, ::8, 0] + 1.0))
    expected = cv2.transform(background, np.diag([gain, 1, 1]))
    # Even a tripod sways. What lies within the range of a pixel's neighbours in the background has not changed.
    beyond = cv2.subtract(image, cv2.dilate(expected, _NEIGHBOURS)) + cv2.subtract(
        cv2.erode(expected, _NEIGHBOURS), image
    )
    difference = cv2.transform(beyond, np.ones((1, 3)))
    noise = _middle(cv2.absdiff(image[::8, ::8, 0], expected[::8, ::8, 0]))
    changed = cv2.medianBlur(cv2.threshold(difference, threshold, 255, cv2.THRESH_BINARY)[1], 3)
    mask = np.zeros(changed.shape, np.uint8)
    # A shirt or trousers of the background's shade leave a body in pieces, one above the other.
    stacked = _closed(changed, _MAX_BREAK_PX, 1)
    for left, top, width, height in _rectangles(cv2.dilate(stacked, np.ones((5, 7), np.uint8))):
        area = np.s_[top : top + height, left : left + width]
        contrast = float(np.percentile(difference[area][changed[area] > 0], 90))
        # Within a body's bounds, fainter changes count too: down to the noise, if the body itself is faint.
        faint = min(threshold, max(contrast / 10, noise + 2))
        mask[area] |= _body(difference[area], expected[area][..., 0], image[area][..., 0], contrast, faint)
    return mask


def _body(difference: np.ndarray, expected: np.ndarray, seen: np.ndarray, contrast: float, faint: float) -> np.ndarray:
    """One blob without its shadow, which darkens the background gradually and by less than half."""
    height, width = difference.shape
    ramp = np.arange(width, dtype=np.float32) * np.float32(_SHADOW_SLOPE * contrast / height)
    # The most of the difference that can build up along a row, from both ends, without a steep step.
    gradual = np.minimum(
        np.minimum.accumulate(difference - ramp, axis=1) + ramp,
        np.minimum.accumulate((difference + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp,
    )
    shadow = np.minimum(gradual, expected / 2) * (seen < expected)
    body = cv2.medianBlur(((difference > faint) & (difference - shadow > 0.7 * faint)) * np.uint8(255), 3)
    # A flat streak that runs away from the body is an edge of the background, moved by the camera's sway.
    upright = cv2.erode(body, np.ones((height // 16 | 1, 1), np.uint8))
    body = cv2.bitwise_and(body, cv2.dilate(upright, np.ones((height // 5 | 1, height // 5 | 1), np.uint8)))
    # Shins and shoes often match the floor, so small breaks are always bridged there.
    body[-height // 4 :] = _closed(body[-height // 4 :], height // 10, 1)
    # Higher up, bridging also fills the neck and joins neighbours. It is kept for a lone body in pieces.
    whole = any(rows >= _WHOLE_SHARE * cv2.boundingRect(body)[3] for *_, rows in _rectangles(body))
    if whole or width > height:
        return _closed(body, 3, 1)
    if 3 * cv2.boundingRect(body[: height // 2])[2] < height:
        body[: height // 2] = _closed(body[: height // 2], 1, height // 8)  # not lower: between the legs lies shadow
    return _closed(body, height // 10, 1)


def _closed(mask: np.ndarray, rows: int, columns: int) -> np.ndarray:
    kernel = np.ones((rows | 1, columns | 1), np.uint8)
    return cv2.bitwise_or(mask, cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel, borderValue=0))


def _middle(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def _rectangles(mask: np.ndarray) -> list[tuple[int, ...]]:
    """Left, top, width and height of each blob that could be a person."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [tuple(rectangle) for rectangle in map(cv2.boundingRect, outlines) if rectangle[3] >= _MIN_BLOB_PX]


def _blobs(mask: np.ndarray, picture: Picture) -> np.ndarray:
    boxes = np.array(_rectangles(mask), float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    scale = picture.bounds[2:] / mask.shape[::-1]
    return np.column_stack([boxes * np.tile(scale, 2), np.ones(len(boxes))])
