"""One span of one video through every stage."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from gaitlu.pipeline.audit import SAMPLES_PER_S, DroppedSamples, take_thumbnails
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.format.sequence import GaitSequence, PackedSequence, SequenceInfo, new_id
from gaitlu.pipeline.front_end import MAX_BATCH_FRAMES, FrontEnd, make_front_end
from gaitlu.pipeline.funnel import KEPT, SpanRecord, Tally
from gaitlu.pipeline.models.bundle import Models
from gaitlu.pipeline.parallel import batches
from gaitlu.pipeline.stages.assemble import Piece, assemble
from gaitlu.pipeline.stages.box_rules import keep_usable
from gaitlu.pipeline.stages.flow import compute_flow
from gaitlu.pipeline.stages.mask_rules import Body, bodies_in_windows, make_body
from gaitlu.pipeline.stages.skeleton import steady_sides
from gaitlu.pipeline.video.decode import VideoInfo, VideoReader
from gaitlu.pipeline.video.frame import Frame, Person
from gaitlu.pipeline.video.shots import mark_shots
from gaitlu.pipeline.video.spans import OVERLAP_S, Span

_MAX_WINDOW_FRAMES, _MAX_WINDOWS_AHEAD = 10, 8  # these bound the pictures held for the segmenter
_MAX_SEQUENCES_AHEAD = 16


@dataclass(frozen=True)
class Walk:
    """A sequence, and where in the source it was. Only the sequence goes into a dataset."""

    sequence: PackedSequence
    times_s: np.ndarray  # [T]
    boxes: np.ndarray  # [T, (left, top, right, bottom)] in display pixels
    open_start: bool = False  # its track comes unbroken from the span before
    open_end: bool = False  # and goes on into the next


def process_span(
    path: Path,
    span: Span,
    models: Models,
    settings: BuildSettings,
    emit: Callable[[Walk], None],
    progress: Callable[[int], None] = lambda frames: None,
    info: VideoInfo | None = None,
    dropped: DroppedSamples | None = None,
) -> SpanRecord:
    """Hand each sequence to `emit` once its track has ended. Memory is bounded by the span, whatever the video."""
    reader = VideoReader(path, settings.video, models.threads.count, models.nvdec, info)
    front_end, tally, fps = make_front_end(models, settings), Tally(dropped), reader.fps
    give_up_s = settings.video.nobody_s if span.index == 0 and settings.video.nobody_s else np.inf
    anybody, ends = False, _SpanEnds(span)

    def owned(frames: Iterable[Frame]) -> Iterator[Frame]:
        nonlocal anybody
        for number, frame in enumerate(ends.watch(frames)):
            if span.start_s <= frame.time_s < span.end_s:
                anybody = anybody or bool(frame.people)
                if not anybody and frame.time_s >= give_up_s:
                    return
                if dropped and number % max(1, round(fps / SAMPLES_PER_S)) == 0:
                    take_thumbnails(frame)
                tally.count("frames", KEPT if frame.people else "nobody in view")
                progress(1)
                yield frame

    def finish(walker_and_piece: tuple[str, Piece]) -> Walk:
        walker, piece = walker_and_piece
        people = [sighting.person for sighting in piece.sightings]
        times_s = np.array([sighting.time_s for sighting in piece.sightings])
        boxes = reader.to_source(times_s, np.array([person.box for person in people]))
        sequence = _sequence(piece, walker, fps, models)
        return Walk(sequence, times_s, boxes, people[0] in ends.arriving, people[-1] in ends.leaving)

    tracked = _tracked(reader, span.start_s - OVERLAP_S, span.end_s + OVERLAP_S, front_end)
    usable = keep_usable(owned(tracked), settings.filter, fps, tally)
    segmented = _segmented(usable, front_end, models, settings, fps)
    walkers = assemble(segmented, settings.filter, settings.sequence, fps, tally)
    pieces = chain.from_iterable(zip(repeat(new_id()), walker) for walker in walkers)
    for walk in models.threads.map_ahead(finish, pieces, _MAX_SEQUENCES_AHEAD):
        emit(walk)
    return SpanRecord(tally.funnel(), not anybody, reader.warning)


class _SpanEnds:
    """The people on a span's first frame who were tracked on the one before, and likewise on its last."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.arriving: set[Person] = set()
        self.leaving: set[Person] = set()

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        before_s, before = math.inf, dict[int, Person]()
        for frame in frames:
            now = {person.track: person for person in frame.people}
            if before_s < self._span.start_s <= frame.time_s:
                self.arriving = {now[track] for track in now.keys() & before.keys()}
            if before_s < self._span.end_s <= frame.time_s:
                self.leaving = {before[track] for track in now.keys() & before.keys()}
            before_s, before = frame.time_s, now
            yield frame


def opens_with_nobody(path: Path, models: Models, settings: BuildSettings, info: VideoInfo | None = None) -> bool:
    """The paper's rule for skipping a video. It stops reading at the first person."""
    if not settings.video.nobody_s:
        return False
    reader = VideoReader(path, settings.video, models.threads.count, models.nvdec, info)
    frames = _tracked(reader, 0, settings.video.nobody_s, make_front_end(models, settings))
    return not any(frame.people for frame in frames)


def _tracked(reader: VideoReader, start_s: float, end_s: float, front_end: FrontEnd) -> Iterator[Frame]:
    return front_end.track(mark_shots(reader.frames(start_s, end_s), reader.fps), reader.fps)


def _segmented(
    frames: Iterable[Frame], front_end: FrontEnd, models: Models, settings: BuildSettings, fps: float
) -> Iterator[tuple[Frame, list[Body]]]:
    with_grey = settings.flow.source == "grey"

    def segment(people: list[tuple[Frame, Person]]) -> list[Body]:
        cutouts = front_end.cut_out(people)
        return [make_body(cutout, *person, settings.mask, with_grey) for cutout, person in zip(cutouts, people)]

    length = min(settings.filter.min_sequence_frames(fps) + 1, _MAX_WINDOW_FRAMES)
    windows = batches(frames, lambda _: 1, length, length)
    size = models.people_per_batch
    groups = batches(windows, _people_in, size, min(size, MAX_BATCH_FRAMES // length))
    ahead = 1 if size > 1 else _MAX_WINDOWS_AHEAD
    return chain.from_iterable(models.threads.map_ahead(partial(bodies_in_windows, segment), groups, ahead))


def _people_in(frames: list[Frame]) -> int:
    return sum(len(frame.people) for frame in frames)


def _sequence(piece: Piece, walker: str, fps: float, models: Models) -> PackedSequence:
    bodies = [sighting.body for sighting in piece.sightings]
    boxes = np.array([sighting.person.box for sighting in piece.sightings])
    silhouettes = np.stack([body.silhouette for body in bodies])
    skeletons = [body.skeleton for body in bodies if body.skeleton is not None]
    greys = [body.grey for body in bodies if body.grey is not None]
    info = SequenceInfo(
        walker=walker,
        fps=round(fps),
        height_px=round(float(np.mean(boxes[:, 3] - boxes[:, 1]))),
        quality=round(piece.quality, 3),
        clip_views=models.tagger.tag(silhouettes),
    )
    flow = compute_flow(silhouettes, np.stack(greys) if greys else None)
    return GaitSequence(silhouettes, steady_sides(np.stack(skeletons), fps) if skeletons else None, flow, info).pack()
