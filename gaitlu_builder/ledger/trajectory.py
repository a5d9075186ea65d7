"""Where and when a walker passed: enough to recognise the same walk when a video is built a second time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gaitlu.pipeline.stages.boxes import ious

STEP_S = 0.5
SAME_WALKER_IOU = 0.5  # the filters never keep two people whose boxes overlap this much
NEXT_FRAME_IOU = 0.3  # a brisk walker moves up to half a box between frames at 5 fps


@dataclass(frozen=True)
class Trajectory:
    points: np.ndarray  # float32 [N, (time in s, left, top, right, bottom)], boxes as shares of the picture

    @classmethod
    def of(cls, times_s: np.ndarray, boxes: np.ndarray, width: int, height: int) -> Self:
        count = int((times_s[-1] - times_s[0]) / STEP_S) + 2
        chosen = np.unique(np.linspace(0, len(times_s) - 1, count).round().astype(int))
        shares = boxes[chosen] / np.array([width, height, width, height])
        return cls(np.column_stack([times_s[chosen], shares]).astype("<f4"))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(np.frombuffer(content, "<f4").reshape(-1, 5))

    def to_bytes(self) -> bytes:
        return self.points.tobytes()

    @property
    def start_s(self) -> float:
        return float(self.points[0, 0])

    @property
    def end_s(self) -> float:
        return float(self.points[-1, 0])

    def stretched(self, factor: float) -> "Trajectory":
        return Trajectory(self.points * np.array([factor, 1, 1, 1, 1], "<f4"))

    def leads_to(self, later: "Trajectory") -> bool:
        """Whether the other begins when and where this one ends."""
        is_next = 0 <= later.start_s - self.end_s <= STEP_S
        return is_next and bool(ious(self.points[-1:, 1:], later.points[:1, 1:])[0, 0] > NEXT_FRAME_IOU)

    def follows(self, other: "Trajectory") -> bool:
        """Whether both show one walker for some time. Another device or encoding moves boxes and ends a little."""
        start_s, end_s = max(self.start_s, other.start_s), min(self.end_s, other.end_s)
        if start_s >= end_s:
            return False
        times_s = np.linspace(start_s, end_s, 9)
        overlaps = ious(self._boxes_at(times_s), other._boxes_at(times_s)).diagonal()
        return bool(np.median(overlaps) > SAME_WALKER_IOU)

    def _boxes_at(self, times_s: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(times_s, self.points[:, 0], side) for side in self.points[:, 1:].T])
