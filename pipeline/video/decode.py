"""Stage 1: read a video once, by timestamp."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel, HWDevice
from av.container import InputContainer
from pydantic import Field

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.settings import Settings
from gaitlu.pipeline.video.frame import Frame
from gaitlu.pipeline.video.picture import Picture

MAX_PIXELS = 8192 * 4320
MAX_DURATION_S = 48 * 3600
MIN_SIDE_PX = 16
MIN_FPS = 3  # people take two steps a second
_RATE_SAMPLE_PACKETS = 120
_NO_FRAME = "no frame of it can be decoded"

# Containers that hold their own pictures. Playlist formats (HLS, DASH, concat) would open other files or hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,asf,ogg,mxf,dv,gif,h264,hevc,m4v,ivf,obu,yuv4mpegpipe,nut,rm"
HTML_MARKS = (b"<!doctype html", b"<html", b"<head", b"<body")
_NOT_VIDEO = {
    "an HTML page": HTML_MARKS,
    "a playlist, which could name other files or hosts": (b"#extm3u", b"ffconcat", b"<mpd"),
}

# Errors that blame the machine or a library. Decoders report bad data with any of the others.
_DECODER_FAULTS = (av.error.ExternalError, av.error.MemoryError, av.error.BugError, av.error.UnknownError)


class _DecoderFault(Exception):
    """Decoding failed for a reason that may not lie in the file."""


class VideoSettings(Settings):
    target_fps: float = Field(default=30, ge=2 * MIN_FPS, le=240)  # faster video keeps every second, third, ... frame
    nobody_s: float = Field(default=120, ge=0)  # skip a video that shows nobody for this long from its start; 0: never
    span_s: float = Field(default=120, ge=2)  # the unit of work. A walk across the end of a span is cut there.


@dataclass(frozen=True)
class VideoInfo:
    width: int  # as displayed
    height: int
    duration_s: float
    fps: float  # after thinning


def probe(path: Path, settings: VideoSettings) -> VideoInfo:
    """Raises VideoError, with the cause, unless the file is a video within the limits whose start decodes."""
    reader = VideoReader(path, settings)
    with _open(path) as (container, stream):
        duration_s = _stated_duration_s(container, stream)
    if duration_s is None:
        duration_s = float(_packet_times(path).max(initial=0)) + 1 / reader.fps
    if duration_s > MAX_DURATION_S:
        raise VideoError(f"it lasts {duration_s / 3600:.0f} hours, over the limit of {MAX_DURATION_S // 3600}")
    if reader.fps < MIN_FPS:
        raise VideoError(f"it has {reader.fps:.2g} frames a second, and a walk needs at least {MIN_FPS}")
    first = next(reader.frames())
    return VideoInfo(first.picture.width, first.picture.height, duration_s, reader.fps)


def frame_numbers(path: Path, times_s: np.ndarray) -> np.ndarray:
    """The source's own numbers, from 1, of the frames at these times."""
    known = _packet_times(path)
    return np.searchsorted((known[1:] + known[:-1]) / 2, times_s) + 1


def has_nvdec() -> bool:
    """Whether FFmpeg can open a CUDA device."""
    try:
        HWDevice("cuda")
    except av.FFmpegError:
        return False
    return True


class VideoReader:
    """Yields the frames that thinning leaves. `warning` then says if part of the file was unreadable."""

    def __init__(self, path: Path, settings: VideoSettings, threads: int = 1, nvdec: bool = False) -> None:
        self._path, self._threads, self._nvdec = path, threads, nvdec
        with _open(path) as (container, stream):
            self.source_fps = _frame_rate(container, stream)
        step = max(1, round(self.source_fps / settings.target_fps))
        self.fps = self.source_fps / step
        # Frames closer than this are thinned out. It is half a source frame short of the step, to absorb jitter. Where
        # nothing should be thinned it is capped, so that a file which understates its rate loses no frame.
        self._min_gap_s = min((step - 0.5) / self.source_fps, math.inf if step > 1 else 0.6 / settings.target_fps)
        self.warning: str | None = None

    def frames(self, start_s: float = 0, end_s: float = math.inf) -> Iterator[Frame]:
        """After a fault of the decoder, the rest is decoded again in software. Raises VideoError if that fails too."""
        last_s = -math.inf
        for nvdec in (self._nvdec, False):
            try:
                for frame in self._thinned(start_s, end_s, nvdec):
                    if frame.time_s > last_s:
                        last_s = frame.time_s
                        yield frame
                return
            except _DecoderFault as fault:
                cause = str(fault)
        raise VideoError(cause)

    def _thinned(self, start_s: float, end_s: float, nvdec: bool) -> Iterator[Frame]:
        with _open(self._path, nvdec) as (container, stream):
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
            if not 0.2 <= pixel_aspect <= 5:
                raise VideoError(f"its pixels are said to be {pixel_aspect:g} times as wide as tall")
            stated_s = _stated_duration_s(container, stream)
            time_s, kept_s = start_s, -math.inf
            for time_s, frame in self._decode(container, stream, start_s, end_s, nvdec):
                if time_s >= end_s:
                    return
                if time_s >= start_s and time_s - kept_s >= self._min_gap_s:
                    _check_size(frame.width, frame.height)
                    kept_s = time_s
                    yield Frame(time_s, Picture(frame, pixel_aspect))
            if kept_s == -math.inf and start_s <= 0:
                raise _DecoderFault(_NO_FRAME)
            if stated_s is not None and time_s < stated_s - max(0.5, 2 / self.source_fps):
                self.warning = f"truncated: it ends at {time_s:.1f} s of a stated {stated_s:.1f} s"

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, start_s: float, end_s: float, nvdec: bool
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = min(self._threads, 4)
        origin_s = _origin_s(stream)
        if start_s > 0 and stream.start_time is not None:
            _seek(container, stream, origin_s + start_s)
        time_s = -1 / self.source_fps
        reordered = container.format.name == "avi"
        packets_due = frames_found = 0  # between `start_s` and `end_s`
        for packet in _packets(container, stream):
            if packet and packet.pts is not None:
                packets_due += start_s <= packet.pts * stream.time_base - origin_s < end_s
            try:
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                # NVDEC's own faults look like damage, so only software may call a file damaged.
                if nvdec or isinstance(error, _DECODER_FAULTS):
                    raise _DecoderFault(f"the decoder failed near {max(time_s, 0):.1f} s: {error.strerror}") from None
                self.warning = f"damaged near {max(time_s, 0):.1f} s; the readable frames were used"
                continue
            for frame in frames:
                # AVI stores no presentation times, and FFmpeg's guess at them is wrong around B-frames.
                stamp = frame.dts if reordered else frame.pts
                if stamp is None or stream.start_time is None:
                    time_s += 1 / self.source_fps
                else:
                    stated_s = float(stamp * stream.time_base) - origin_s
                    if stated_s < time_s - 1:  # joined recordings: the clock goes on a second later, ending tracks
                        origin_s, stated_s = origin_s - (time_s + 1 - stated_s), time_s + 1
                    time_s = stated_s
                if time_s >= end_s and packets_due and not frames_found:
                    raise _DecoderFault(_NO_FRAME)
                frames_found += time_s >= start_s
                yield time_s, frame
        if packets_due and not frames_found:
            raise _DecoderFault(_NO_FRAME)


