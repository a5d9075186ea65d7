"""Videos on object storage, or on anything else that fsspec opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gaitlu.pipeline.errors import GaitluError, VideoError
from gaitlu.pipeline.format.store import remote_filesystem
from gaitlu.sources.links import redact
from gaitlu.sources.transfer import CHUNK_BYTES, ByteCounter, FetchSettings, Meter, cut_error, network_error

_READ_BYTES = 16 * CHUNK_BYTES  # each read is a request


def list_objects(location: str, settings: FetchSettings) -> list[str] | None:
    """The names of the objects below a prefix, relative to it. None if the location is itself an object."""
    with _storage_faults(location, settings):
        filesystem, path = remote_filesystem(location)
        if filesystem.info(path)["type"] != "directory":
            return None
        return [name.removeprefix(path.rstrip("/")).lstrip("/") for name in filesystem.find(path)]


def download_object(location: str, target: Path, settings: FetchSettings, progress: ByteCounter) -> Path:
    meter = Meter(settings, progress)
    with _storage_faults(location, settings):
        filesystem, path = remote_filesystem(location)
        size = filesystem.size(path)
        meter.expect(size)
        remote = filesystem.open(path, "rb", cache_type="none")
    with remote, target.open("wb") as file:
        while True:
            # Only the read is guarded: a fault of our own disk is not the video's.
            with _storage_faults(location, settings):
                chunk = remote.read(_READ_BYTES)
            if not chunk and meter.bytes < (size or 0):
                raise cut_error()
            if not chunk:
                return target
            file.write(chunk)
            meter.add(len(chunk))


@contextmanager
def _storage_faults(location: str, settings: FetchSettings) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise VideoError("no such object") from None
    except PermissionError as error:
        raise VideoError(f"access denied: {redact(str(error), location)}") from None
    except GaitluError as error:
        raise VideoError(redact(str(error), location)) from None
    except Exception as error:  # each storage driver has its own exception classes
        raise network_error(error, settings) or VideoError(redact(str(error) or repr(error), location)) from None
