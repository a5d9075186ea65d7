"""What became of each video, and the dataset's funnel."""

from collections import Counter, defaultdict
from collections.abc import Collection

from gaitlu.ledger.database import Ledger, SpanRecord
from gaitlu.pipeline.funnel import KEPT, Funnel, merge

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


def dataset_funnel(ledger: Ledger, failed_videos: Collection[int], others: Counter[str]) -> Funnel:
    """`others` counts this run's inputs that stand for no video of their own in the ledger."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter, videos=Counter(others))
    live = 0
    for video in map(ledger.video, ledger.video_ids()):
        spans, kept = ledger.spans(video.id), sum(not walk.forgotten for walk in ledger.walks(video.id))
        live += kept
        for span in spans:
            for unit, outcomes in span.funnel.items():
                totals[unit].update(outcomes)
        if video.forgotten:
            outcome = OPTED_OUT
        elif not video.finished:
            outcome = FAILED if video.id in failed_videos else UNFINISHED
        else:
            outcome = KEPT if kept else NOBODY if all(span.nobody for span in spans) else NO_WALK
        totals["videos"][outcome] += 1
    totals["sequences"][OPTED_OUT] = totals["sequences"][KEPT] - live
    totals["sequences"][KEPT] = live
    return merge(totals)
