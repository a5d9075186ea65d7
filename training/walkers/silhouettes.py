"""Aligned silhouettes of a rendered walker, clean or with the faults of real masks."""

import cv2
import numpy as np

from gaitlu.pipeline.stages.normalise import normalise
from gaitlu.training.walkers.body import Walker, pose
from gaitlu.training.walkers.camera import Camera, paint


def render_silhouettes(
    walker: Walker,
    view_deg: float | np.ndarray,
    frames: int,
    *,
    fps: float = 25.0,
    elevation_deg: float = 8.0,
    distance_m: float = 8.0,
    height_px: int = 96,
    phase: float = 0.0,
    noise: np.random.Generator | None = None,
    litter_share: float = 0.25,
) -> np.ndarray:
    """uint8 [frames, 64, 64], as filmed by a camera that follows the walker.

    `view_deg` is one angle or one a frame: 0 faces the camera and 90 walks to the right. `height_px` is the body's
    height before alignment. With `noise`, the camera is slightly askew and the masks are damaged, and
    `litter_share` is the chance of stray specks.
    """
    side = round(1.3 * height_px)
    elevation = np.radians(elevation_deg)
    camera = Camera(
        width_px=side,
        height_px=side,
        focal_px=height_px * distance_m / walker.height_m,
        above_ground_m=walker.height_m / 2 + distance_m * np.sin(elevation),
        pitch_deg=elevation_deg,
        roll_deg=noise.normal(0, 2) if noise else 0.0,
        stretch=noise.uniform(0.9, 1.12) if noise else 1.0,
    )
    shape = pose(walker, phase + np.arange(frames) / (fps * walker.cycle_s))
    ground = np.tile([0, distance_m * np.cos(elevation)], (frames, 1))
    outlines, _ = camera.outlines(shape, ground, np.broadcast_to(view_deg, frames))

    # The frames are one tall picture, so that each step of the damage is one call.
    strip = np.zeros((frames * side, side), np.uint8)
    stacked = (outlines + np.arange(frames)[:, None, None, None] * [0, side]).reshape(-1, *outlines.shape[2:])
    paint(strip, stacked, [(255,)] * len(stacked))
    clean = strip.reshape(frames, side, side)
    masks = _damage(clean, outlines, height_px, noise) if noise else clean
    if noise and noise.random() < litter_share:
        masks = _litter(masks, noise)
    silhouettes = np.zeros((frames, 64, 64), np.uint8)
    for silhouette, mask in zip(silhouettes, masks):
        if aligned := normalise(mask):
            silhouette[:] = aligned[0]
    return silhouettes


def _damage(clean: np.ndarray, outlines: np.ndarray, height_px: int, rng: np.random.Generator) -> np.ndarray:
    """Shadows, lost feet, holes, and an outline that is too fat, too thin or ragged."""
    masks = clean.copy()
    frames, side, _ = masks.shape
    middle, sole = side // 2, int(np.median(outlines[..., 1].max(axis=(1, 2))))
    if rng.random() < 0.25:
        centre = (middle + round(rng.normal(0, 0.06) * height_px), sole - round(0.015 * height_px))
        axes = (round(rng.uniform(0.05, 0.2) * height_px), round(rng.uniform(0.01, 0.03) * height_px))
        for mask in masks[: rng.integers(frames // 2, frames + 1)]:
            cv2.ellipse(mask, centre, axes, 0, 0, 360, (255,), -1)
    elif rng.random() < 0.25:
        masks[:, sole - round(rng.uniform(0.01, 0.1) * height_px) :] = 0
    for _ in range(rng.poisson(0.8)):  # where clothes match the background, a hole lasts for several frames
        centre = (middle + round(rng.normal(0, 0.06) * height_px), sole - round(rng.random() * height_px))
        axes = (round(rng.uniform(0.02, 0.08) * height_px), round(rng.uniform(0.02, 0.08) * height_px))
        first = rng.integers(frames)
        for mask in masks[max(first - frames // 2, 0) : first + frames // 2]:
            cv2.ellipse(mask, centre, axes, 0, 0, 360, (0,), -1)

    soft = cv2.GaussianBlur(masks.reshape(-1, side), (0, 0), height_px * rng.uniform(0.007, 0.02))
    cells = int(rng.integers(10, 30))
    level = rng.normal(rng.uniform(75, 175), rng.uniform(5, 50), (frames * cells, cells)).clip(20, 250)
    threshold = cv2.resize(level.astype(np.uint8), soft.shape[::-1], interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.compare(soft, threshold, cv2.CMP_GT)).reshape(masks.shape)


def _litter(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stray specks around the body, which the benchmarks leave in. Alignment then shrinks the body and shifts it."""
    frames, side, _ = masks.shape
    above, below = (round(side * reach * rng.random() ** 2) for reach in (1.3, 0.6))
    littered = np.pad(masks, ((0, 0), (above, below), (side // 4, side // 4)))
    for _ in range(rng.integers(2, 25)):
        top, left = rng.integers(littered.shape[1:])
        height, width = rng.permutation([int(rng.integers(1, 4)), 1 + int(side * 0.3 * rng.random() ** 3)])
        littered[rng.random(frames) < rng.uniform(0.1, 1.2), top : top + height, left : left + width] = 255
    return littered
