"""Rules over the frames of a track: whether its masks agree, whether it is one person, and whether that one walks."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from gaitlu.pipeline.funnel import KEPT
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.stages.appearance import colour_distance
from gaitlu.pipeline.stages.mask_rules import Body
from gaitlu.pipeline.stages.walking import standing_frames
from gaitlu.pipeline.video.frame import Person

_HIP_ROW = 40  # of 64


class SequenceSettings(Settings):
    min_speed: float = Field(default=0.1, gt=0)  # in heights a second against the background; a stroll is 0.6
    min_rhythm: float = Field(default=0.05, ge=0)  # see `walking.leg_rhythm`; higher loses walkers seen head on
    min_torso_iou: float = Field(default=0.6, ge=0, le=1)  # with the second around the frame
    max_swelling: float = Field(default=0.3, gt=0)  # the share by which the area exceeds its median nearby
    min_quality: float = Field(default=0.75, ge=0, le=1)  # the IoU that a frame is expected to have
    max_colour_change: float = Field(default=60, gt=0)  # from the half second before a frame to that after it
    # A track's sequences are one walker if the gap between them is no longer, and their colours no further apart.
    max_gap_s: float = Field(default=4, ge=0, le=30)
    max_colour_distance: float = Field(default=40, ge=0)
    # A change of frame rate repeats a frame or two. More is a freeze, or someone who stands, and ends a sequence.
    max_repeats: int = Field(default=2, ge=0)


@dataclass(frozen=True)
class Sighting:
    time_s: float
    person: Person
    body: Body


def judge_frames(
    sightings: Sequence[Sighting], settings: SequenceSettings, min_leg_motion: float, fps: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each sighting of one track: KEPT or the rule that drops it, and its quality."""
    silhouettes = np.stack([sighting.body.silhouette for sighting in sightings]) > 0
    times_s = np.array([sighting.time_s for sighting in sightings])
    travel = np.stack([sighting.person.travel for sighting in sightings])
    colours = np.stack([sighting.body.colours for sighting in sightings])
    torso_iou, swelling = torso_agreement(silhouettes, fps), _swelling(silhouettes, fps)
    quality = _quality(sightings, torso_iou, swelling)
    standing = standing_frames(
        silhouettes, times_s, travel, fps, min_leg_motion, settings.min_speed, settings.min_rhythm
    )
    rules = {
        "not walking": standing & (min_leg_motion > 0),
        "likely swap of identity": _colour_change(colours, fps) > settings.max_colour_change,
        "torso unlike its neighbours": torso_iou < settings.min_torso_iou,
        "swollen mask": swelling > settings.max_swelling,
        "low quality": quality < settings.min_quality,
    }
    return np.select(list(rules.values()), list(rules), KEPT), quality


def torso_agreement(silhouettes: np.ndarray, fps: float) -> np.ndarray:
    """Each frame's IoU with the second around it, over the head and torso, which barely change in a walk."""
    torsos = silhouettes[:, :_HIP_ROW] > 0
    means = cv2.blur(torsos.reshape(len(torsos), -1) * np.uint8(255), (1, max(3, round(fps)) | 1))
    usual = means.reshape(torsos.shape) > 127
    return np.count_nonzero(torsos & usual, axis=(1, 2)) / np.maximum(np.count_nonzero(torsos | usual, axis=(1, 2)), 1)


def _swelling(silhouettes: np.ndarray, fps: float) -> np.ndarray:
    """A body's area hardly changes as it walks. It swells when a passer-by joins it, or when it loses its legs."""
    areas = np.count_nonzero(silhouettes, axis=(1, 2))
    return np.maximum(areas / np.maximum(_local_median(areas[:, None], round(1.5 * fps))[:, 0], 1) - 1, 0)


def _quality(sightings: Sequence[Sighting], torso_iou: np.ndarray, swelling: np.ndarray) -> np.ndarray:
    """The expected IoU with the true silhouette. The weights here and in `Body.flaws` are rounded least squares."""
    flaws = np.array([sighting.body.flaws for sighting in sightings])
    return np.clip(0.95 - flaws - 0.3 * (1 - torso_iou) - 0.25 * swelling, 0, 1)


def _colour_change(colours: np.ndarray, fps: float) -> np.ndarray:
    """Medians, so that it is high only where the colours [T, N] change at once and stay changed."""
    reach = max(1, round(fps / 4))
    usual = _local_median(colours, reach)
    frames = np.arange(len(colours))
    return colour_distance(usual[np.maximum(frames - reach, 0)], usual[np.minimum(frames + reach, frames[-1])])


def _local_median(values: np.ndarray, reach: int) -> np.ndarray:
    """Of [T, N], over the `reach` frames on each side."""
    padded = np.pad(values, ((reach, reach), (0, 0)), mode="reflect")
    return np.sort(sliding_window_view(padded, 2 * reach + 1, axis=0))[..., reach]
