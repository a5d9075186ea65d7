"""The videos below a folder or a storage prefix: video files, and folders of numbered frames."""

import os
import posixpath
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.images import SEQINFO, numbered_series
from gaitlu.sources import storage
from gaitlu.sources.hosts import HostLimit
from gaitlu.sources.links import VIDEO_SUFFIXES, Link
from gaitlu.sources.source import Source, file_source, parse_source
from gaitlu.sources.transfer import FetchSettings

_MAX_TYPES_NAMED = 8


def folder_videos(source: Source, settings: FetchSettings, notes: list[str] | None = None) -> list[Source]:
    """Any other source stands for itself. `notes` gets a count of the files that are not read."""
    if source.kind == "file" and os.path.isdir(source.location):  # noqa: PTH112 (never raises)
        root, names = Path(source.location), _visible(_list_files(source.location))
        frames = _frame_folders(root, names)
        paths = [root / name for name in sorted([*filter(_is_video, names), *frames])]
        videos = [replace(file_source(path), listed_path=str(path)) for path in paths]
        read = {name for members in frames.values() for name in members}
        names = [name for name in names if name not in read and not (frames and posixpath.basename(name) == SEQINFO)]
    elif source.kind == "storage" and not Link(source.location).names_a_video:
        objects = HostLimit(settings).request(None, lambda: storage.list_objects(source.location, settings))
        if objects is None:
            return [source]
        names = _visible(objects)
        videos = [parse_source(f"{source.location.rstrip('/')}/{name}") for name in filter(_is_video, names)]
    else:
        return [source]
    unread = _count_by_type([name for name in names if not _is_video(name)])
    if not videos:
        frames_too = " or folders of numbered frames" if source.kind == "file" else ""
        raise VideoError(f"the folder holds no video files{frames_too}" + (f", only {unread}" if unread else ""))
    if unread and notes is not None:
        notes.append(f"{source}: not read: {unread}. To build such a file or folder anyway, name it as an input")
    return videos


def _list_files(root: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise VideoError(f"cannot list {error.filename}: {error.strerror}")

    names: list[str] = []
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link back up the tree
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "lost+found"]
        below = Path(folder).relative_to(root).parts
        names += ("/".join([*below, name]) for name in files)
    return names


def _visible(names: list[str]) -> list[str]:
    """Hidden files are left out: macOS puts a `._clip.mp4` beside every clip that it copies."""
    return sorted(name for name in names if "/." not in f"/{name}")


def _is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _frame_folders(root: Path, names: list[str]) -> dict[str, list[str]]:
    """Each folder of frames, with the names of its frames. Numbered pictures beside video files are photographs."""
    folders = defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        folders[folder].append(file)
    found = {
        folder: [posixpath.join(folder, file) for series in numbered_series(files) for file in series]
        for folder, files in folders.items()
        if not any(map(_is_video, files))
    }
    found = {folder: frames for folder, frames in found.items() if frames}
    footage = {folder: frames for folder, frames in found.items() if not folder or not _is_mask(root / frames[0])}
    # Where there is nothing else, grey PNGs are the footage.
    return footage if footage or any(map(_is_video, names)) else found


def _is_mask(path: Path) -> bool:
    """Datasets keep their annotations as grey or palette PNGs, in folders beside the frames."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            header = file.read(26)
    except OSError:
        return False
    return header.startswith(b"\x89PNG") and header[25:] in (b"\0", b"\3")  # the colour type


def _count_by_type(names: list[str]) -> str:
    counts = Counter(posixpath.splitext(name)[1].lower() or "without a suffix" for name in names).most_common()
    named = [f"{count:,} {os.fsencode(suffix).decode(errors='replace')}" for suffix, count in counts]
    others = sum(count for _, count in counts[_MAX_TYPES_NAMED:])
    return ", ".join(named[:_MAX_TYPES_NAMED] + [f"{others:,} others"] * bool(others))
