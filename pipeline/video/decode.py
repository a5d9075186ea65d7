"""Stage 1: hand the stages a true picture. Each real frame comes once, whole and without bars, on a rising clock.

`probe` learns once what a video holds. A `VideoReader` then reads any part of it by what was learnt.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice, takewhile
from pathlib import Path

import av
import numpy as np

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.bars import crop_bars
from gaitlu.pipeline.video.container import (
    ASSUMED_FPS,
    Contents,
    DecoderFault,
    decode_file,
    ends_within_a_frame,
    read_contents,
)
from gaitlu.pipeline.video.fields import deinterlace
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.images import decode_folder, read_folder
from gaitlu.pipeline.video.picture import Picture
from gaitlu.pipeline.video.repeats import Sample, context_frames, drop_repeats, sample_motion
from gaitlu.pipeline.video.settings import MIN_FPS, VideoSettings
from gaitlu.pipeline.video.timeline import MAX_DURATION_S, MAX_REORDER, Timeline, thin, thinning_step

TRUNCATED = "truncated"
_NO_FRAME = "no frame of it can be decoded"
_SAMPLED_PARTS = 6  # motion is looked for at the busiest place in each
_SAMPLE_S = 3.0  # at each place, or up to the next keyframe
_MAX_SAMPLED_S = 20.0  # in all
_USUAL_FPS = (3, 4, 5, 6, 7, 7.5, 8, 9, 10, 12, 12.5, 15, 16, 18, 20, 24, 25, 30, 48, 50, 60)
# Sizes at which recorders store a squeezed picture, often without saying so, and the pixel aspect that restores it.
_SQUEEZED_SIZES = {
    2: [(960, 1080), (944, 1080), (960, 1088), (640, 720), (1280, 1440), (1920, 2160), (1296, 1944), (352, 576)],
    0.5: [(704, 288), (720, 288), (704, 240), (720, 240), (640, 240), (1920, 540)],
}


@dataclass(frozen=True)
class VideoInfo:
    width: int  # as displayed, bars included
    height: int
    duration_s: float
    fps: float  # of the frames that the stages get
    notes: tuple[str, ...] = ()  # what the user should know about how it is read
    shortfall: str | None = None  # the file holds less than it should
    timeline: Timeline | None = field(default=None, repr=False)
    pixel_aspect: float = 1.0
    real_fps: float | None = None  # set if the video was padded with repeated frames
    combed: bool = False  # interlaced, though its frames are not flagged

    @property
    def stretches(self) -> list[tuple[float, float]]:
        """When each stretch of frames between long pauses starts and ends."""
        return self.timeline.stretches if self.timeline else [(0, self.duration_s)]

    def frames_between(self, start_s: float, end_s: float) -> int:
        """About how many frames the stages get."""
        return round(sum(max(0, min(end_s, end) - max(start_s, start)) for start, end in self.stretches) * self.fps)


def probe(path: Path, settings: VideoSettings) -> VideoInfo:
    """Raises VideoError, with the cause, unless the file or folder of frames is a video within the limits."""
    contents = read_folder(path, settings.fps) if path.is_dir() else read_contents(path, settings.fps)
    timeline = contents.timeline
    times_s, fps = timeline.times_s(), timeline.fps
    if len(times_s) / fps > MAX_DURATION_S:
        hours = len(times_s) / fps / 3600
        raise VideoError(f"it lasts {hours:.0f} hours, over the limit of {MAX_DURATION_S // 3600}")
    if fps < MIN_FPS:
        raise VideoError(f"it has {fps:.2g} frames a second, and a walk needs at least {MIN_FPS}")
    pixel_aspect = (contents.pixel_aspect == 1 and settings.pixel_aspect) or contents.pixel_aspect
    if not 0.2 <= pixel_aspect <= 5:
        raise VideoError(f"its pixels are said to be {pixel_aspect:g} times as wide as tall")
    duration_s = float(times_s[-1] + 1 / fps)
    info = VideoInfo(0, 0, duration_s, fps, (), _shortfall(contents, duration_s), timeline, pixel_aspect)
    reader = VideoReader(path, settings, info=info)
    opening = reader.pictures(np.ones(len(times_s), bool))
    first = next(opening, None)
    if first is None:
        raise VideoError(_NO_FRAME)
    samples = _samples(reader, chain([first], opening), contents, settings)
    real_fps = _real_fps(samples, fps)
    info = replace(
        info,
        width=first.picture.width,
        height=first.picture.height,
        fps=(real_fps or fps) / thinning_step(real_fps or fps, settings.target_fps),
        real_fps=real_fps,
        combed=settings.deinterlace == "auto" and any(sample.combed for sample in samples),
    )
    return replace(info, notes=tuple(_notes(info, contents, samples, settings)))


def probe_to_the_end(path: Path, settings: VideoSettings) -> VideoInfo:
    """`probe`, which also decodes the last frames, for a file that may have been cut short."""
    info = probe(path, settings)
    if info.timeline and ends_within_a_frame(path, info.timeline):
        return replace(info, shortfall=f"{TRUNCATED}: it ends within a frame")
    return info


def frame_numbers(path: Path, times_s: np.ndarray, info: VideoInfo | None = None) -> np.ndarray:
    """The source's own numbers, from 1, of the frames at these times."""
    timeline = (info and info.timeline) or probe(path, VideoSettings()).timeline
    assert timeline
    known = timeline.times_s()
    return np.searchsorted((known[1:] + known[:-1]) / 2, times_s) + 1


