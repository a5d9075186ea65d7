"""The record that passes from stage to stage."""

from dataclasses import dataclass, field

import numpy as np

from gaitlu.pipeline.video.picture import Picture


@dataclass(eq=False)
class Person:
    track: int
    box: np.ndarray  # left, top, right, bottom in display pixels
    run: int = -1  # which unbroken stretch of usable boxes this one belongs to


@dataclass(eq=False)
class Frame:
    time_s: float  # from the start of the video
    picture: Picture
    starts_shot: bool = False  # nothing carries over from the frame before: a scene cut or a jump in time
    detections: np.ndarray | None = None  # [N, (left, top, right, bottom, score)], on frames the detector saw
    foreground: np.ndarray | None = None  # uint8 mask of the whole picture, at any scale; fixed cameras only
    people: list[Person] = field(default_factory=list)
