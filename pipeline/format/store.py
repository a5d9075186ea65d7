"""A folder of files, on this disk or on object storage, whose writes are all-or-nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any

from gaitlu.pipeline.errors import GaitluError

PARTIAL_SUFFIX = ".partial"
_S3_PROTOCOLS = {"s3", "s3a"}


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Write to a sibling, and put it in `path`'s place only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remote_filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the path within it."""
    import fsspec

    try:
        protocols = {part.partition("://")[0] for part in url.split("::")} & _S3_PROTOCOLS
        options = {protocol: {"session": _aws_session(os.getpid())} for protocol in protocols}
        return fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        raise GaitluError(f"Cannot open {url.partition('://')[0]}:// storage: {error}") from None


@cache
def _aws_session(pid: int) -> Any:
    """One for each process. It asks AWS's metadata service for an instance role only if the user has said so.

    The library's own switch is an environment variable, which would also reach the calling program's requests.
    """
    import fsspec

    fsspec.get_filesystem_class("s3")  # its ImportError names the package to install
    from aiobotocore.session import AioSession

    session = AioSession(profile=fsspec.config.conf.get("s3", {}).get("profile"))
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        session.get_component("credential_provider").remove("iam-role")
    return session


class Store:
    """Names are relative to the folder and use `/`. Storage faults are raised as OSError."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location).removeprefix("file://")
        self.path = None if "://" in text else Path(text).expanduser().resolve()
        self.location = str(self.path) if self.path else text.rstrip("/")

    def __str__(self) -> str:
        return self.location

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Store, (self.location,)

    @cached_property
    def _filesystem(self) -> tuple[Any, str]:
        return remote_filesystem(self.location)

    @contextmanager
    def _remote(self, name: str) -> Iterator[tuple[Any, str]]:
        filesystem, root = self._filesystem
        try:
            yield filesystem, f"{root}/{name}".rstrip("/")
        except OSError:
            raise
        except Exception as error:  # each storage driver has its own exception classes
            raise OSError(f"{self.location}: {error}") from error

    def exists(self, name: str) -> bool:
        if self.path:
            return (self.path / name).exists()
        with self._remote(name) as (filesystem, path):
            return bool(filesystem.exists(path))

    def read(self, name: str) -> bytes:
        if self.path:
            return (self.path / name).read_bytes()
        with self._remote(name) as (filesystem, path):
            return bytes(filesystem.cat_file(path))

    def write(self, name: str, content: bytes | memoryview) -> None:
        if self.path:
            with atomic_file(self.path / name) as file:
                file.write(content)
            return
        with self._remote(name) as (filesystem, path):
            filesystem.pipe_file(path, bytes(content))  # an object appears only when its upload is complete

    def open(self, name: str) -> IO[bytes]:
        """For reading parts of a file. On object storage each read is a request."""
        if self.path:
            return (self.path / name).open("rb")
        with self._remote(name) as (filesystem, path):
            file: IO[bytes] = filesystem.open(path, "rb", cache_type="none")
            return file

    def size(self, name: str) -> int:
        if self.path:
            return (self.path / name).stat().st_size
        with self._remote(name) as (filesystem, path):
            return int(filesystem.size(path))

    def swap(self, name: str, expected: bytes | None, content: bytes) -> bool:
        """Write an object only if it holds `expected`, or, for None, does not exist. False if it was not written.

        S3 tests and writes in one step, so of several writers at most one succeeds. Other storage does so for None.
        """
        with self._remote(name) as (filesystem, path):
            try:
                if expected is None:
                    filesystem.pipe_file(path, content, mode="create")
                    return True
                version = filesystem.info(path).get("ETag")  # first, so that it is no newer than what is compared
                if filesystem.cat_file(path) != expected:
                    return False
                filesystem.pipe_file(path, content, **({"IfMatch": version} if version else {}))
            except OSError as error:
                if isinstance(error, FileExistsError) or (isinstance(error, FileNotFoundError) and expected):
                    return False
                reply = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
                if reply.get("HTTPStatusCode") in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
                    return False
                raise
        return True

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""
        if self.path:
            (self.path / name).unlink(missing_ok=True)
        elif self.exists(name):
            with self._remote(name) as (filesystem, path):
                filesystem.rm_file(path)

    def names(self) -> Iterator[str]:
        """Every file. On disk they are found as they are asked for, so a huge folder can be left early."""
        if not self.path:
            return iter(self.sizes())
        return (path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if not path.is_dir())

    def sizes(self, folder: str = "") -> dict[str, int]:
        """The size in bytes of every file below `folder`, by name."""
        if self.path:
            files = (path for path in (self.path / folder).rglob("*") if path.is_file())
            return {path.relative_to(self.path).as_posix(): path.stat().st_size for path in files}
        with self._remote(folder) as (filesystem, path):
            found = filesystem.find(path, detail=True)
            return {name.removeprefix(f"{self._filesystem[1]}/"): about["size"] for name, about in found.items()}
