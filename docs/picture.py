"""Draw the README's picture from the folder that `gaitlu demo` leaves.

python docs/picture.py gaitlu-demo docs/demo.png
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.compute as pc

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import NARROW_PX
from gaitlu.pipeline.stages.normalise import crop_width
from gaitlu.report.samples import draw_gofi

SUBJECT, DAY = "01", "day1"
FRAMES = 8 + 3 * np.arange(9)
ZOOM = 2


def captioned(picture: np.ndarray, caption: str) -> np.ndarray:
    framed = cv2.copyMakeBorder(picture, 30, 10, 10, 10, cv2.BORDER_CONSTANT)
    return cv2.putText(framed, caption, (10, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (210, 210, 210), 1, cv2.LINE_AA)


def strip(frames: np.ndarray) -> np.ndarray:
    """[T, 64, 64, 3] side by side."""
    narrow = np.moveaxis(crop_width(np.moveaxis(frames, -1, 1), NARROW_PX), 1, -1)
    return cv2.resize(np.hstack(list(narrow)), None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_NEAREST)


def main(demo: Path, output: Path) -> None:
    walks = Dataset(demo / "dataset").filter((pc.field("subject") == SUBJECT) & (pc.field("condition") == DAY))
    row = int(walks.column("view_mean").argmax())  # the pass that is seen from the side, with which the video opens
    silhouettes = walks.silhouettes(row, FRAMES)
    stored = np.vstack(
        [
            captioned(strip(silhouettes[..., None].repeat(3, axis=-1)), "Silhouettes, for GaitSSB"),
            captioned(strip(draw_gofi(silhouettes, walks.flow(row, FRAMES))), "Optical flow images (GOFI), for GOFN"),
        ]
    )
    with av.open(str(demo / f"videos/{SUBJECT}-{DAY}.mp4")) as container:
        frame = next(frame for frame in container.decode(video=0) if frame.time >= 2.9).to_ndarray(format="bgr24")
    height = len(stored) - 40
    video = cv2.resize(frame[20:220, 80:240], (round(0.8 * height), height), interpolation=cv2.INTER_CUBIC)
    cv2.imwrite(str(output), np.hstack([captioned(video, "Video"), stored]), [cv2.IMWRITE_PNG_COMPRESSION, 9])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
