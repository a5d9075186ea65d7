"""Tests that need a run of frames: whether its masks agree, whether it is one person, and whether that one walks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from gaitlu.pipeline.settings import Settings

_HIP_ROW, _KNEE_ROW = 40, 44  # of 64: the torso ends above the first, and only legs lie below the second
_HALF_STEP_S = 0.25


class SequenceSettings(Settings):
    min_torso_iou: float = Field(default=0.56, ge=0, le=1)  # with the second around the frame
    # summed over Y, U and V, in levels. Walking into shade changes less in a third of a second.
    max_colour_change: float = Field(default=50, gt=0)
    # of the box's height, on average. A lone walker's is about 0.01.
    max_eye_wander: float = Field(default=0.022, gt=0)
    # A change of frame rate repeats a frame or two. More is a freeze, or someone who stands, and ends a sequence.
    max_repeats: int = Field(default=2, ge=0)


def torso_agreement(silhouettes: np.ndarray, fps: float) -> np.ndarray:
    """Each frame's IoU with the second around it, over the head and torso, which barely change in a walk."""
    torsos = silhouettes[:, :_HIP_ROW] > 0
    usual = _local_mean(torsos, fps) > 0.5
    return np.count_nonzero(torsos & usual, axis=(1, 2)) / np.maximum(np.count_nonzero(torsos | usual, axis=(1, 2)), 1)


def colour_change(colours: np.ndarray, fps: float) -> np.ndarray:
    """How much the clothes' colours [T, band, YUV] differ between the moments before and after each frame."""
    reach = max(2, round(fps / 3))
    padded = np.pad(colours, ((reach, reach), (0, 0), (0, 0)), mode="edge")
    medians = np.median(sliding_window_view(padded, reach, axis=0), axis=-1)
    return np.abs(medians[: len(colours)] - medians[reach : reach + len(colours)]).sum(axis=2).mean(axis=1)


def eye_wander(eye_depths: np.ndarray) -> float:
    """The top of a box that holds two people who walk together keeps moving between their heads."""
    return float(np.abs(eye_depths - np.median(eye_depths)).mean())


def standing_frames(silhouettes: np.ndarray, fps: float, min_leg_motion: float) -> np.ndarray:
    """A hesitation of under half a second in mid-walk is part of the walk."""
    standing = leg_motion(silhouettes, fps) < min_leg_motion
    starts, ends = np.flatnonzero(np.diff(standing, prepend=False, append=False)).reshape(-1, 2).T
    for start, end in zip(starts, ends):
        if start > 0 and end < len(standing) and end - start <= 2 * _HALF_STEP_S * fps:
            standing[start:end] = False
    return standing


def leg_motion(silhouettes: np.ndarray, fps: float) -> np.ndarray:
    """The share of the legs' area that changes in half a step, averaged over the second around each frame.

    The legs are what counts, because a moving camera holds a walker's box still and moves a bystander's. Mask noise
    gives people who stand up to 0.25. Walkers give from 0.3, seen from the front, to 0.8 from the side.
    """
    lag = min(max(1, round(_HALF_STEP_S * fps)), len(silhouettes) - 1)
    before, after = silhouettes[:-lag, _KNEE_ROW:] > 0, silhouettes[lag:, _KNEE_ROW:] > 0
    either = np.maximum(np.count_nonzero(before | after, axis=(1, 2)), 1)
    change = np.count_nonzero(before ^ after, axis=(1, 2)) / either
    return np.pad(_local_mean(change, fps), (lag // 2, lag - lag // 2), mode="edge")


def _local_mean(values: np.ndarray, fps: float) -> np.ndarray:
    """The mean over a second along the first axis. Near the ends the window stays inside, off centre."""
    window = min(len(values), max(3, round(fps)))
    sums = np.cumsum(values, axis=0, dtype=np.float32)
    sums[window:] -= sums[:-window].copy()
    last_of_window = np.clip(np.arange(len(values)) + window // 2, window - 1, len(values) - 1)
    return sums[last_of_window] / window
