"""What became of each video, and the dataset's funnel."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gaitlu.ledger.database import Ledger
from gaitlu.pipeline.funnel import KEPT, Funnel, SpanRecord, merge
from gaitlu.wording import counted

FAILED = "failed"
UNFINISHED = "unfinished"
REPEATED = "same as another video"
OPTED_OUT = "opted out"
NOBODY = "nobody in view"
NO_WALK = "no usable walk"


def explain_no_sequence(spans: list[SpanRecord], nobody_s: float, duration_s: float) -> str:
    if all(span.nobody for span in spans):
        if 0 < nobody_s < duration_s:
            return f"nobody appears in its first {nobody_s:g} s (video.nobody_s)"
        return "nobody appears in it"
    boxes = Counter(merge(*(span.funnel for span in spans)).get("boxes", {}))
    if boxes[KEPT]:
        return "its walks were opted out"
    reasons = ", ".join(f"{reason} {count / boxes.total():.0%}" for reason, count in boxes.most_common(3))
    return f"people appear, but every box was dropped ({reasons})"


@dataclass(frozen=True)
class VideoYield:
    """What one labelled video gave."""

    name: str
    subject: str | None
    sequences: int
    walkers: int
    boxes: Counter[str]  # by outcome

    def __str__(self) -> str:
        subject = "" if self.subject is None else f" ({self.subject})"
        gave = f"{self.name}{subject}: {counted(self.sequences, 'sequence')} of {counted(self.walkers, 'walker')}"
        if not (total := self.boxes.total()):
            return f"{gave}, {NOBODY}"
        reasons = [f"{reason} {count / total:.0%}" for reason, count in self.boxes.most_common() if reason != KEPT]
        return ", ".join([f"{gave}; kept {self.boxes[KEPT] / total:.0%} of {total:,} boxes", *reasons[:2]])


def remarks(ledger: Ledger, video: int, nobody_s: float, duration_s: float) -> Iterator[str]:
    """What the user should hear about a video that has just been finished."""
    spans = ledger.spans(video)
    if warning := next((span.warning for span in spans if span.warning), None):
        yield warning
    if all(walk.forgotten for walk in ledger.walks(video)):
        yield f"no sequence: {explain_no_sequence(spans, nobody_s, duration_s)}"


def video_yield(ledger: Ledger, video: int, name: str, subject: str | None) -> VideoYield:
    walkers = [walk.walker for walk in ledger.walks(video) if not walk.forgotten]
    boxes = merge(*(span.funnel for span in ledger.spans(video))).get("boxes", {})
    return VideoYield(name, subject, len(walkers), len(set(walkers)), Counter(boxes))


class DatasetFunnel:
    """A dataset's funnel, kept as a sum over its videos so that a commit recounts only those that changed."""

    def __init__(self, ledger: Ledger) -> None:
        self.waiting: set[str] = set()  # the keys of this run's new inputs that have yet to be fetched
        self.other_inputs: Counter[str] = Counter()  # this run's, by outcome, that have no video of their own
        self._ledger = ledger
        self._failed_videos: set[int] = set()
        self._of_video: dict[int, Counter[tuple[str, str]]] = {}
        self._sum: Counter[tuple[str, str]] = Counter()

    def count_failure(self, key: str, video: int | None) -> None:
        self.waiting.discard(key)
        known = self._ledger.find(key)[0]
        if video is None and known and not known.finished:
            video = known.id
        if video is None:
            self.other_inputs[FAILED] += 1
        else:
            self._failed_videos.add(video)

    def recount(self, videos: Iterable[int]) -> Funnel:
        for video in videos:
            self._sum.subtract(self._of_video.pop(video, ()))
            if self._ledger.has_video(video):
                self._of_video[video] = self._count(video)
                self._sum.update(self._of_video[video])
        failed = sum(self._of_video.get(video, Counter())["videos", UNFINISHED] for video in self._failed_videos)
        opted_out = self._ledger.value("SELECT count(*) FROM opt_outs WHERE kind = 'video'")
        return merge(
            {"videos": self.other_inputs},
            {"videos": {FAILED: failed, UNFINISHED: len(self.waiting) - failed, OPTED_OUT: opted_out}},
            *({unit: {outcome: count}} for (unit, outcome), count in self._sum.items()),
        )

    def _count(self, video: int) -> Counter[tuple[str, str]]:
        spans, live = self._ledger.spans(video), sum(not walk.forgotten for walk in self._ledger.walks(video))
        funnel = merge(*(span.funnel for span in spans))
        counts = Counter({(unit, outcome): n for unit, outcomes in funnel.items() for outcome, n in outcomes.items()})
        counts["sequences", OPTED_OUT] = max(0, counts["sequences", KEPT] - live)
        counts["sequences", KEPT] = live
        if not self._ledger.video(video).finished:
            counts["videos", UNFINISHED] = 1
        else:
            counts["videos", KEPT if live else NOBODY if all(span.nobody for span in spans) else NO_WALK] = 1
        return counts
