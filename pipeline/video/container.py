"""Video files: opening one safely, listing its packets, and decoding a range of its frames."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.timeline import (
    MAX_REORDER,
    NOT_SHOWN,
    PackedIntegers,
    Timeline,
    is_display_order,
    rising_ticks,
)

MAX_PIXELS = 8192 * 4320
MIN_SIDE_PX = 16
ASSUMED_FPS = 25
HTML_MARKS = (b"<!doctype html", b"<html", b"<head", b"<body")

_RAW_STREAMS = ("h264", "hevc", "m4v", "mpegvideo", "obu", "mjpeg", "jpeg_pipe")  # these hold no timestamps
# No index, and a clock that may restart, so a place in them is found by its byte position.
_UNINDEXED = ("mpegts", "mpeg", "flv", "dhav", *_RAW_STREAMS)
# Containers that hold their own pictures. Playlist formats (HLS, DASH, concat) would open other files or hosts.
_CONTAINERS = (
    *_UNINDEXED,
    *("mov", "matroska", "avi", "asf", "ogg", "mxf", "dv", "gif", "ivf", "yuv4mpegpipe", "nut", "rm", "wtv", "ifv"),
)
_NOT_VIDEO = {
    "an HTML page": HTML_MARKS,
    "a playlist, which could name other files or hosts": (b"#extm3u", b"ffconcat", b"<mpd"),
}
# Errors that blame the machine or a library. Decoders report bad data with any of the others.
_DECODER_FAULTS = (av.error.ExternalError, av.error.MemoryError, av.error.BugError, av.error.UnknownError)
_PROGRESSIVE = 1  # FFmpeg's field order
_NO_STAMP = np.iinfo(np.int64).min
_MIN_ENTRY_GAP = 10  # packets. Where every frame is a keyframe, listing them all would only make the timeline large.
_MAX_OVERHEAD_BYTES = 2**18
_MAX_UNREAD_SHARE = 0.2
_MAX_UNREAD_S, _MIN_UNREAD_BYTES = 2, 2**15  # the seconds are at the file's mean bit rate
_MAX_DEMUX_ERRORS = 100  # in a row, before the rest of a file is given up


class DecoderFault(Exception):
    """Decoding failed for a reason that may not lie in the file."""


@dataclass(frozen=True)
class Contents:
    """What a file or a folder of frames holds, as far as can be told without decoding it."""

    timeline: Timeline
    activity: np.ndarray  # [packets]: bytes spent on change, which are many where something moves
    pixel_aspect: float = 1.0
    has_timestamps: bool = False
    states_rate: bool = True
    stated_s: float | None = None  # set if the file should last this long, and ends sooner
    unread_share: float = 0.0  # of the file: a stretch without the video stream, if it is long enough to be footage
    video_streams: int = 1


def read_contents(path: Path, fps: float | None) -> Contents:
    """Reads every packet's header. `fps` is the rate to give a raw stream."""
    with _open(path) as (container, stream):
        is_raw, codec = container.format.name in _RAW_STREAMS, stream.codec_context
        stated_rate = codec.framerate if is_raw else stream.guessed_rate or stream.average_rate
        if container.format.name == "mpeg":  # its timestamps are too sparse for FFmpeg's guess
            stated_rate = codec.framerate or stated_rate
        rate = Fraction((is_raw and fps) or float(stated_rate or ASSUMED_FPS)).limit_denominator(1001)
        (pts, dts, position, size, duration, is_key, is_discarded), end_s = _packet_table(container, stream)
        second_fields = _second_fields(stream, duration)
        shown = ~is_discarded.astype(bool) & ~second_fields
        if not shown.any():
            raise VideoError("no frame of it can be decoded")
        if second_fields.any():
            rate = Fraction(codec.framerate.numerator, codec.framerate.denominator)
        # These store few presentation times or none, and FFmpeg's guess at the rest is wrong around B-frames.
        has_pts = container.format.name not in ("avi", "mpeg") and bool((pts[shown] != _NO_STAMP).all())
        stamps, ticks = (pts if has_pts else dts)[shown], np.full(len(pts), NOT_SHOWN)
        if is_raw or (stamps == _NO_STAMP).all():
            ticks[shown], tick_s = range(len(stamps)), 1 / rate
        else:
            tick_s = Fraction(stream.time_base.numerator, stream.time_base.denominator)
            ticks[shown] = rising_ticks(_filled(stamps, 1 / (rate * tick_s)), is_key[shown] > 0, tick_s)
        entries = _entries(is_key, position, size, np.asarray(np.where(pts == _NO_STAMP, dts, pts)))
        in_display_order = not codec.has_b_frames or (has_pts and not is_raw and is_display_order(ticks[shown]))
        timeline = Timeline(PackedIntegers.of(ticks), tick_s, float(rate), PackedIntegers.of(entries), in_display_order)
        stated_s = _stated_duration_s(container, stream)
        held_s = max(end_s, float(int(ticks.max()) * tick_s + 1 / rate))
        is_cut = stated_s is not None and (
            held_s < stated_s - max(0.5, 2 / float(rate)) or _lacks_packets(stream, len(pts))
        )
        return Contents(
            timeline,
            activity=size if is_key.all() else size * (1 - is_key),
            pixel_aspect=float(stream.sample_aspect_ratio or 1),
            has_timestamps=not is_raw,
            states_rate=bool(stated_rate) or not is_raw,
            stated_s=stated_s if is_cut else None,
            unread_share=_unread_share(container, position, size, held_s),
            video_streams=len(_video_streams(container)),
        )


