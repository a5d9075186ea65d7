"""Optical flow between aligned frames, and the Gait Optical Flow Image (GOFI) drawn from it."""

from typing import Literal

import cv2
import numpy as np

from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.normalise import SIZE_PX

FlowSource = Literal["mask", "grey"]

_GROW_2_PX = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


class FlowSettings(Settings):
    # "mask" shows the outline's motion and no texture. "grey" also shows motion inside the body, but the
    # benchmarks, which are silhouettes, cannot supply it.
    source: FlowSource = "mask"


def compute_flow(silhouettes: np.ndarray, pictures: np.ndarray | None = None) -> np.ndarray:
    """Farneback flow from each frame to the next: uint8 [T, 64, 64] to float32 [T - 1, 64, 64, (x, y)] in pixels.

    Motion is measured on `pictures` (aligned grey images) if given, and is zero over 2 px from the body.
    """
    pictures = silhouettes if pictures is None else pictures
    flow = np.zeros((max(len(silhouettes) - 1, 0), SIZE_PX, SIZE_PX, 2), np.float32)
    for t, out in enumerate(flow):
        if np.array_equal(pictures[t], pictures[t + 1]):
            continue  # Farneback reports a little motion between equal frames, near the border
        cv2.calcOpticalFlowFarneback(pictures[t], pictures[t + 1], out, 0.5, 3, 9, 3, 5, 1.1, 0)
        out *= cv2.dilate((silhouettes[t] > 127).view(np.uint8), _GROW_2_PX)[..., None]
    return flow


def gofi(silhouettes: np.ndarray, flow: np.ndarray, sigma: float = 0.5) -> np.ndarray:
    """Blend colour-coded flow [N, 64, 64, 2] with the edges of its N first frames: float32 RGB [N, 64, 64, 3] in 0..1.

    Hue is the direction, saturation the speed clipped at one pixel, and value the speed over its range in the frame.
    """
    count = len(flow)
    if count == 0:
        return np.zeros((0, SIZE_PX, SIZE_PX, 3), np.float32)
    across, down = cv2.split(flow.reshape(-1, SIZE_PX, 2))
    speed, degrees = cv2.cartToPolar(across, down, angleInDegrees=True)
    by_frame = speed.reshape(count, -1)
    spread = np.ptp(by_frame, axis=1, keepdims=True)
    value = by_frame * np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    hsv = cv2.merge([degrees, np.minimum(speed, 1), np.minimum(value, 1).reshape(speed.shape)])
    colours = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    edges = np.concatenate([cv2.Canny(frame, 100, 200) for frame in silhouettes[:count]])
    white = cv2.cvtColor(edges, cv2.COLOR_GRAY2RGB)
    blend = cv2.addWeighted(colours, sigma, white, (1 - sigma) / 255, 0, dtype=cv2.CV_32F)
    return blend.reshape(count, SIZE_PX, SIZE_PX, 3)
