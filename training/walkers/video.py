"""Short videos of rendered walkers who pass a fixed camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from gaitlu.training.walkers.body import Surface, Walker, pose, random_walker
from gaitlu.training.walkers.camera import Camera, paint

_EMPTY_S = 1.0  # with nobody in view, at either end of a video


@dataclass(frozen=True)
class Crossing:
    """One pass along a straight line or an arc. The defaults cross the default camera's picture from left to right."""

    walker: Walker
    start_s: float = _EMPTY_S
    middle_m: tuple[float, float] = (0.0, 6.5)  # where the walker is half-way: to the camera's right, and ahead of it
    heading_deg: float = 90.0  # half-way: 0 is towards the camera, 90 to the right, 270 to the left
    turn_deg: float = 0.0  # from start to end
    length_m: float = 6.4

    @property
    def duration_s(self) -> float:
        return self.length_m / self.walker.speed_m_s

    def route(self, times_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place on the ground [T, 2] and the heading [T] at each time."""
        progress = (times_s - self.start_s) / self.duration_s - 0.5
        turned = self.turn_deg * progress
        chord_m = self.length_m * progress * np.sinc(turned / 360)
        bearing = np.radians(self.heading_deg + turned / 2)
        ground = self.middle_m + chord_m[:, None] * np.column_stack([np.sin(bearing), -np.cos(bearing)])
        return ground, self.heading_deg + turned


def write_walkers_video(path: Path, walkers: int = 1, seed: int = 0, fps: int = 25) -> np.ndarray:
    """A 320x240 video in which random walkers cross one after another, about five seconds each. See `write_video`."""
    rng = np.random.default_rng(seed)
    crossings: list[Crossing] = []
    for number in range(walkers):
        start_s = crossings[-1].start_s + crossings[-1].duration_s + 0.5 if crossings else _EMPTY_S
        crossings.append(Crossing(random_walker(rng, plain=True), start_s, heading_deg=90 + 180 * (number % 2)))
    return write_video(path, crossings, fps=fps, seed=seed)


def write_video(
    path: Path,
    crossings: Sequence[Crossing],
    camera: Camera | None = None,
    fps: int = 25,
    seconds: float | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Write H.264, and return the true boxes [frame, crossing, xyxy]: not clipped to the picture, NaN while absent.

    By default the video ends a second after the last crossing. `seed` picks the scene and the colours.
    """
    camera = camera or Camera()
    rng = np.random.default_rng(seed)
    if seconds is None:
        seconds = max((each.start_s + each.duration_s for each in crossings), default=_EMPTY_S) + _EMPTY_S
    times_s = np.arange(round(seconds * fps)) / fps
    boxes = np.full((len(times_s), len(crossings), 4), np.nan, np.float32)
    parts: list[list[tuple[float, np.ndarray, tuple[int, ...]]]] = [[] for _ in times_s]
    for number, crossing in enumerate(crossings):
        present = np.flatnonzero((times_s >= crossing.start_s) & (times_s <= crossing.start_s + crossing.duration_s))
        shape = pose(crossing.walker, rng.random() + times_s[present] / crossing.walker.cycle_s)
        outlines, distances = camera.outlines(shape, *crossing.route(times_s[present]))
        boxes[present, number] = np.hstack([outlines.min(axis=(1, 2)), outlines.max(axis=(1, 2))])
        outfit = _outfit(rng)
        for frame, frame_outlines, frame_distances in zip(present, outlines, distances):
            parts[frame] += zip(frame_distances, frame_outlines, (outfit[surface] for surface in shape.surfaces))

    scene = _scene(camera, rng)
    grain = rng.integers(0, 5, (2 * camera.height_px, camera.width_px, 3), np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "ultrafast", "crf": "21", "threads": "1"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = camera.width_px, camera.height_px, "yuv420p"
        for visible in parts:
            picture = scene.copy()
            if visible:
                _, outlines_far_first, colours = zip(*sorted(visible, key=lambda part: -part[0]))
                paint(picture, np.array(outlines_far_first), list(colours), smooth=True)
            picture += grain[rng.integers(camera.height_px) :][: camera.height_px]
            planes = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420).astype(np.uint8, copy=False)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())
    return boxes


def _outfit(rng: np.random.Generator) -> dict[Surface, tuple[int, ...]]:
    """All darker than the scene, as background subtraction needs."""

    def colour(brightest: int) -> tuple[int, ...]:
        return tuple(rng.integers(10, brightest, 3).tolist())

    skin = tuple(round(channel * tone) for tone in [rng.uniform(0.6, 1)] for channel in (150, 95, 70))
    return {"skin": skin, "top": colour(120), "bottom": colour(80), "shoes": colour(40), "bag": colour(100)}


def _scene(camera: Camera, rng: np.random.Generator) -> np.ndarray:
    """A pale, mottled wall behind a pavement."""
    size = (camera.width_px, camera.height_px)
    scene = np.empty((camera.height_px, camera.width_px, 3), np.float32)
    scene[:] = rng.uniform(195, 220, 3)
    scene[camera.height_px // 2 :] = rng.uniform(175, 190)
    for cells, strength in ((6, 7), (60, 4)):
        scene += cv2.resize(rng.normal(0, strength, (cells, cells)), size, interpolation=cv2.INTER_CUBIC)[..., None]
    return scene.clip(0, 250).astype(np.uint8)
