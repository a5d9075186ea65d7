"""Long videos are worked on in spans, which depend on the video and the settings alone."""

import math
from dataclasses import dataclass
from itertools import pairwise

from gaitlu.pipeline.video.decode import VideoInfo
from gaitlu.pipeline.video.settings import VideoSettings

# Each span also reads this much of its neighbours, so that tracks are settled where its own frames begin and end.
OVERLAP_S = 1.0


@dataclass(frozen=True)
class Span:
    """Owns the frames from `start_s` up to `end_s`, and so the sequences made of them."""

    index: int = 0
    start_s: float = 0.0
    end_s: float = math.inf


def plan_spans(info: VideoInfo, settings: VideoSettings) -> list[Span]:
    """Equal spans of about `span_s`. The last is open-ended, so that it takes the last frame whatever the rounding."""
    count = max(1, round(info.duration_s / settings.span_s))
    edges = [round(info.duration_s * index / count, 3) for index in range(count)] + [math.inf]
    # A span within a long pause would have no frames, so the one before takes its time.
    edges = [0.0, *(start for start, end in pairwise(edges[1:]) if info.frames_between(start, end)), math.inf]
    return [Span(index, start, end) for index, (start, end) in enumerate(pairwise(edges))]


def middle_span(info: VideoInfo, length_s: float) -> Span:
    """A sample from the middle of the longest stretch without a pause, or all of a video that is hardly longer."""
    if info.duration_s - length_s <= 2 * OVERLAP_S:
        return Span()
    middle_s = sum(max(info.stretches, key=lambda stretch: stretch[1] - stretch[0])) / 2
    return Span(1, max(0, middle_s - length_s / 2), middle_s + length_s / 2)
