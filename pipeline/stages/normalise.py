"""Size normalisation as the gait benchmarks do it: 64 rows tall, centred on the median column."""

from dataclasses import dataclass

import cv2
import numpy as np

SIZE_PX = 64
MIN_PIXEL_SUM = 10_000  # about 39 white pixels


@dataclass(frozen=True)
class Alignment:
    """Where a silhouette was cut from its mask, so that joints and pictures can follow it."""

    top: int
    height: int
    mask_width: int
    scaled_width: int
    centre: int

    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Mask coordinates [..., 2] as (x, y) in the silhouette. A pixel's corner, not its centre, is whole."""
        scale = np.array([self.scaled_width / self.mask_width, SIZE_PX / self.height])
        return (points - [0, self.top]) * scale - [self.centre - SIZE_PX // 2, 0]

    def move_image(self, image: np.ndarray) -> np.ndarray:
        """A one-channel picture of the mask's size, cut and scaled as the mask was."""
        body = image[self.top : self.top + self.height]
        return _cut(cv2.resize(body, (self.scaled_width, SIZE_PX), interpolation=cv2.INTER_AREA), self.centre)


def normalise(mask: np.ndarray) -> tuple[np.ndarray, Alignment] | None:
    """A uint8 mask (0 to 255) as a 64x64 silhouette with grey edges, or None where the benchmarks drop it."""
    row_sums = cv2.reduce(mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    if row_sums.sum() <= MIN_PIXEL_SUM:
        return None
    rows = np.flatnonzero(row_sums)
    body = mask[rows[0] : rows[-1] + 1]
    width = int(SIZE_PX * (body.shape[1] / body.shape[0]))
    if width == 0:
        return None
    scaled = cv2.resize(body, (width, SIZE_PX), interpolation=cv2.INTER_CUBIC)
    running = scaled.sum(axis=0).cumsum()
    centre = int(np.searchsorted(running, running[-1] / 2, side="right"))
    if not 0 < centre < width:
        return None
    return _cut(scaled, centre), Alignment(int(rows[0]), len(body), mask.shape[1], width, centre)


def crop_width(silhouettes: np.ndarray, width: int) -> np.ndarray:
    """The middle `width` columns of [..., 64, W], as a view."""
    margin = (silhouettes.shape[-1] - width) // 2
    return silhouettes[..., margin : margin + width]


def pad_width(silhouettes: np.ndarray) -> np.ndarray:
    """[..., 64, W] centred in black, 64 wide."""
    if silhouettes.shape[-1] == SIZE_PX:
        return silhouettes
    padded = np.zeros((*silhouettes.shape[:-1], SIZE_PX), silhouettes.dtype)
    crop_width(padded, silhouettes.shape[-1])[...] = silhouettes
    return padded


def _cut(scaled: np.ndarray, centre: int) -> np.ndarray:
    left = centre - SIZE_PX // 2
    part = scaled[:, max(left, 0) : left + SIZE_PX]
    silhouette = np.zeros((SIZE_PX, SIZE_PX), np.uint8)
    silhouette[:, max(-left, 0) : max(-left, 0) + part.shape[1]] = part
    return silhouette
