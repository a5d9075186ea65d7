"""Long videos are worked on in spans, which depend on the video and the settings alone."""

import math
from dataclasses import dataclass
from itertools import pairwise

from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings

# Each span also reads this much of its neighbours, so that tracks are settled where its own frames begin and end.
OVERLAP_S = 1.0


@dataclass(frozen=True)
class Span:
    """Owns the frames from `start_s` up to `end_s`, and so the sequences made of them."""

    index: int = 0
    start_s: float = 0.0
    end_s: float = math.inf


def plan_spans(info: VideoInfo, settings: VideoSettings) -> list[Span]:
    """Equal spans of about `span_s`. The last is open-ended, since a stated duration can be short."""
    count = max(1, round(info.duration_s / settings.span_s))
    edges = [round(info.duration_s * index / count, 3) for index in range(count)] + [math.inf]
    return [Span(index, start, end) for index, (start, end) in enumerate(pairwise(edges))]