def decode_file(
    path: Path, timeline: Timeline, wanted: np.ndarray, threads: int, nvdec: bool
) -> Iterator[tuple[int, av.VideoFrame]]:
    """The frames marked in `wanted`, with their numbers, in order. Damaged ones are left out."""
    numbers = np.flatnonzero(wanted)
    first, last = numbers[0], numbers[-1]
    frame_of_packet = timeline.frame_of_packet()
    entries = timeline.entries.unpack()
    lead = 0 if timeline.in_display_order else MAX_REORDER
    entries = entries[frame_of_packet[entries[:, 0]] + lead <= first]
    with _packets_from(path, entries, nvdec) as (stream, packets):
        codec = stream.codec_context
        codec.thread_type, codec.thread_count = "AUTO", min(threads, 4)
        # In other codecs, FFmpeg may skip frames that later ones refer to.
        skippable = ~wanted if timeline.in_display_order and codec.name == "h264" else np.zeros_like(wanted)
        frames = _decoded(stream, packets, frame_of_packet, skippable, nvdec)
        previous = NOT_SHOWN
        for number, frame in frames if timeline.in_display_order else _counted(frames):
            if previous < number <= last and wanted[number]:
                check_size(frame.width, frame.height)
                previous = number
                yield number, frame
            if number >= last:
                return


def ends_within_a_frame(path: Path, timeline: Timeline) -> bool:
    """A stream without an index states no length, but its last frame shows a cut. Decoders conceal that by default."""
    with _packets_from(path, timeline.entries.unpack()[:-1], nvdec=False) as (stream, packets):
        if stream.container.format.name not in _UNINDEXED:
            return False
        stream.codec_context.thread_count, stream.codec_context.options = 1, {"err_detect": "explode"}
        is_cut = False
        for _, packet in packets:
            try:
                stream.decode(packet)
                is_cut = False
            except av.FFmpegError:
                is_cut = True
        return is_cut


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or min(width, height) < MIN_SIDE_PX:
        raise VideoError(f"its resolution of {width}x{height} is outside the limits, {MIN_SIDE_PX} px a side to 8K")


