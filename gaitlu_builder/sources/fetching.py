"""Turning a source into a file on this machine."""

import hashlib
import stat
from pathlib import Path

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources import sites, storage
from gaitlu.sources.extractors import site_extractor
from gaitlu.sources.source import Source
from gaitlu.sources.transfer import ByteCounter, FetchSettings, with_retries


def fetch(source: Source, folder: Path, settings: FetchSettings, progress: ByteCounter | None = None) -> Path:
    """The video's path: the user's own file, or a download inside `folder`, which the caller removes.

    VideoError gives the cause without any credential. OSError is a fault of this machine, such as a full disk.
    `progress` gets each count of new bytes, and may raise to cancel.
    """
    if source.kind == "file":
        return _checked(Path(source.location))
    folder.mkdir(parents=True, exist_ok=True)
    return _checked(_download(source, folder, settings, progress or (lambda count: None)))


def fingerprint(path: Path) -> str:
    """The SHA-256 of the content, which identifies a video whatever its name."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(source: Source, folder: Path, settings: FetchSettings, progress: ByteCounter) -> Path:
    from gaitlu.sources.direct import DirectDownload, WebPageError  # requests is slow to import

    info = None
    if source.embedded:
        member, entry = with_retries(lambda: sites.find_entry(source, settings), source.host, settings, progress)
        source, info = member, (entry if member.embedded else None)
    target = folder / "video"
    if source.kind == "storage":
        return with_retries(
            lambda: storage.download_object(source.location, target, settings, progress), None, settings, progress
        )
    if source.kind == "http":
        try:
            download = DirectDownload(source.location, target, settings, progress)
            return with_retries(download.attempt, source.host, settings, progress)
        except WebPageError:
            if site_extractor(source.location) is None:  # some sites name a video's page after its file
                raise
    return with_retries(
        lambda: sites.download_video(source, folder, settings, progress, info), source.host, settings, progress
    )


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
