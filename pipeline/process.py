"""One span of one video through every stage."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.format.sequence import GaitSequence, PackedSequence, SequenceInfo
from gaitlu.pipeline.front_end import MAX_BATCH_FRAMES, FrontEnd, batches_ahead, make_front_end
from gaitlu.pipeline.funnel import KEPT, Funnel, Tally
from gaitlu.pipeline.models.bundle import Models
from gaitlu.pipeline.parallel import batches, map_ahead
from gaitlu.pipeline.stages.assemble import Sighting, assemble
from gaitlu.pipeline.stages.box_rules import keep_usable
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.mask_rules import Body, make_body
from gaitlu.pipeline.stages.sequence_rules import torso_agreement
from gaitlu.pipeline.video.decode import VideoReader
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.shots import mark_shots
from gaitlu.pipeline.video.spans import OVERLAP_S, Span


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
    front_end, tally, fps = make_front_end(models, settings), Tally(), reader.fps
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

    tracked = _tracked(reader, span.start_s - OVERLAP_S, span.end_s + OVERLAP_S, front_end)
    usable = keep_usable(owned(tracked), settings.filter, fps, tally)
    sequences = assemble(
        _segmented(usable, front_end, models, settings), settings.filter, settings.sequence, fps, tally
    )
    for walk in map_ahead(models.pool, lambda sightings: _finish(sightings, fps, models), sequences, models.threads):
        emit(walk)
    return SpanSummary(tally.funnel(), reader.warning, not anybody)


def opens_with_nobody(path: Path, models: Models, settings: BuildSettings) -> bool:
    """The paper's rule for skipping a video. It stops reading at the first person."""
    if not settings.video.nobody_s:
        return False
    reader = VideoReader(path, settings.video, models.threads, models.nvdec)
    frames = _tracked(reader, 0, settings.video.nobody_s, make_front_end(models, settings))
    return not any(frame.people for frame in frames)


def _tracked(reader: VideoReader, start_s: float, end_s: float, front_end: FrontEnd) -> Iterator[Frame]:
    return front_end.track(mark_shots(reader.frames(start_s, end_s), reader.fps), reader.fps)


def _segmented(
    frames: Iterable[Frame], front_end: FrontEnd, models: Models, settings: BuildSettings
) -> Iterator[tuple[Frame, list[Body | str]]]:
    with_grey = settings.flow.source == "grey"

    def segment(batch: list[Frame]) -> list[tuple[Frame, list[Body | str]]]:
        people = [(frame, person.box) for frame in batch for person in frame.people]
        bodies = (
            make_body(cutout, frame.picture, box, settings.mask, with_grey)
            for cutout, (frame, box) in zip(front_end.cut_out(people), people)
        )
        return [(frame, [next(bodies) for _ in frame.people]) for frame in batch]

    size = models.people_per_batch
    groups = batches(frames, lambda frame: len(frame.people), size, min(size, MAX_BATCH_FRAMES))
    return chain.from_iterable(map_ahead(models.pool, segment, groups, batches_ahead(models, 1)))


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