def _decoded(
    stream: av.VideoStream,
    packets: Iterator[tuple[int, av.Packet]],
    frame_of_packet: np.ndarray,
    skippable: np.ndarray,
    nvdec: bool,
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Each frame, with the number of the packet's frame. That number goes through the decoder as its timestamp."""

    def numbered() -> Iterator[av.Packet]:
        for index, packet in packets:
            if index >= len(frame_of_packet):  # the file has grown since it was probed
                return
            number = int(frame_of_packet[index])
            if packet.is_discard and number != NOT_SHOWN:
                packet = av.Packet(bytes(packet))
            packet.pts, packet.dts = number, None
            if number != NOT_SHOWN:
                # An unwanted frame need not be decoded at all, unless others refer to it.
                stream.codec_context.skip_frame = "NONREF" if skippable[number] else "DEFAULT"
            yield packet

    for packet in chain(numbered(), [None]):  # None drains the decoder
        for frame in _decode_packet(stream, packet, nvdec):
            yield NOT_SHOWN if frame.pts is None else frame.pts, frame


def _decode_packet(stream: av.VideoStream, packet: av.Packet | None, nvdec: bool) -> list[av.VideoFrame]:
    try:
        return stream.decode(packet)
    except av.FFmpegError as error:
        # NVDEC's own faults look like damage, so only software may call a file damaged.
        if nvdec or isinstance(error, _DECODER_FAULTS):
            raise DecoderFault(f"the decoder failed: {error.strerror}") from None
        return []


def _counted(frames: Iterator[tuple[int, av.VideoFrame]]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Display numbers for frames that come with only their place in the file's order."""
    head = list(islice(frames, MAX_REORDER + 2))
    if not head:
        return
    # B-frames stored after the first keyframe may be shown before it, and cannot be decoded. They lie between it
    # and the earliest stored of the frames that follow.
    start = head[0][0]
    number = min((place for place, _ in head if place > start), default=start + 1) - 2
    for place, frame in chain(head, frames):
        number = max(number + 1, place if frame.key_frame else 0)  # a keyframe puts the count right after damage
        yield number, frame


@contextmanager
def _packets_from(
    path: Path, entries: np.ndarray, nvdec: bool
) -> Iterator[tuple[av.VideoStream, Iterator[tuple[int, av.Packet]]]]:
    """Numbered packets, from the last of `entries` that a seek can reach, or else from the start."""
    if len(entries) and entries[-1, 0] > 0:
        with _open(path, nvdec) as (container, stream):
            if packets := _seek(container, stream, entries):
                yield stream, packets
                return
    with _open(path, nvdec) as (container, stream):
        yield stream, enumerate(_packets(container, stream))


def _seek(
    container: InputContainer, stream: av.VideoStream, entries: np.ndarray
) -> Iterator[tuple[int, av.Packet]] | None:
    """A seek may land anywhere, so read on to the last entry, known by its position and size. If the seek
    overshot it, aim at an earlier one."""
    index, position, size, _ = entries[-1].tolist()
    for back in (1, 2, 4, 16):
        _, aim_position, _, aim_stamp = entries[-min(back, len(entries))].tolist()
        with suppress(av.FFmpegError):
            if container.format.name in _UNINDEXED:
                container.seek(aim_position, unsupported_byte_offset=True)
            else:
                container.seek(aim_stamp, stream=stream)
            packets = _packets(container, stream)
            for packet in packets:
                if (packet.pos, packet.size) == (position, size):
                    return enumerate(chain([packet], packets), index)
                if (packet.pos or 0) > position:
                    break
    return None


def _packets(container: InputContainer, *streams: av.stream.Stream) -> Iterator[av.Packet]:
    """Every readable packet. Reading goes on after a damaged stretch."""
    errors = 0
    while errors < _MAX_DEMUX_ERRORS:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    errors = 0
                    yield packet
            return
        except av.FFmpegError:
            errors += 1


def _packet_table(container: InputContainer, stream: av.VideoStream) -> tuple[np.ndarray, float]:
    """[7, packets] of the video stream. If only the whole file states a duration, also when its other streams end."""
    others = [] if stream.duration else [other for other in container.streams if other.index != stream.index]
    rows, end_s = array("q"), 0.0
    codec = stream.codec_context.codec.canonical_name
    has_edits = stream.frames > 0  # in a fragmented MP4, FFmpeg marks frames to discard only where its clock restarts
    for packet in _packets(container, stream, *others):
        pts, dts, position, duration = packet.pts, packet.dts, packet.pos, packet.duration or 0
        if others and packet.stream_index != stream.index:
            end_s = max(end_s, ((pts or 0) + duration) * float(packet.time_base or 0))
            continue
        rows.extend((_NO_STAMP if pts is None else pts, _NO_STAMP if dts is None else dts))
        rows.extend((-1 if position is None else position, packet.size, duration))
        rows.extend((packet.is_keyframe, (has_edits and packet.is_discard) or _is_hidden(packet, codec)))
    return np.array(rows, np.int64).reshape(-1, 7).T, end_s - _origin_s(stream)


def _is_hidden(packet: av.Packet, codec: str) -> bool:
    """VP8 and VP9 may give a packet to a frame that is only referred to, and never shown."""
    if codec not in ("vp8", "vp9"):
        return False
    content = memoryview(packet)
    if codec == "vp8":
        return not content[0] & 0x10
    is_superframe = content[-1] & 0xE0 == 0xC0  # it holds a shown frame too
    header = content[0] << (content[0] & 0x30 == 0x30)  # profile 3 has one more bit before the flags
    return not is_superframe and not header & 0b1010  # show_existing_frame, show_frame


def _second_fields(stream: av.VideoStream, durations: np.ndarray) -> np.ndarray:
    """Camcorders may store each field of an H.264 frame as a packet, which lasts half a frame."""
    codec = stream.codec_context
    if codec.name != "h264" or codec.field_order == _PROGRESSIVE or not codec.framerate:
        return np.zeros(len(durations), bool)
    is_field = np.abs(durations * float(stream.time_base * codec.framerate) - 0.5) < 0.1
    return is_field & (np.cumsum(is_field) % 2 == 0)


def _filled(stamps: np.ndarray, step: Fraction) -> np.ndarray:
    """MPEG program streams stamp only some packets. The others follow on at the stated rate."""
    known = np.flatnonzero(stamps != _NO_STAMP)
    packets = np.arange(len(stamps))
    latest = known[(np.searchsorted(known, packets, "right") - 1).clip(0)]
    return stamps[latest] + np.rint((packets - latest) * float(step)).astype(np.int64)


def _entries(is_key: np.ndarray, position: np.ndarray, size: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    keys = np.flatnonzero((is_key > 0) & (position >= 0))
    keys = keys[np.sort(np.unique(position[keys], return_index=True)[1])]  # a position must name one keyframe
    keys = keys[np.unique(keys // _MIN_ENTRY_GAP, return_index=True)[1]]
    return np.column_stack([keys, position[keys], size[keys], np.where(stamps == _NO_STAMP, 0, stamps)[keys]])


def _unread_share(container: InputContainer, position: np.ndarray, size: np.ndarray, duration_s: float) -> float:
    """Large where recordings were joined that FFmpeg cannot read as one stream."""
    placed = np.flatnonzero(position >= 0)
    placed = placed[np.argsort(position[placed])]
    file_bytes = container.size or 1
    unread = np.append(position[placed][1:], file_bytes) - (position + size)[placed]
    longest, kind = int(unread.max(initial=0)), container.format.name
    share = longest / file_bytes
    # Other containers have indexes and padding, which can be most of a tiny file, and megabytes of a long one.
    is_large = share > _MAX_UNREAD_SHARE and (kind == "mpegts" or longest > _MAX_OVERHEAD_BYTES)
    is_long = kind in _UNINDEXED and longest > _MIN_UNREAD_BYTES and share * duration_s > _MAX_UNREAD_S
    return share if is_large or is_long else 0.0


def _origin_s(stream: av.VideoStream) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _stated_duration_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    """None where FFmpeg only estimates it from the bytes that are there."""
    if container.format.name in ("mpegts", "mpeg", "dhav", *_RAW_STREAMS):
        return None
    if container.format.name == "avi" and stream.frames:  # a cut AVI's duration is re-estimated; its count is not
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base - _origin_s(stream) if container.duration else None


def _lacks_packets(stream: av.VideoStream, count: int) -> bool:
    """An MP4's index lists every packet, so the loss of even one shows."""
    return "mp4" in stream.container.format.name and count < len(stream.index_entries)


@contextmanager
def _open(path: Path, nvdec: bool = False) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"format_whitelist": ",".join(_CONTAINERS), "protocol_whitelist": "file"}
    try:
        container = av.open(f"file:{path}", container_options=options, hwaccel=HWAccel("cuda") if nvdec else None)
    except (av.FFmpegError, OSError, RuntimeError) as error:
        if nvdec:
            raise DecoderFault(f"NVDEC cannot open it: {error}") from None
        raise VideoError(_why_unreadable(path, error)) from None
    with container:
        streams = _video_streams(container)
        if not streams:
            raise VideoError("it has audio only, no video" if container.streams.audio else "it has no video stream")
        stream = streams[0]
        if stream.codec_context is None:
            raise VideoError("FFmpeg has no decoder for its video codec")
        if stream.codec_context.width:
            check_size(stream.codec_context.width, stream.codec_context.height)
        yield container, stream


def _video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]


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
