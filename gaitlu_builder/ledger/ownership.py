"""A ledger belongs to one dataset. Every command checks that here before it changes either."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from gaitlu.ledger.checks import check_index, sound_shards
from gaitlu.ledger.database import DOWNLOADS_NAME, LEDGER_NAME, Ledger, has_ledger, open_ledger
from gaitlu.ledger.lock import DatasetLock, dataset_lock, ledger_store
from gaitlu.ledger.optouts.record import OptOut
from gaitlu.ledger.optouts.user_list import add_to_list, read_list
from gaitlu.ledger.schema import version_1_opt_outs, version_of
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.destination import require_empty
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest, read_manifest
from gaitlu.pipeline.format.shard import SHARD_FOLDER
from gaitlu.pipeline.format.store import Store

ELSEWHERE = "Build into another dataset with -o."


class WrongLedgerError(GaitluError):
    def __init__(self, dataset: Store) -> None:
        super().__init__(
            f"{ledger_store(dataset)} is not the ledger of {dataset}, or is an old copy of it. Nothing was changed. "
            "Put the dataset's own ledger in its place: the two folders move and are renamed together."
        )


def needs_ledger(manifest: Manifest) -> bool:
    return manifest.kind == "built" and manifest.seal is None


@contextmanager
def changing(store: Store) -> Iterator[tuple[DatasetLock, Ledger | None]]:
    """Lock a dataset, with its ledger if it has one, and remove the downloads that a killed build left."""
    if not (needs_ledger(read_manifest(store)) and has_ledger(store)):
        with dataset_lock(store) as lock:
            shutil.rmtree(lock.folder / DOWNLOADS_NAME, ignore_errors=True)
            yield lock, None
        return
    with open_ledger(store) as ledger:
        if not belongs(ledger, store):
            raise WrongLedgerError(store)
        ledger.clear_downloads()
        yield ledger.lock, ledger


def belongs(ledger: Ledger, store: Store) -> bool:
    """By the manifest's mark, and by the ids. Release 0.1.0 made no marks, so its datasets go by their ids alone."""
    manifest = read_manifest(store)
    marks = ledger.column("SELECT mark FROM marks")
    if manifest.ledger_mark and manifest.ledger_mark not in marks:
        return False
    if manifest.seal:  # its ids are new
        return bool(manifest.ledger_mark) or not marks
    known, indexed = set(ledger.column("SELECT id FROM sequences")), None
    with suppress(GaitluError):  # a damaged index is for `verify` to report
        indexed = check_index(store)[0]["id"].to_pylist()
    if indexed or manifest.ledger_mark:
        return known.issuperset(indexed or ())
    if indexed is not None and known <= ledger.forgotten_ids():
        return True
    return any(known.issuperset(ids) for _, ids, _ in sound_shards(store)) or not (known or store.sizes(SHARD_FOLDER))


def check_destination(store: Store) -> None:
    """Refuse a place that a build cannot add to. Writes nothing."""
    if store.path and not Path(ledger_store(store).location).exists() and _is_mount_point(store.path):
        raise GaitluError(
            f"{store} is a mount point, so its ledger would lie outside the volume, and be lost with a container. "
            f"Use a folder within it, such as -o {store}/dataset."
        )
    if not store.exists(MANIFEST_NAME):
        require_empty(store)
        return
    manifest = read_manifest(store)
    if manifest.seal:
        raise GaitluError(f"{store} is sealed, so nothing can be added to it. {ELSEWHERE}")
    if manifest.kind != "built":
        raise GaitluError(f"{store} was {manifest.kind}, so a build cannot add to it. {ELSEWHERE}")
    if store.sizes(SHARD_FOLDER) and not has_ledger(store):
        raise GaitluError(
            f"{store} has no ledger, so a build cannot tell what it holds or who opted out. "
            f"Put {store}.ledger back beside it. {ELSEWHERE}"
        )


def claim_ledger(ledger: Ledger, store: Store) -> list[str]:
    """For a build: check the ledger or, if its dataset is gone, take it over. Returns sentences for the user."""
    check_destination(store)  # again, now that the lock is held
    notes = []
    if store.exists(MANIFEST_NAME):
        is_blank = not (ledger.video_ids() or ledger.value("SELECT 1 FROM marks") or store.sizes(SHARD_FOLDER))
        if not (is_blank or belongs(ledger, store)):
            raise WrongLedgerError(store)
    else:
        for other in _renamed_datasets(ledger, store):
            ledger.copy_beside(other)
            notes.append(f"{ledger.store} was the ledger of {other}, and is now at {ledger_store(other)}.")
        ledger.run("DELETE FROM marks")
    ledger.clear_downloads()
    _list_neighbours_opt_outs(store)
    return notes


def _renamed_datasets(ledger: Ledger, store: Store) -> Iterator[Store]:
    """Datasets in the same folder that would lose their ledger if a new dataset took it over."""
    if store.path and ledger.value("SELECT 1 FROM sequences WHERE NOT forgotten LIMIT 1"):
        for other in (Store(path.parent) for path in store.path.parent.glob(f"*/{MANIFEST_NAME}")):
            is_owner = False
            with suppress(GaitluError, OSError):
                is_owner = needs_ledger(read_manifest(other)) and not has_ledger(other) and belongs(ledger, other)
            if is_owner:
                yield other


def _list_neighbours_opt_outs(store: Store) -> None:
    """Release 0.1.0 kept opt-outs in ledgers alone. After an upgrade, a new dataset is mostly built beside the old."""
    found: list[OptOut] = []
    for path in store.path.parent.glob(f"*.ledger/{LEDGER_NAME}") if store.path else ():
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 0, uri=True)) as connection:
            if version_of(connection) == 1:
                found += version_1_opt_outs(connection)
    listed = read_list()
    if {opt_out.id for opt_out in found} - listed.lifted - {opt_out.id for opt_out in listed.opt_outs}:
        add_to_list(found)


def _is_mount_point(path: Path) -> bool:
    """`is_mount` alone misses a bind mount from the same disk."""
    return path.is_mount() or str(path) in {partition.mountpoint for partition in psutil.disk_partitions(all=True)}
