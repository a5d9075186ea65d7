"""Copies of remote shards, in one bounded folder that all of a user's processes on a machine share."""

import hashlib
import io
import math
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import filelock
import platformdirs

from gaitlu.pipeline.errors import SettingsError
from gaitlu.pipeline.format.shard import shard_file
from gaitlu.pipeline.format.store import Store

DEFAULT_LIMIT_GB = 100
# Training reads at random, so replacing a shard that is in use would cost a whole download for every clip.
IN_USE_S = 600
KEEP_S = 7 * 24 * 3600  # bounds the life of a forgotten sequence on a machine that never opens its dataset again
_RETRY_S = 60  # before a full cache is searched for room again


class _Copy(NamedTuple):
    used_at: float
    size: int
    path: Path


class ShardCache:
    """The cache's part for one dataset. A copy's modification time is that of its last use."""

    def __init__(self, remote: Store) -> None:
        self._location = remote.location
        self._root = platformdirs.user_cache_path("gaitlu") / "shards"
        self._folder = self._root / hashlib.sha256(remote.location.encode()).hexdigest()[:16]
        self._limit_bytes = _limit_gb() * 1e9
        self._full_until = 0.0

    def open(self, shard: str) -> IO[bytes]:
        """The copy, fetched if need be. If there is no room for it, the remote file."""
        path = self._folder / f"{shard}.npz"
        with suppress(FileNotFoundError):
            os.utime(path)
            return io.FileIO(path)
        remote = Store(self._location)  # a storage client does not survive the fork into a loader process
        if time.monotonic() >= self._full_until:
            self._fetch(remote, shard, path)
        try:
            return io.FileIO(path)
        except FileNotFoundError:
            return remote.open(shard_file(shard))

    def keep_only(self, shards: Iterable[str]) -> None:
        """Drop this dataset's other shards, which may hold someone who has opted out, and anything long unused."""
        names = {f"{shard}.npz" for shard in shards}
        for copy in self._copies():
            unused_s = time.time() - copy.used_at
            is_unlisted = copy.path.parent == self._folder and copy.path.name not in names
            # Any other file is a download: under way, or left by a kill.
            if (is_unlisted or unused_s > KEEP_S) if copy.path.suffix == ".npz" else unused_s > IN_USE_S:
                copy.path.unlink(missing_ok=True)

    def _fetch(self, remote: Store, shard: str, path: Path) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # 256 locks: processes that want one shard wait for one download, and others seldom wait at all.
        with filelock.FileLock(self._root / f"{shard[:2]}.lock"):
            if path.exists():
                return
            if self._make_room(remote.size(shard_file(shard))):
                content = remote.read(shard_file(shard))
                if hashlib.sha256(content).hexdigest() != shard:
                    raise ValueError("it fails its checksum")
                with filelock.FileLock(self._root / "room.lock"):
                    if self._make_room(len(content)):  # again, since others may have taken it
                        Store(self._folder).write(path.name, content)
                        return
            self._full_until = time.monotonic() + _RETRY_S

    def _make_room(self, size: int) -> bool:
        copies = sorted(self._copies())
        held = sum(copy.size for copy in copies)
        excess = held + size - min(self._limit_bytes, (held + shutil.disk_usage(self._root).free) / 2)
        for copy in copies:
            if excess <= 0 or time.time() - copy.used_at < IN_USE_S:
                break
            copy.path.unlink(missing_ok=True)
            excess -= copy.size
        return excess <= 0

    def _copies(self) -> list[_Copy]:
        copies = []
        for path in self._root.glob("*/*"):
            with suppress(FileNotFoundError):  # another process has just dropped it
                status = path.stat()
                copies.append(_Copy(status.st_mtime, status.st_size, path))
        return copies


def _limit_gb() -> float:
    text = os.environ.get("GAITLU_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise SettingsError(f"GAITLU_CACHE_GB must be a number of gigabytes, 0 or more, and is {text!r}")
