"""A folder of numbered pictures as one video, as MOT and DAVIS ship theirs."""

import configparser
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.container import ASSUMED_FPS, Contents, check_size
from gaitlu.pipeline.video.timeline import PackedIntegers, Timeline

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
MIN_FRAMES = 8  # fewer numbered pictures are thumbnails or figures
SEQINFO = "seqinfo.ini"
_NUMBER = re.compile(r"[0-9]+")
# By content, since a picture's suffix is often wrong.
_CODECS = {
    b"\xff\xd8": "mjpeg",
    b"\x89P": "png",
    b"BM": "bmp",
    b"II": "tiff",
    b"MM": "tiff",
    b"RI": "webp",
    b"P6": "ppm",
    b"P5": "pgm",
}


def numbered_series(names: Iterable[str]) -> list[list[str]]:
    """The series of pictures whose names differ only in their numbers, each in numerical order."""
    series = defaultdict(list)
    for name in names:
        if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".") and _numbers(name):
            series[_NUMBER.sub("#", name.rpartition(".")[0])].append(name)
    return [sorted(names, key=lambda n: (_numbers(n), n)) for names in series.values() if len(names) >= MIN_FRAMES]


def frame_files(folder: Path) -> list[Path]:
    try:
        series = numbered_series(entry.name for entry in os.scandir(folder) if not entry.is_dir())
    except OSError as error:
        raise VideoError(f"cannot list the folder: {error.strerror}") from None
    if not series:
        raise VideoError(f"the folder holds no series of {MIN_FRAMES} or more numbered pictures")
    names = series[0]
    twins = [pair for pair in zip(names, names[1:]) if _numbers(pair[0]) == _numbers(pair[1])]  # noqa: RUF007
    if len(series) > 1 or twins:
        examples = twins[0] if twins else sorted(names[0] for names in series)[:2]
        raise VideoError(f"the folder mixes series of pictures ({' and '.join(examples)}). Give each its own folder")
    return [folder / name for name in names]


def read_folder(folder: Path, fps: float | None) -> Contents:
    """`fps` overrides the rate in seqinfo.ini."""
    files = frame_files(folder)
    stated_fps = fps or _seqinfo_fps(folder)
    rate = Fraction(stated_fps or ASSUMED_FPS).limit_denominator(1001)
    frames = np.arange(len(files))
    entries = np.pad(frames[::MIN_FRAMES, None], ((0, 0), (0, 3)))
    timeline = Timeline(PackedIntegers.of(_ticks(files)), 1 / rate, float(rate), PackedIntegers.of(entries))
    return Contents(timeline, np.ones(len(files)), states_rate=bool(stated_fps))


def decode_folder(folder: Path, wanted: np.ndarray) -> Iterator[tuple[int, av.VideoFrame]]:
    """The frames marked in `wanted`, with their numbers, in order. Damaged ones are left out."""
    files = frame_files(folder)
    if len(files) != len(wanted):
        raise VideoError(f"the folder had {len(wanted)} frames when the build began, and now has {len(files)}")
    for number in np.flatnonzero(wanted).tolist():
        if frame := decode_image(files[number]):
            check_size(frame.width, frame.height)
            yield number, frame


def decode_image(path: Path) -> av.VideoFrame | None:
    """None if the file is no picture, or a damaged one."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise VideoError(f"cannot read {path.name}: {error.strerror}") from None
    if content[:2] not in _CODECS:
        return None
    codec = av.CodecContext.create(_CODECS[content[:2]], "r")
    assert isinstance(codec, av.VideoCodecContext)
    codec.thread_count = 1
    try:
        return next(iter(codec.decode(av.Packet(content)) or codec.decode(None)), None)
    except av.FFmpegError:
        return None


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(name.rpartition(".")[0])))


def _ticks(files: list[Path]) -> np.ndarray:
    """Where one counter runs through the names, a missing number is a gap in time."""
    steps = np.diff(np.array([_numbers(file.name) for file in files], float), axis=0)
    counters = steps[:, steps.any(axis=0)]
    if counters.shape[1] != 1 or np.mean(counters == np.median(counters)) < 0.8:  # dates, or times of day
        return np.arange(len(files))
    return np.cumsum([0, *np.rint(counters[:, 0] / np.median(counters)).clip(1, 1000)])


def _seqinfo_fps(folder: Path) -> float | None:
    """MOTChallenge keeps seqinfo.ini beside the folder of frames."""
    path = next((path for path in (folder / SEQINFO, folder.parent / SEQINFO) if path.is_file()), None)
    if path is None:
        return None
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"))
        stated = [section["frameRate"] for section in parser.values() if "frameRate" in section]
        fps = float(Fraction(stated[0])) if stated else None
    except (OSError, ValueError, ZeroDivisionError, configparser.Error) as error:
        raise VideoError(f"cannot read frameRate from {SEQINFO} ({error}). Correct it, or set video.fps") from None
    if fps is not None and not 0.01 <= fps <= 1000:
        raise VideoError(f"{SEQINFO} gives a frameRate of {fps:g}. Correct it, or set video.fps")
    return fps