class VideoReader:
    """After `frames`, `warning` says if any that the file holds, or should hold, could not be read."""

    def __init__(
        self, path: Path, settings: VideoSettings, threads: int = 1, nvdec: bool = False, info: VideoInfo | None = None
    ) -> None:
        self._path, self._settings, self._threads, self._nvdec = path, settings, threads, nvdec
        self._info = info if info and info.timeline else probe(path, settings)
        assert self._info.timeline
        self._timeline = self._info.timeline
        self._times_s = self._timeline.times_s()
        self._origins = [(-math.inf, 0, 0)]  # from each time on, where the cropped picture lies in the source's
        self.source_fps = self._timeline.fps
        self.fps = self._info.fps
        self.warning: str | None = None
        self.used_nvdec = False

    def frames(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[Frame]:
        """Raises VideoError if there should be frames and none can be decoded."""
        settings, real_fps = self._settings, self._info.real_fps
        first, end = np.searchsorted(self._times_s, [start_s, end_s]).tolist()
        if end == len(self._times_s):
            self.warning = self._info.shortfall
        # Repeats are judged by their neighbours, also at the ends of the range.
        context = context_frames(self.source_fps, real_fps) + 2 if real_fps else 0
        wanted = np.zeros(len(self._times_s), bool)
        wanted[max(0, first - context) : end + context] = True
        if not real_fps:
            wanted &= thin(self._times_s, self.source_fps, settings.target_fps)
        if not wanted.any():
            return
        frames = self._checked(self.pictures(wanted), self._times_s[wanted])
        if real_fps:
            frames = drop_repeats(frames, self.source_fps, real_fps, settings.max_repeat_change)
            if self.fps < real_fps:
                frames = _thinned(frames, self.fps)
            frames = (frame for frame in frames if start_s <= frame.time_s < end_s)
        for frame in crop_bars(frames) if settings.crop_bars else frames:
            if frame.picture.origin != self._origins[-1][1:] or frame.time_s < self._origins[-1][0]:
                earlier = [origin for origin in self._origins if origin[0] < frame.time_s]
                self._origins = [*earlier, (frame.time_s, *frame.picture.origin)]
            yield frame

    def to_source(self, times_s: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Boxes [T, (left, top, right, bottom)] on frames that were read, as they lie in the picture with its bars."""
        origins = np.array(self._origins)
        return boxes + np.tile(origins[np.searchsorted(origins[:, 0], times_s, "right") - 1, 1:], 2)

    def pictures(self, wanted: np.ndarray) -> Iterator[Frame]:
        """The source's frames that are marked in `wanted`, deinterlaced, with their repeats and bars."""
        mode = self._settings.deinterlace
        frames = self._decoded(wanted)
        if mode != "never":
            frames = deinterlace(frames, mode == "always" or self._info.combed)
        for number, frame in frames:
            yield Frame(float(self._times_s[number]), Picture(frame, self._info.pixel_aspect))

    def _decoded(self, wanted: np.ndarray) -> Iterator[tuple[int, av.VideoFrame]]:
        """After a fault of the decoder, the rest is decoded again in software."""
        if self._path.is_dir():
            yield from decode_folder(self._path, wanted)
            return
        left = wanted.copy()
        for nvdec in (self._nvdec, False):
            done = -1
            try:
                for done, frame in decode_file(self._path, self._timeline, left, self._threads, nvdec):
                    self.used_nvdec |= nvdec and frame.format.name in ("nv12", "p010le")
                    yield done, frame
                if not nvdec:
                    return
                cause = _NO_FRAME  # NVDEC may also fail by giving nothing
            except DecoderFault as fault:
                cause = str(fault)
            left[: done + 1] = False
            if not left.any():
                return
        raise VideoError(cause)

    def _checked(self, frames: Iterator[Frame], due_s: np.ndarray) -> Iterator[Frame]:
        """Compares the frames that were decoded with those that the file holds."""
        read_s = []
        for frame in frames:
            read_s.append(frame.time_s)
            yield frame
        if len(due_s) and not read_s:
            raise VideoError(_NO_FRAME)
        lost_s = np.setdiff1d(due_s, read_s)
        if len(lost_s) and not self.warning:
            self.warning = f"damaged near {lost_s[0]:.1f} s: {len(lost_s)} of {len(due_s)} frames cannot be decoded"


def _thinned(frames: Iterator[Frame], fps: float) -> Iterator[Frame]:
    """The first frame in each period of the clock, for frames that come at uneven times."""
    return (next(period) for _, period in groupby(frames, lambda frame: math.floor((frame.time_s + 1e-3) * fps)))


def _samples(
    reader: VideoReader, opening: Iterator[Frame], contents: Contents, settings: VideoSettings
) -> list[Sample]:
    """Look at motion in one place of a short video, and in three of a long one or of one that seems padded.

    `opening` reads from the start.
    """
    timeline = contents.timeline
    times_s, fps = timeline.times_s(), timeline.fps
    count, length = len(times_s), round(_SAMPLE_S * fps)
    # Decoding can begin only at a keyframe, so a sample does too.
    packets = np.union1d([0], timeline.entries.unpack()[:, 0])
    lead = 0 if timeline.in_display_order else MAX_REORDER
    starts = np.where(packets, timeline.frame_of_packet()[packets].clip(0) + lead, 0).clip(0, count - 1)
    spent = np.concatenate([[0], contents.activity.cumsum()])
    activity = spent[np.minimum(packets + length, len(spent) - 1)] - spent[packets]
    activity[0] *= 2  # preferred, since its first frame is decoded already
    order = np.argsort(-activity, kind="stable")
    busiest = order[np.sort(np.unique(starts[order] * _SAMPLED_PARTS // count, return_index=True)[1])]
    budget = round(_MAX_SAMPLED_S * fps)

    def within_budget(_: Frame) -> bool:
        nonlocal budget
        budget -= 1
        return budget >= 0

    samples: list[Sample] = []
    for start in starts[busiest]:
        wanted = np.zeros(count, bool)
        wanted[start : starts[starts >= start + length].min(initial=count)] = True
        frames = takewhile(within_budget, reader.pictures(wanted) if start else islice(opening, int(wanted.sum())))
        if sample := sample_motion(frames, fps, settings.max_repeat_change):
            samples.append(sample)
        is_plain = count < 30 * fps and all(sample.real_share == 1 for sample in samples)
        if budget < 0 or len(samples) >= (1 if is_plain else 3):
            break
    return samples


def _real_fps(samples: list[Sample], fps: float) -> float | None:
    """The real rate of a video that is mostly padded."""
    shares = [sample.real_share for sample in samples if sample.real_share < 1]
    if len(shares) <= len(samples) / 2:
        return None
    measured = statistics.median_low(shares) * fps
    usual = min(_USUAL_FPS, key=lambda rate: abs(rate - measured))
    return usual if abs(usual / measured - 1) < 0.04 and usual < 0.9 * fps else measured


def _shortfall(contents: Contents, duration_s: float) -> str | None:
    if contents.stated_s is not None:
        return f"{TRUNCATED}: it ends at {duration_s:.1f} s of a stated {contents.stated_s:.1f} s"
    if contents.unread_share:
        return (
            f"{max(contents.unread_share, 0.01):.0%} of the file is not part of its video stream, and was not read. "
            "If it was joined from unlike recordings, build those one by one"
        )
    return None


def _notes(info: VideoInfo, contents: Contents, samples: list[Sample], settings: VideoSettings) -> Iterator[str]:
    fps = contents.timeline.fps
    if not contents.states_rate and not settings.fps:
        yield f"it states no frame rate, so {ASSUMED_FPS} fps is assumed. Give the real one with --set video.fps=N"
    if contents.has_timestamps and settings.fps and abs(settings.fps / fps - 1) > 0.02:
        yield f"it has timestamps of its own ({fps:.4g} fps), so video.fps does not apply to it"
    if contents.video_streams > 1:
        yield f"only the first of its {contents.video_streams} video streams is read. Give each other a file of its own"
    if info.real_fps:
        yield f"it repeats frames to fill {fps:.4g} fps, and is read at its real {info.real_fps:.3g} fps"
    elif any(sample.real_share < 1 for sample in samples):
        yield "a part of it repeats frames. Cut that part into a file of its own to have it read at its real rate"
    if info.combed:
        yield "it is interlaced without being flagged so, and is deinterlaced (video.deinterlace)"
    for pixel_aspect, sizes in _SQUEEZED_SIZES.items():
        if (info.width, info.height) in sizes and info.pixel_aspect == 1 and not settings.pixel_aspect:
            yield (
                f"recorders squeeze their picture into {info.width}x{info.height}, and this file states no pixel "
                f"aspect. If people look too {'thin' if pixel_aspect > 1 else 'wide'}, build it with "
                f"--set video.pixel_aspect={pixel_aspect}"
            )
