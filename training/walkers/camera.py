"""A pinhole camera, and the outlines of a body's parts in its picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from gaitlu.training.walkers.body import Shape

_SUBPIXEL_BITS = 4
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


@dataclass(frozen=True)
class Camera:
    """It stands over the origin and faces along y. On the ground x runs to its right, and z is up."""

    width_px: int = 320
    height_px: int = 240
    focal_px: float = 420.0
    above_ground_m: float = 1.9
    pitch_deg: float = 9.0  # downwards
    roll_deg: float = 0.0
    stretch: float = 1.0  # of the picture's width, as from pixels that are not square

    def outlines(self, shape: Shape, ground_m: np.ndarray, heading_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each part's convex outline [T, part, corner, (x, y)] in pixels, and its distance [T, part].

        The walker stands at `ground_m` [T, (x, y)]. A heading of 0 is towards the camera's side of the ground, and 90
        is to the right.
        """
        sin, cos = np.sin(np.radians(heading_deg)), np.cos(np.radians(heading_deg))
        zero = np.zeros_like(sin)
        body_axes = np.array([[sin, -cos, zero], [cos, sin, zero], [zero, zero, zero + 1]]).transpose(2, 0, 1)
        axes = (body_axes @ self._rotation()).astype(np.float32)  # [T, body axis, camera axis]
        feet = (np.column_stack([ground_m, zero - self.above_ground_m]) @ self._rotation()).astype(np.float32)
        centres = shape.centres.astype(np.float32) @ axes[:, None] + feet[:, None, None]  # [T, part, 3, 3]
        depth = centres[..., 2:]
        flat = centres[..., :2] / depth

        # An ellipsoid is small beside its distance, so it projects to an ellipse: the unit ball under `spans`.
        slopes = axes[:, None, None, :, :2] - axes[:, None, None, :, 2:] * flat[..., None, :]
        spans = slopes * (shape.radii.astype(np.float32) / depth)[..., None]  # [T, part, 3, body axis, 2]
        pulled = spans @ _DIRECTIONS
        reach = np.sqrt(np.square(pulled).sum(axis=-2, keepdims=True))
        extremes = flat[..., None] + spans.swapaxes(-1, -2) @ pulled / reach  # [T, part, 3, 2, direction]
        # In each direction, the hull's corner is the extreme point of whichever ellipse reaches furthest.
        furthest = (flat[..., None, :] @ _DIRECTIONS + reach).argmax(axis=2, keepdims=True)
        corners = np.take_along_axis(extremes, furthest, axis=2)[:, :, 0].swapaxes(-1, -2)
        pixels = corners * [self.focal_px * self.stretch, self.focal_px] + [self.width_px / 2, self.height_px / 2]
        return pixels, depth.mean(axis=(2, 3))

    def _rotation(self) -> np.ndarray:
        """World coordinates to right, down and ahead, for row vectors."""
        pitch, roll = np.radians([self.pitch_deg, self.roll_deg])
        right, ahead = np.array([1, 0, 0]), np.array([0, np.cos(pitch), -np.sin(pitch)])
        down = np.array([0, -np.sin(pitch), -np.cos(pitch)])
        rolled = np.cos(roll) * right + np.sin(roll) * down, np.cos(roll) * down - np.sin(roll) * right
        return np.column_stack([*rolled, ahead])


def paint(picture: np.ndarray, outlines: np.ndarray, colours: list[tuple[int, ...]], smooth: bool = False) -> None:
    """Fill outlines [N, corner, 2] in order."""
    fixed_point = np.rint((outlines - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32, order="C")
    for outline, colour in zip(fixed_point, colours):
        cv2.fillConvexPoly(picture, outline, colour, cv2.LINE_AA if smooth else cv2.LINE_8, _SUBPIXEL_BITS)
