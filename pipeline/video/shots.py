"""Scene cuts and jumps in time. No track crosses either."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.picture import Picture

# A cut changes the whole picture at once. A pan changes it as much, but steadily, so the test is against the
# change just before. Both are mean differences between thumbnails, in grey levels.
_CUT_LEVELS = 10.0
_CUT_RATIO = 2.0
_MAX_GAP_FRAMES = 2.5  # one dropped frame passes; more would read as false motion


def mark_shots(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    last: Frame | None = None
    last_thumbnail, usual_change = np.empty(0), 0.0
    for frame in frames:
        thumbnail = _thumbnail(frame.picture)
        if last is None or (last.picture.bounds != frame.picture.bounds).any():
            frame.starts_shot = True
        else:
            change = cv2.norm(thumbnail, last_thumbnail, cv2.NORM_L1) / thumbnail[..., 0].size
            jumped = (frame.time_s - last.time_s) * fps > _MAX_GAP_FRAMES
            frame.starts_shot = jumped or change > _CUT_LEVELS + _CUT_RATIO * usual_change
            usual_change = max(change, usual_change / 2)  # a repeated frame does not make the next one a cut
        last, last_thumbnail = frame, thumbnail
        yield frame


def _thumbnail(picture: Picture) -> np.ndarray:
    return cv2.resize(picture.yuv(picture.bounds, 128, 72), (32, 18), interpolation=cv2.INTER_AREA)
