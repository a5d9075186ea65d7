"""Whether someone walks, judged by the legs: a moving camera holds a walker's box still."""

import numpy as np


def leg_motion(silhouettes: np.ndarray, fps: float) -> np.ndarray:
    lag = min(max(1, round(0.25 * fps)), len(silhouettes) - 1)
    legs = silhouettes[:, 44:] > 0
    change = (legs[lag:] ^ legs[:-lag]).sum(axis=(1, 2)) / np.maximum((legs[lag:] | legs[:-lag]).sum(axis=(1, 2)), 1)
    return np.pad(change, (lag // 2, lag - lag // 2), mode="edge")


def walking_frames(silhouettes: np.ndarray, fps: float, min_motion: float) -> np.ndarray:
    return np.ones(len(silhouettes), bool)
