"""A build's inputs against its ledger: which need work, and what became of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gaitlu.building.download import Arrival, stamp_of
from gaitlu.building.progress import Progress
from gaitlu.building.settings import JobSettings
from gaitlu.building.writer import DatasetWriter
from gaitlu.ledger import outcomes
from gaitlu.ledger.database import Labels
from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings
from gaitlu.pipeline.video.spans import Span, plan_spans
from gaitlu.sources import Listing, Source


class Failure(NamedTuple):
    name: str  # of the input, without any credential
    cause: str


@dataclass(frozen=True)
class Work:
    video: int
    spans: list[Span]
    untouched: bool  # no span of it is done


class BuildPlan:
    def __init__(
        self,
        listing: Listing,
        writer: DatasetWriter,
        settings: JobSettings,
        progress: Progress,
        plan: Callable[[VideoInfo, VideoSettings], list[Span]] = plan_spans,
    ) -> None:
        self.writer = writer
        self.failures: list[Failure] = []
        self.wanted: list[Source] = []
        self.already_built = 0
        self._ledger = writer.ledger
        self._settings = settings
        self._progress = progress
        self._plan = plan
        self._claimed: dict[int, Source] = {}  # each video's first name in this run
        self._labels: dict[int, Labels] = {}
        for line in listing.notes:
            progress.note(line)
        for source, cause in listing.failures:
            self.fail(source, cause)
        for source in listing.sources:
            video, stamp = self._ledger.find(source.key)
            if video and video.forgotten:
                self._claim(source, video.id)
            elif video and video.finished and stamp_of(source) in (None, stamp):
                self.already_built += 1
                self._claim(source, video.id)
                self._label(source, video.id)
            else:
                self.wanted.append(source)

    def admit(self, arrival: Arrival) -> Work | None:
        """The work that a fetched video needs, if any."""
        source, file = arrival.source, arrival.file
        # A site may serve another encoding of one video. A file may have been recorded over, with someone else.
        if source.kind == "file" and self._ledger.was_replaced(source.key, file.fingerprint):
            self.fail(source, "it has changed since its sequences were built. Rename it to add it as a new video")
            return None
        spans = self._plan(file.info, self._settings.video)
        video = self._ledger.admit(source.key, source.name, arrival.stamp, file.fingerprint, len(spans))
        if video.forgotten:
            self._claim(source, video.id)
            return None
        self._label(source, video.id)
        if not self._claim(source, video.id):
            self._progress.note(f"{source}: the same video as {self._claimed[video.id]}, built once")
            return None
        if video.finished:
            self.already_built += 1
            return None
        return Work(video.id, [span for span in spans if span.index not in video.spans_done], not video.spans_done)

    def conclude(self, arrival: Arrival, video: int, errors: list[str]) -> None:
        if errors:
            self.fail(arrival.source, errors[0], video)
            return
        spans = self._ledger.spans(video)
        if warning := next((span.warning for span in spans if span.warning), None):
            self._progress.note(f"{arrival.source}: {warning}")
        if all(walk.forgotten for walk in self._ledger.walks(video)):
            reason = outcomes.explain_no_sequence(spans, self._settings.video.nobody_s, arrival.file.info.duration_s)
            self._progress.note(f"{arrival.source}: no sequence: {reason}")

    def fail(self, source: Source, cause: str, video: int | None = None) -> None:
        known = self._ledger.find(source.key)[0]
        if video is None and known and not known.finished:
            video = known.id
        if video is None:
            self.writer.other_inputs[outcomes.FAILED] += 1
        else:
            self.writer.failed_videos.add(video)
        self.failures.append(Failure(str(source), cause))
        self._progress.say(f"{source}: failed: {cause}")

    def note_withheld_subjects(self) -> None:
        for video in filter(self._claimed.__contains__, self.writer.withheld):
            self._progress.note(
                f"{self._claimed[video]}: it shows several people at once, so its sequences get no subject "
                "(labels.several_people)"
            )

    def _claim(self, source: Source, video: int) -> bool:
        is_first = self._claimed.setdefault(video, source) is source
        self.writer.other_inputs[outcomes.REPEATED] += not is_first
        return is_first

    def _label(self, source: Source, video: int) -> None:
        """A list without labels leaves those of earlier runs alone."""
        labels = Labels(source.subject, source.condition, source.view)
        if not any(labels):
            return
        if (earlier := self._labels.get(video, labels)) != labels:
            self._progress.note(f"{source}: the same video is listed with other labels, so it keeps only those shared")
            labels = Labels(*(ours if ours == theirs else None for ours, theirs in zip(labels, earlier)))
        self._labels[video] = labels
        self._ledger.label(video, labels, self._settings.labels.several_people == "all")
