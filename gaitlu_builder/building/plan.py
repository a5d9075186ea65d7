"""A build's inputs against its ledger: which need work, and what became of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gaitlu.building.download import Arrival
from gaitlu.building.progress import Progress
from gaitlu.building.settings import JobSettings
from gaitlu.building.writer import DatasetWriter
from gaitlu.ledger import admission, outcomes
from gaitlu.ledger.labels import ListLabels
from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings
from gaitlu.pipeline.video.spans import Span, plan_spans
from gaitlu.sources import Listing, Source, stamp_of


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
        self.writer, self._ledger, self._funnel = writer, writer.ledger, writer.funnel
        self._settings, self._progress, self._plan = settings, progress, plan
        self.failures: list[Failure] = []
        self.wanted: list[Source] = []
        self.already_built = 0
        self._claimed: dict[int, Source] = {}  # each video's first name in this run
        self._busy: set[int] = set()
        self._labels = ListLabels(self._ledger, settings.labels.several_people == "all", progress.note)
        for line in listing.notes:
            progress.note(line)
        for source, cause in listing.failures:
            self.fail(source, cause)
        for source in listing.sources:
            video, stamp = self._ledger.find(source.key)
            if video and video.finished and stamp_of(source) in (None, stamp):
                self.already_built += 1
                self._claim(source, video.id)
            elif bar := admission.bar_by_name(self._ledger, writer.bars, source):
                progress.note(f"{source}: {bar}")
            else:
                self.wanted.append(source)
                if video is None:
                    self._funnel.waiting.add(source.key)
        if writer.refusal and self.wanted:
            raise writer.refusal
        if writer.refusal:
            progress.note(f"{writer.store} was built under other rules. It keeps its sequences and its settings.")
        self._ledger.saving = True
        if self.wanted:
            writer.begin()

    def admit(self, arrival: Arrival) -> Work | None:
        """The work that a fetched video needs, if any."""
        source, file = arrival.source, arrival.file
        spans = self._plan(file.info, self._settings.video)
        self._funnel.waiting.discard(source.key)
        seen = admission.SeenFile(file.path, file.fingerprint, arrival.stamp, file.info.duration_s, len(spans))
        try:
            video = admission.admit(self._ledger, self.writer.bars, source, seen, self._busy)
        except admission.OptedOutError as bar:
            self._progress.note(f"{source}: {bar}")
            return None
        except VideoError as error:
            self.fail(source, str(error))
            return None
        is_first = self._claim(source, video.id)
        if video.id in self._busy or (video.finished and not is_first):
            self._progress.note(f"{source}: the same video as {self._claimed[video.id]}, built once")
            return None
        if video.finished:
            self.already_built += 1
            return None
        self._busy.add(video.id)
        for line in file.info.notes:
            self._progress.note(f"{source}: {line}")
        return Work(video.id, [span for span in spans if span.index not in video.spans_done], not video.spans_done)

    def conclude(self, arrival: Arrival, video: int, errors: list[str]) -> None:
        if errors:
            self.fail(arrival.source, errors[0], video)
            return
        for line in outcomes.remarks(self._ledger, video, self._settings.video.nobody_s, arrival.file.info.duration_s):
            self._progress.note(f"{arrival.source}: {line}")

    def fail(self, source: Source, cause: str, video: int | None = None) -> None:
        self._funnel.count_failure(source.key, video)
        self.failures.append(Failure(str(source), cause))
        self._progress.say(f"{source}: failed: {cause}")

    def finish(self) -> list[outcomes.VideoYield]:
        """The last commit, which also honours the opt-outs made while this build ran."""
        self.writer.bars.refresh()
        self.writer.commit()
        return self._labels.report()

    def _claim(self, source: Source, video: int) -> bool:
        self._labels.give(source, video)
        is_first = self._claimed.setdefault(video, source) is source
        self._funnel.other_inputs[outcomes.REPEATED] += not is_first
        return is_first
