"""The lock that lets one command at a time change a dataset."""

import hashlib
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store

LOCK_NAME = "lock"
LEASE_S = 120.0


def ledger_store(dataset: Store) -> Store:
    """Where a dataset's ledger is kept: beside it, on the same disk or in the same bucket."""
    if dataset.path is None and "/" not in dataset.location.partition("://")[2]:
        raise GaitluError(f"{dataset} leaves no room for a ledger beside it. Use a folder, such as {dataset}/dataset.")
    return Store(f"{dataset.location}.ledger")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


class DatasetLock:
    """Proof that the lock is held. `folder` is a private folder on this machine that belongs to the dataset."""

    def __init__(self, folder: Path, lease: "_Lease | None") -> None:
        self.folder = folder
        self._lease = lease

    def confirm(self) -> None:
        """Call before a write that follows a long wait: a lease runs out while its machine sleeps."""
        if self._lease:
            self._lease.renew()


@contextmanager
def dataset_lock(dataset: Store) -> Iterator[DatasetLock]:
    """Hold the lock, or fail at once. The operating system frees it when its holder dies."""
    beside = ledger_store(dataset)
    folder = beside.path or platformdirs.user_cache_path("gaitlu") / "ledgers" / digest(dataset.location)[:16]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_NAME, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise GaitluError(f"{dataset} is being changed by another gaitlu command. Wait for it to end.") from None
    try:
        with ExitStack() as stack:
            lease = None if beside.path else stack.enter_context(_Lease(dataset, digest(str(folder))).held())
            yield DatasetLock(folder, lease)
    finally:
        unused = {path.name for path in folder.glob("*")} <= {LOCK_NAME}
        with suppress(OSError):
            if unused:  # a dataset without a ledger is left without a ledger folder
                (folder / LOCK_NAME).unlink(missing_ok=True)
                folder.rmdir()
        lock.release()


class _Lease:
    """Object storage has no locks, so other machines are kept out by a note that its holder keeps renewing.

    Each write of the note is conditional on the last one, so two machines cannot both take it.
    """

    def __init__(self, dataset: Store, account: str) -> None:
        self._dataset = dataset
        self._store = ledger_store(dataset)
        # This user holds the local file lock, so an existing lease under the same name was left by a crash.
        self._holder = f"{socket.gethostname()} ({account[:8]})"
        self._writing = threading.Lock()
        self._lost = False

    @contextmanager
    def held(self) -> Iterator["_Lease"]:
        note, holder, left_s = self._read()
        if (holder != self._holder and left_s > 0) or not self._replace(note):
            _, holder, left_s = self._read()
            raise GaitluError(
                f"{self._dataset} is being changed by another gaitlu command, on {holder or 'another machine'}. "
                f"If that command has died, the lock frees itself in {max(left_s, 0):.0f} s."
            )
        ended = threading.Event()
        renewer = threading.Thread(target=self._keep, args=(ended,), daemon=True)
        renewer.start()
        try:
            yield self
        finally:
            ended.set()
            renewer.join()
            with suppress(OSError, GaitluError):
                self.renew()  # so that nobody can take it between the check and the deletion
                self._store.delete(LOCK_NAME)

    def renew(self) -> None:
        with self._writing:
            note, holder, _ = self._read()
            self._lost = self._lost or holder != self._holder or not self._replace(note)
        if self._lost:
            raise GaitluError(f"Another machine has taken over {self._dataset}, so this command stops.")

    def _keep(self, ended: threading.Event) -> None:
        while not ended.wait(LEASE_S / 4):
            with suppress(OSError, GaitluError):  # the next `confirm` reports it
                self.renew()

    def _read(self) -> tuple[bytes | None, str | None, float]:
        """The note, its holder, and the seconds that it has left."""
        try:
            note = self._store.read(LOCK_NAME)
        except FileNotFoundError:
            return None, None, 0.0
        values = json.loads(note)
        return note, values["holder"], values["expires"] - time.time()

    def _replace(self, note: bytes | None) -> bool:
        new = json.dumps({"holder": self._holder, "expires": time.time() + LEASE_S}).encode()
        # A request that is sent again after a lost reply fails its own condition.
        return self._store.swap(LOCK_NAME, note, new) or self._read()[0] == new
