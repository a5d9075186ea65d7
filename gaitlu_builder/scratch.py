"""Private temporary folders that do not pile up when builds are killed."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Also removes this user's folders of the same kind whose makers have died."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for other in parent.glob(f"{prefix}*"):
            with suppress(OSError):  # a held lock is a TimeoutError
                if other.lstat().st_uid == folder.stat().st_uid and (other / "was-locked").exists():
                    with filelock.FileLock(other / "lock", blocking=False):
                        shutil.rmtree(other)
        with filelock.FileLock(folder / "lock"):
            (folder / "was-locked").touch()  # until now, a free lock did not mean a dead maker
            yield folder


# The fork leaves the remover no child of ours: Ray kills an actor's children with it.
_REMOVER = "import os, shutil, sys; os.fork() or (sys.stdin.read(), shutil.rmtree(sys.argv[1], ignore_errors=True))"


def self_removing_folder(prefix: str) -> Path:
    """A private folder that goes when this process ends, even by SIGKILL. POSIX only."""
    folder = tempfile.mkdtemp(prefix=prefix)
    ends_with_us, _held_open = os.pipe()
    command = [sys.executable, "-I", "-S", "-c", _REMOVER, folder]
    subprocess.run(command, stdin=ends_with_us, start_new_session=True, check=True)
    os.close(ends_with_us)
    return Path(folder)
