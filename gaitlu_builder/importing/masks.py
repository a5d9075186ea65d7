"""What a mask's values mean. However a segmenter wrote it, it becomes a body of 255 on a background of 0.

The background is the colour of most of the border, and the body is what differs from it. That one rule covers palettes,
black on white, 0 and 1, and part labels. A plain mask passes through unchanged, with its grey edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gaitlu.pipeline.stages.normalise import SIZE_PX

SAMPLE_FRAMES = 5  # a sequence's coding is judged on this many frames
_MOST_LABELS = 40  # human parsers have up to 25 classes; a soft edge has far more values
_SHADOW = 127  # in the masks of OpenCV's background subtractors
_LEAST_SOLID_SHARE = 0.4  # of a body's inside, at full value. A mask has nearly all of it, and a photograph little.
_MOST_HAZE = 0.25  # faint pixels away from the body, for each pixel of the body
_MOST_FAINT_ROWS = 3  # above and below the body together. Resizing leaves one or two.
_LEVELS = np.arange(256)


class MaskError(ValueError):
    """Why these pixels are not a mask of one person."""


@dataclass(frozen=True)
class Coding:
    background: tuple[int, int, int] = (0, 0, 0)
    table: np.ndarray | None = None  # the mask's value for each distance from the background
    note: str | None = None  # what was found, for the user. None for a plain mask.

    def decode(self, image: np.ndarray) -> np.ndarray:
        """uint8 [height, width] from the result of `as_uint8`."""
        if self.note and is_uniform(image):
            return np.zeros(image.shape[:2], np.uint8)
        distance = _distance(image, self.background)
        return distance if self.table is None else cv2.LUT(distance, self.table)


def as_uint8(image: np.ndarray) -> np.ndarray:
    """One frame of any type as uint8 [height, width], or [height, width, 3] if it has colour."""
    if image.dtype != np.uint8:
        image = _scaled(image)
    if image.ndim == 3 and image.shape[2] == 4:
        colour, alpha = image[..., :3], image[..., 3]
        is_cut_out = not is_uniform(alpha) or (not alpha.any() and is_uniform(colour))
        image = alpha if is_cut_out else colour
    if image.ndim == 3 and all(np.array_equal(image[..., 0], image[..., c]) for c in range(1, image.shape[2])):
        image = image[..., 0]
    return np.ascontiguousarray(image)


def is_uniform(image: np.ndarray) -> bool:
    return bool((image == image[0, 0]).all())


def infer_coding(frames: Sequence[np.ndarray], lossy: bool = False) -> Coding:
    """The coding of a sequence, from some of its frames that are not uniform."""
    background = _border_colour(frames)
    distances = [_distance(frame, background) for frame in frames]
    counts = np.sum([cv2.calcHist([frame], [0], None, [256], [0, 256]) for frame in distances], axis=0).ravel()
    values = np.flatnonzero(counts[1:]) + 1  # those that differ from the background
    found = []
    if any(background):
        found.append("a dark body on a light background" if min(background) > 127 else "a background that is not 0")
    table = None
    if values.tolist() == [255]:
        pass
    elif not lossy and len(values) <= _MOST_LABELS and _are_labels(distances, values):
        _require_one_body(frames, distances, values)
        table = 255 * (_LEVELS > 0)
        found.append("part labels" if len(values) > 1 else "a body that is not 255")
    else:
        level = _body_level(distances, lossy)
        if lossy or _is_hazy(distances, level):
            table = 255 * (level / 2 < _LEVELS)
            found.append("noise around the body")
        elif values[-1] < 255:
            table = np.rint(_LEVELS * 255 / values[-1]).clip(max=255)
            found.append("a body that is not 255")
    coding = Coding(background, None if table is None else table.astype(np.uint8), " and ".join(found) or None)
    if all(_is_framed(coding.decode(frame) > 127) for frame in frames):
        raise MaskError("its masks have a border or bars around them, which would pass for the body; crop those first")
    return coding


def _scaled(image: np.ndarray) -> np.ndarray:
    """Whole numbers up to 255 are kept. Fractions up to 1, and 16-bit values, are brought to that range."""
    low, high = float(image.min()), float(image.max())
    unit = 255 if image.dtype.kind in "bf" and high < 1.5 else min(255 / max(high, 1), 1)
    # Cubic resizing overshoots a little. Values further below zero are logits, or not a picture.
    if not np.isfinite([low, high]).all() or low < (-0.25 * high if image.dtype.kind == "f" else 0):
        raise MaskError(f"its values run from {low:g} to {high:g}, so it is not a mask; threshold it first")
    scaled = image * np.float32(unit)
    return np.asarray((np.rint if image.dtype.kind == "f" else np.ceil)(scaled).clip(0, 255), np.uint8)


def _border_colour(frames: Sequence[np.ndarray]) -> tuple[int, int, int]:
    """The median of the top and the sides. The bottom is left out, since a body is often cut off there."""
    edges = [edge for frame in frames for edge in (frame[0], frame[:, 0], frame[:, -1])]
    if any(edge.ndim == 2 for edge in edges):
        edges = [np.broadcast_to(edge.reshape(len(edge), -1), (len(edge), 3)) for edge in edges]
    border = np.sort(np.concatenate(edges), axis=0, kind="stable")
    first, second, third = np.broadcast_to(border[len(border) // 2], 3).tolist()
    return first, second, third


def _distance(image: np.ndarray, background: tuple[int, int, int]) -> np.ndarray:
    """uint8 [height, width]: how far each pixel is from the background, in the channel where it is furthest."""
    if image.ndim == 2 and not any(background):
        return image
    channels = cv2.split(image) if image.ndim == 3 else [image] * 3
    return np.asarray(np.maximum.reduce([cv2.absdiff(c, np.full_like(c, v)) for c, v in zip(channels, background)]))


def _are_labels(distances: list[np.ndarray], values: np.ndarray) -> bool:
    """Labels fill areas, whereas the in-between values of a soft mask lie along its edge."""
    if len(values) == 1 or values[-1] <= _MOST_LABELS:
        return True
    square = np.ones((3, 3), np.uint8)
    flat = sum(
        np.count_nonzero(
            (cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, square) == 0) & (frame > 0) & (frame < values[-1])
        )
        for frame in distances
    )
    return bool(flat > 0.02 * sum(map(np.count_nonzero, distances)))


def _require_one_body(frames: Sequence[np.ndarray], distances: list[np.ndarray], values: np.ndarray) -> None:
    if values.tolist() == [_SHADOW, 255]:
        raise MaskError(f"its masks hold {_SHADOW} beside 255, which may be shadow or body; threshold them first")
    if sum(_shows_several(frame, distance > 0) for frame, distance in zip(frames, distances)) > len(frames) / 2:
        raise MaskError("its masks label several separate people or things; keep one person in each sequence")


def _shows_several(frame: np.ndarray, body: np.ndarray) -> bool:
    """Whether the labels are those of people or things, and not of one body's parts."""
    rows, columns = np.nonzero(body)
    labels = frame[body] if frame.ndim == 2 else frame[body] @ np.array([1, 256, 256**2])
    # Parts touch. A belt or a collar can split a body, but its pieces then lie above one another.
    pieces = cv2.connectedComponents(body.view(np.uint8))[1][body]
    largest = pieces == np.bincount(pieces).argmax()
    beside = (columns < columns[largest].min()) | (columns > columns[largest].max())
    if np.mean(beside & ~np.isin(labels, labels[largest])) > 0.1:
        return True
    # People can touch too. Unlike parts, they stand side by side, each about as tall as the whole.
    distinct, areas = np.unique(labels, return_counts=True)
    large = (labels == label for label in distinct[areas > 0.1 * len(labels)])
    centres = [columns[part].mean() for part in large if np.ptp(rows[part]) > 0.7 * np.ptp(rows)]
    return len(centres) > 1 and bool(np.ptp(centres) > 0.2 * np.ptp(columns))


