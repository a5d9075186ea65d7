"""A front end finds the people of a video and cuts them out. The stages after it do not ask how."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Protocol

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.bundle import Models
from gaitlu.pipeline.parallel import batches
from gaitlu.pipeline.stages.background import cut_out, subtract_background
from gaitlu.pipeline.stages.detect import choose_between, choose_frames, detection_step
from gaitlu.pipeline.stages.segment import Cutout
from gaitlu.pipeline.stages.track import track_people
from gaitlu.pipeline.video.camera import measure_camera
from gaitlu.pipeline.video.frame import Frame, Person

MAX_BATCH_FRAMES = 40  # bounds the pictures held while a batch fills


class FrontEnd(Protocol):
    def track(self, frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
        """The same frames in order, with `people` filled."""

    def cut_out(self, people: Sequence[tuple[Frame, Person]]) -> list[Cutout]:
        """Several threads call this at once."""


class StreetFrontEnd:
    """A detector and a segmenter."""

    def __init__(self, models: Models, settings: BuildSettings) -> None:
        assert models.detector and models.segmenter, "the models were prepared for another preset"
        self._detector, self._segmenter = models.detector, models.segmenter
        self._models, self._settings = models, settings

    def track(self, frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
        settings = self._settings
        step = detection_step(fps, settings.detect)
        if self._models.frames_per_batch > 1:
            # A GPU is faster with one pass of full batches than with two passes that skip the empty stretches.
            frames = self._detect_chosen(choose_frames(frames, step), step, 2 * MAX_BATCH_FRAMES)
        else:
            # Whoever comes and goes between two looks half a walker's least time apart is too brief to keep. So empty
            # stretches get only those looks, and nothing is lost.
            sparse_step = step * max(1, round(settings.filter.min_frames(fps) / 2 / step))
            frames = self._detect_chosen(choose_frames(frames, sparse_step), sparse_step)
            frames = self._detect_chosen(choose_between(frames, step, settings.track.start_score), step)
        return track_people(measure_camera(frames), settings.track)

    def cut_out(self, people: Sequence[tuple[Frame, Person]]) -> list[Cutout]:
        neighbours = [frame.neighbours(person) for frame, person in people]
        return self._segmenter([(frame.picture, person.box) for frame, person in people], neighbours)

    def _detect_chosen(
        self, choices: Iterable[tuple[Frame, bool]], step: int, max_frames: int = MAX_BATCH_FRAMES
    ) -> Iterator[Frame]:
        models = self._models
        groups = batches(choices, lambda choice: choice[1], models.frames_per_batch, max_frames)
        ahead = 1 if models.frames_per_batch > 1 else MAX_BATCH_FRAMES // step
        return chain.from_iterable(models.threads.map_ahead(self._detect, groups, ahead))

    def _detect(self, batch: list[tuple[Frame, bool]]) -> list[Frame]:
        chosen = [frame for frame, is_chosen in batch if is_chosen]
        pictures = [frame.picture for frame in chosen]
        results = self._detector(pictures, self._settings.detect, self._settings.filter.min_height_px)
        for frame, found in zip(chosen, results):
            frame.detections = found
        return [frame for frame, _ in batch]


class StaticCameraFrontEnd:
    """Background subtraction, which needs no model."""

    def __init__(self, models: Models, settings: BuildSettings) -> None:
        self._settings = settings

    def track(self, frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
        return track_people(subtract_background(frames, self._settings.background, fps), self._settings.track)

    def cut_out(self, people: Sequence[tuple[Frame, Person]]) -> list[Cutout]:
        return [cut_out(frame, person.box) for frame, person in people]


_BY_PRESET: dict[str, type[StreetFrontEnd | StaticCameraFrontEnd]] = {
    "street": StreetFrontEnd,
    "static-camera": StaticCameraFrontEnd,
}


def make_front_end(models: Models, settings: BuildSettings) -> FrontEnd:
    return _BY_PRESET[settings.preset](models, settings)
