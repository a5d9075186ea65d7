"""The record that passes from stage to stage."""

from dataclasses import dataclass, field

import numpy as np

from gaitlu.pipeline.video.picture import Picture


@dataclass(frozen=True)
class CameraMove:
    matrix: np.ndarray  # [2, 3]: takes a point of the background from the last detected frame to this one
    error_px: float  # by how much it misses, as it must when the camera travels past near things


@dataclass(eq=False)
class Person:
    track: int
    box: np.ndarray  # left, top, right, bottom in display pixels
    # Summed since the track began, in the body's heights: the feet's travel against the background in x and y, and the
    # camera's `error_px`.
    travel: np.ndarray = field(default_factory=lambda: np.zeros(3))
    hides: float = 0  # IoU with the predicted box of someone whom the detector has just lost
    run: int = -1  # which unbroken stretch of usable boxes this one belongs to
    thumbnail: np.ndarray | None = None  # RGB, on some frames of an audited build


@dataclass(eq=False)
class Frame:
    time_s: float  # from the start of the video
    picture: Picture
    starts_shot: bool = False  # nothing carries over from the frame before: a scene cut or a jump in time
    detections: np.ndarray | None = None  # [N, (left, top, right, bottom, score)], on frames the detector saw
    camera: CameraMove = CameraMove(np.eye(2, 3), 0)  # a fixed camera, unless it is measured
    foreground: np.ndarray | None = None  # uint8 mask of the whole picture, at any scale; fixed cameras only
    people: list[Person] = field(default_factory=list)
    bystanders: list[Person] = field(default_factory=list)  # those whom the box rules took out of `people`

    def neighbours(self, person: Person) -> np.ndarray:
        """The boxes [N, 4] of everyone else."""
        return np.array([other.box for other in self.people + self.bystanders if other is not person]).reshape(-1, 4)