def _is_framed(body: np.ndarray) -> bool:
    """Whether the "body" is a border or bars, or the picture inside them: wide, and straight along its whole top."""
    left, top, width, height = cv2.boundingRect(body.view(np.uint8))
    box = body[top : top + height, left : left + width]
    return bool(2 * width > body.shape[1] and box[0].all() and box[-1].mean() > 0.5 and not box.all())


def _body_level(distances: list[np.ndarray], lossy: bool) -> float:
    """The value of the body's inside, which in a mask is even."""
    brightest = max(int(frame.max()) for frame in distances)
    square = np.ones((5, 5), np.uint8)
    inside = np.concatenate(
        [frame[cv2.erode((frame > brightest // 10).view(np.uint8), square).view(bool)] for frame in distances]
    )
    if len(inside) == 0:
        return brightest
    level = int(np.sort(inside, kind="stable")[len(inside) * 19 // 20])
    if np.count_nonzero(inside >= (0.9 if lossy else 0.975) * level) < _LEAST_SOLID_SHARE * len(inside):
        raise MaskError("its frames have many shades, like photographs or averages, so they are not masks")
    return level


def _height(mask: np.ndarray) -> int:
    rows = np.flatnonzero(mask.any(axis=1))
    return int(rows[-1] - rows[0] + 1) if len(rows) else 0


def _is_hazy(distances: list[np.ndarray], level: float) -> bool:
    """Whether faint pixels lie far from the body, or would set the height to which it is scaled."""
    if len(distances[0]) != SIZE_PX:
        faint, solid = (np.array([_height(frame > least) for frame in distances]) for least in (0, level / 2))
        if np.median(faint - solid) > _MOST_FAINT_ROWS:
            return True
    square = np.ones((5, 5), np.uint8)
    bodies = [(frame > level / 8).view(np.uint8) for frame in distances]
    haze = sum(np.count_nonzero(frame[cv2.dilate(body, square) == 0]) for frame, body in zip(distances, bodies))
    return bool(haze > _MOST_HAZE * sum(map(np.count_nonzero, bodies)))