@contextmanager
def _open(path: Path, nvdec: bool = False) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    try:
        container = av.open(f"file:{path}", container_options=options, hwaccel=HWAccel("cuda") if nvdec else None)
    except (av.FFmpegError, OSError, RuntimeError) as error:
        if nvdec:
            raise _DecoderFault(f"NVDEC cannot open it: {error}") from None
        raise VideoError(_why_unreadable(path, error)) from None
    with container:
        streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            raise VideoError("it has audio only, no video" if container.streams.audio else "it has no video stream")
        stream = streams[0]
        if stream.codec_context is None:
            raise VideoError("FFmpeg has no decoder for its video codec")
        if stream.codec_context.width:
            _check_size(stream.codec_context.width, stream.codec_context.height)
        yield container, stream


def _why_unreadable(path: Path, error: Exception) -> str:
    try:
        with path.open("rb") as file:
            head = file.read(1024).lower()
    except OSError as failure:
        return f"it cannot be opened: {failure.strerror}"
    if not head:
        return "the file is empty"
    for kind, marks in _NOT_VIDEO.items():
        if any(mark in head for mark in marks):
            return f"it is not a video but {kind}"
    if head.startswith((b"id3", b"flac")) or head[8:12] == b"wave":
        return "it has audio only, no video"
    if head[4:8] == b"ftyp":
        return "it is an MP4 whose index is missing or damaged, as after an unfinished download or recording"
    return f"it is not a video in a supported container ({getattr(error, 'strerror', error)})"


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or min(width, height) < MIN_SIDE_PX:
        raise VideoError(f"its resolution of {width}x{height} is outside the limits, {MIN_SIDE_PX} px a side to 8K")


def _frame_rate(container: InputContainer, stream: av.VideoStream) -> float:
    """The stated rate, unless the first packets belie it, as in screen recordings and video with pauses."""
    stated = float(stream.guessed_rate or stream.average_rate or 25)
    packets = islice(_packets(container, stream), _RATE_SAMPLE_PACKETS)
    stamps = [packet.pts for packet in packets if packet and packet.pts is not None]
    gaps_s = np.diff(np.unique(stamps)) * float(stream.time_base)
    if stream.start_time is None or len(gaps_s) < 8:
        return stated
    measured = float(1 / gaps_s[gaps_s < 1.9 * np.median(gaps_s)].mean())
    return stated if abs(measured / stated - 1) < 0.05 else measured


def _origin_s(stream: av.VideoStream) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _stated_duration_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    if container.format.name == "avi" and stream.frames:  # a cut AVI's duration is re-estimated; its count is not
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # Matroska states one duration for all its streams, and the sound may outlast the picture.
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base - _origin_s(stream)
    return None


def _seek(container: InputContainer, stream: av.VideoStream, time_s: float) -> None:
    """Go to a keyframe before a time. Containers with no index land anywhere, so look and step further back."""
    lead_s = 0.0
    while time_s - lead_s > _origin_s(stream):
        target = int((time_s - lead_s) / stream.time_base)
        try:
            container.seek(target, stream=stream)
        except av.FFmpegError:  # beyond the end of a truncated file
            key = None
        else:
            key = next((packet for packet in _packets(container, stream) if packet and packet.is_keyframe), None)
        if key is not None and (key.pts or key.dts or 0) * stream.time_base <= time_s:
            container.seek(target, stream=stream)
            return
        lead_s = 2 * lead_s + 2
    container.seek(stream.start_time or 0, stream=stream)


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet | None]:
    """Every readable packet, and then None, which drains the decoder."""
    with suppress(av.FFmpegError):  # reading ends here, and the reader reports the file as truncated
        yield from (packet for packet in container.demux(stream) if packet.size)
    yield None


def _packet_times(path: Path) -> np.ndarray:
    with _open(path) as (container, stream):
        stamps = [packet.pts for packet in _packets(container, stream) if packet and not packet.is_discard]
        if stream.start_time is None or None in stamps:
            return np.arange(len(stamps)) / VideoReader(path, VideoSettings()).source_fps
        return np.sort(np.array(stamps, float)) * float(stream.time_base) - _origin_s(stream)
