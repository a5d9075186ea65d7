"""One span of one video through every stage."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.format.sequence import GaitSequence, PackedSequence, SequenceInfo
from gaitlu.pipeline.funnel import KEPT, Funnel, Tally
from gaitlu.pipeline.models.bundle import Models
from gaitlu.pipeline.parallel import batches, map_ahead
from gaitlu.pipeline.stages.assemble import Sighting, assemble
from gaitlu.pipeline.stages.background import cut_out, subtract_background
from gaitlu.pipeline.stages.box_rules import keep_usable
from gaitlu.pipeline.stages.detect import choose_between, choose_frames, detection_step
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.mask_rules import Body, make_body
from gaitlu.pipeline.stages.sequence_rules import torso_agreement
from gaitlu.pipeline.stages.track import track_people
from gaitlu.pipeline.video.decode import VideoReader
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.shots import mark_shots
from gaitlu.pipeline.video.spans import OVERLAP_S, Span

_MAX_BATCH_FRAMES = 40  # bounds the pictures held while a batch fills


@dataclass(frozen=True)
class Walk:
    """A sequence, and where in the source it was. Only the sequence goes into a dataset."""

    sequence: PackedSequence
    times_s: np.ndarray  # [T]
    boxes: np.ndarray  # [T, (left, top, right, bottom)] in display pixels


@dataclass(frozen=True)
class SpanSummary:
    funnel: Funnel
    warning: str | None  # part of the file was unreadable
    nobody: bool  # the span was read to its end, or for `video.nobody_s`, and showed no person

    @property
    def frames(self) -> int:
        return sum(self.funnel.get("frames", {}).values())


def process_span(
    path: Path,
    span: Span,
    models: Models,
    settings: BuildSettings,
    emit: Callable[[Walk], None],
    progress: Callable[[int], None] = lambda frames: None,
) -> SpanSummary:
    """Hand each sequence to `emit` as it is finished. Memory does not grow with the length of the video."""
    reader = VideoReader(path, settings.video, models.threads, models.nvdec)
    tally, fps = Tally(), reader.fps
    give_up_s = settings.video.nobody_s if span.index == 0 and settings.video.nobody_s else np.inf
    anybody = False

    def owned(frames: Iterable[Frame]) -> Iterator[Frame]:
        nonlocal anybody
        for frame in frames:
            if span.start_s <= frame.time_s < span.end_s:
                anybody = anybody or bool(frame.people)
                if not anybody and frame.time_s >= give_up_s:
                    return
                tally.count("frames", KEPT if frame.people else "nobody in view")
                progress(1)
                yield frame

    tracked = _tracked(reader, span.start_s - OVERLAP_S, span.end_s + OVERLAP_S, models, settings)
    usable = keep_usable(owned(tracked), settings.filter, fps, tally)
    sequences = assemble(_segmented(usable, models, settings), settings.filter, fps, tally)
    for walk in map_ahead(models.pool, lambda sightings: _finish(sightings, fps, models), sequences, models.threads):
        emit(walk)
    return SpanSummary(tally.funnel(), reader.warning, not anybody)


def opens_with_nobody(path: Path, models: Models, settings: BuildSettings) -> bool:
    """The paper's rule for skipping a video. It stops reading at the first person."""
    if not settings.video.nobody_s:
        return False
    reader = VideoReader(path, settings.video, models.threads, models.nvdec)
    return not any(frame.people for frame in _tracked(reader, 0, settings.video.nobody_s, models, settings))


def _tracked(
    reader: VideoReader, start_s: float, end_s: float, models: Models, settings: BuildSettings
) -> Iterator[Frame]:
    frames = mark_shots(reader.frames(start_s, end_s), reader.fps)
    detector = models.detector
    if detector is None:
        return track_people(subtract_background(frames, settings.background, reader.fps), settings.track, reader.fps)

    def detect(batch: list[tuple[Frame, bool]]) -> list[Frame]:
        chosen = [frame for frame, is_chosen in batch if is_chosen]
        results = detector([frame.picture for frame in chosen], settings.detect, settings.filter.min_height_px)
        for frame, found in zip(chosen, results):
            frame.detections = found
        return [frame for frame, _ in batch]

    def detect_chosen(choices: Iterable[tuple[Frame, bool]], step: int) -> Iterator[Frame]:
        groups = batches(choices, lambda choice: choice[1], models.frames_per_batch, _MAX_BATCH_FRAMES)
        return chain.from_iterable(map_ahead(models.pool, detect, groups, _ahead(models, step)))

    # Whoever comes and goes between two looks half a sequence apart is too brief to keep. So empty stretches get
    # only those looks, and nothing is lost.
    step = detection_step(reader.fps, settings.detect)
    sparse_step = step * max(1, round(settings.filter.min_frames(reader.fps) / 2 / step))
    frames = detect_chosen(choose_frames(frames, sparse_step), sparse_step)
    frames = detect_chosen(choose_between(frames, step, settings.track.start_score), step)
    return track_people(frames, settings.track, reader.fps / step)


def _segmented(
    frames: Iterable[Frame], models: Models, settings: BuildSettings
) -> Iterator[tuple[Frame, list[Body | None]]]:
    with_grey = settings.flow.source == "grey"

    def segment(batch: list[Frame]) -> list[tuple[Frame, list[Body | None]]]:
        people = [(frame, person.box) for frame in batch for person in frame.people]
        if models.segmenter:
            cutouts = models.segmenter([(frame.picture, box) for frame, box in people])
        else:
            cutouts = [cut_out(frame, box) for frame, box in people]
        bodies = (make_body(cutout, frame.picture, box, with_grey) for cutout, (frame, box) in zip(cutouts, people))
        return [(frame, [next(bodies) for _ in frame.people]) for frame in batch]

    size = models.people_per_batch
    groups = batches(frames, lambda frame: len(frame.people), size, min(size, _MAX_BATCH_FRAMES))
    return chain.from_iterable(map_ahead(models.pool, segment, groups, _ahead(models, 1)))


def _ahead(models: Models, frames_per_item: int) -> int:
    """Batches in flight: enough to feed every thread, and few enough that their pictures fit in memory."""
    return 1 if models.frames_per_batch > 1 else max(1, min(2 * models.threads, _MAX_BATCH_FRAMES // frames_per_item))


def _finish(sightings: list[Sighting], fps: float, models: Models) -> Walk:
    bodies = [sighting.body for sighting in sightings]
    boxes = np.array([sighting.person.box for sighting in sightings])
    silhouettes = np.stack([body.silhouette for body in bodies])
    skeletons = [body.skeleton for body in bodies if body.skeleton is not None]
    greys = [body.grey for body in bodies if body.grey is not None]
    info = SequenceInfo(
        fps=round(fps),
        height_px=round(float(np.mean(boxes[:, 3] - boxes[:, 1]))),
        quality=round(float(np.mean(torso_agreement(silhouettes, fps) * [body.quality for body in bodies])), 3),
        clip_views=models.tagger.tag(silhouettes),
    )
    flow = compute_flow(silhouettes, np.stack(greys) if greys else None)
    sequence = GaitSequence(silhouettes, np.stack(skeletons) if skeletons else None, flow, info)
    return Walk(sequence.pack(), np.array([sighting.time_s for sighting in sightings]), boxes)
