"""The colours of someone's clothes, which tell neighbours apart for a few seconds. They are never stored."""

import cv2
import numpy as np

from gaitlu.pipeline.video.picture import Picture

_BANDS = 4  # head and shoulders, trunk, thighs, shins
_BAND_ROWS, _COLUMNS = 8, 16
_QUANTILES = np.array([1 / 6, 1 / 2, 5 / 6])
_CHROMA_WEIGHT = 3  # U and V span a third of Y's range in everyday clothes


def box_colours(picture: Picture, box: np.ndarray) -> np.ndarray:
    """Of the middle of a box, which is mostly person."""
    inset = (box[2:] - box[:2]) * [1 / 4, 1 / 16]
    return _colours(picture, np.concatenate([box[:2] + inset, box[2:] - inset]), None)


def mask_colours(picture: Picture, region: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Of the pixels under a mask that covers `region` and is not empty."""
    left, top, width, height = cv2.boundingRect(mask)
    scale = (region[2:] - region[:2]) / mask.shape[::-1]
    body = (region[:2] + np.array([[left, top], [left + width, top + height]]) * scale).ravel()
    inside = cv2.resize(mask[top : top + height, left : left + width], (_COLUMNS, _BANDS * _BAND_ROWS)) > 127
    return _colours(picture, body, inside.reshape(_BANDS, -1))


def colour_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis. One person a second later is typically 25 away, and a passer-by 100."""
    return np.abs(first - second).sum(axis=-1)


def _colours(picture: Picture, region: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    """Three quantiles of Y, U and V in each band: float32 [36]."""
    pixels = picture.yuv(region, _COLUMNS, _BANDS * _BAND_ROWS).reshape(_BANDS, -1, 3)
    counts = np.full(_BANDS, pixels.shape[1])
    if inside is not None:
        pixels |= ~inside[..., None] * np.uint8(255)  # they sort to the end
        counts = inside.sum(axis=1)
    ranks = (counts[:, None] * _QUANTILES).astype(int)
    colours = np.sort(pixels, axis=1, kind="stable")[np.arange(_BANDS)[:, None], ranks].astype(np.float32)
    colours[..., 0] = 20 * np.sqrt(colours[..., 0])  # a few levels tell dark coats apart, and mean nothing on white
    colours[..., 1:] *= _CHROMA_WEIGHT
    return colours.ravel() / ranks.size
