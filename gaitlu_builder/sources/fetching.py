"""Turning a source into a file on this machine."""

import hashlib
import os
import stat
from pathlib import Path

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.images import frame_files
from gaitlu.sources import sites, storage
from gaitlu.sources.extractors import site_extractor
from gaitlu.sources.hosts import HostLimit
from gaitlu.sources.source import Source
from gaitlu.sources.transfer import ByteCounter, FetchSettings


def fetch(
    source: Source,
    folder: Path,
    settings: FetchSettings,
    progress: ByteCounter | None = None,
    hosts: HostLimit | None = None,
) -> Path:
    """The video's path: the user's own file or folder of frames, or a download in `folder`, which the caller removes.

    VideoError gives the cause without any credential. OSError is a fault of this machine, such as a full disk.
    `progress` gets each count of new bytes, and may raise to cancel. `hosts` remembers refusals between calls.
    """
    if source.kind == "file":
        return Path(source.location) if os.path.isdir(source.location) else _checked(Path(source.location))  # noqa: PTH112
    folder.mkdir(parents=True, exist_ok=True)
    return _checked(_download(source, folder, settings, progress or (lambda count: None), hosts or HostLimit(settings)))


def fingerprint(path: Path) -> str:
    """The SHA-256 of the content, which identifies a video whatever its name. For a folder, of its frames' hashes."""
    if path.is_dir():
        return hashlib.sha256("".join(map(fingerprint, frame_files(path))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(source: Source) -> str | None:
    """Changes when the user's own file or frames do. None for a link, and for a file that has gone."""
    if source.kind != "file":
        return None
    path = Path(source.location)
    try:
        statuses = [file.stat() for file in (frame_files(path) if path.is_dir() else [path])]
    except (OSError, ValueError, VideoError):
        return None
    return f"{sum(status.st_size for status in statuses)} {sum(status.st_mtime_ns for status in statuses)}"


def _download(source: Source, folder: Path, settings: FetchSettings, progress: ByteCounter, hosts: HostLimit) -> Path:
    from gaitlu.sources.direct import DirectDownload, WebPageError  # requests is slow to import

    info = None
    if source.embedded:
        member, entry = hosts.request(source.host, lambda: sites.find_entry(source, settings), progress)
        source, info = member, (entry if member.embedded else None)
    target = folder / "video"
    if source.kind == "storage":
        return hosts.request(
            None, lambda: storage.download_object(source.location, target, settings, progress), progress
        )
    if source.kind == "http":
        try:
            download = DirectDownload(source.location, target, settings, progress)
            return hosts.request(source.host, download.attempt, progress)
        except WebPageError:
            if site_extractor(source.location) is None:  # some sites name a video's page after its file
                raise
    return hosts.request(source.host, lambda: sites.download_video(source, folder, settings, progress, info), progress)


def _checked(path: Path) -> Path:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise VideoError("it is not a regular file")
        path.open("rb").close()
    except (FileNotFoundError, NotADirectoryError):
        raise VideoError("no such file") from None
    except OSError as error:
        raise VideoError(f"cannot read the file: {error.strerror}") from None
    if not status.st_size:
        raise VideoError("the file is empty")
    return path
