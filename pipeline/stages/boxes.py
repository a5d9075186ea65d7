"""Geometry of boxes [..., (left, top, right, bottom)]."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[len(first), len(second)]."""
    sides = np.minimum(first[:, None, 2:4], second[None, :, 2:4]) - np.maximum(first[:, None, :2], second[None, :, :2])
    return np.maximum(sides, 0).prod(axis=2)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = shared_areas(first, second)
    return shared / (areas(first)[:, None] + areas(second)[None] - shared + 1e-9)


def grown(box: np.ndarray, share: float, bounds: np.ndarray) -> np.ndarray:
    """The box with a share of its size added on each side, within `bounds`."""
    margin = share * (box[2:] - box[:2])
    return np.concatenate([np.maximum(box[:2] - margin, bounds[:2]), np.minimum(box[2:] + margin, bounds[2:])])
