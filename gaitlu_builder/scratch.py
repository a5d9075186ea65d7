"""Private temporary folders that do not pile up when builds are killed."""

import shutil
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
