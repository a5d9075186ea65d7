"""The ledger: what resume and opt-out need to know, and a dataset must not hold.

It is saved before the index, so after a crash or a repair it may list sequences that the dataset lacks. The index
decides: `reconcile` marks the spans of such sequences as not done.
"""

import json
import re
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gaitlu.ledger.lock import LOCK_NAME, DatasetLock, dataset_lock, digest, ledger_store
from gaitlu.ledger.schema import LEDGER_VERSION, NO_VIDEO, upgrade, version_of
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import SpanRecord

LEDGER_NAME = "ledger.sqlite"
DOWNLOADS_NAME = "downloads"


class VideoLabels(NamedTuple):
    subject: str | None
    condition: str | None
    view: str | None


class WalkRecord(NamedTuple):
    id: str
    start_s: float
    end_s: float
    forgotten: bool
    walker: str


@dataclass(frozen=True)
class VideoRecord:
    id: int
    span_count: int | None
    duration_s: float | None
    fingerprint: str  # of its latest file
    spans_done: frozenset[int]

    @property
    def finished(self) -> bool:
        return len(self.spans_done) == self.span_count


def has_ledger(dataset: Store) -> bool:
    try:
        return ledger_store(dataset).exists(LEDGER_NAME)
    except (GaitluError, PermissionError):  # a shared copy may fill a bucket, or be all that its reader can see
        return False


@contextmanager
def open_ledger(dataset: Store) -> Iterator["Ledger"]:
    """Lock a dataset and open its ledger, which is made if there is none. Changes last once `save` is called."""
    with dataset_lock(dataset) as lock:
        beside, path = ledger_store(dataset), lock.folder / LEDGER_NAME
        if beside.path is None:
            _empty(lock)  # a working copy left by a crash may be older than the stored ledger
            if beside.exists(LEDGER_NAME):
                Store(lock.folder).write(LEDGER_NAME, beside.read(LEDGER_NAME))
        path.touch()
        path.chmod(0o600)
        try:
            with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as connection:
                yield Ledger(connection, dataset, lock)
        except sqlite3.Error as error:
            raise GaitluError(f"Cannot use the ledger {beside}: {error}") from error
        finally:
            if beside.path is None:
                _empty(lock)


def _empty(lock: DatasetLock) -> None:
    for path in lock.folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != LOCK_NAME:
            path.unlink()


class Ledger:
    """Keys of sources are stored as hashes, so a link's secrets are not. Use it from one thread at a time."""

    def __init__(self, connection: sqlite3.Connection, dataset: Store, lock: DatasetLock) -> None:
        self.dataset = dataset
        self.store = ledger_store(dataset)
        self.lock = lock
        self.run = connection.execute  # for the modules of this package
        self.playlists = Playlists(self)
        self.saving = True  # False holds every change back, a migration included
        self.changed_videos: set[int] = set()  # those whose rows of the index, or whose funnel, may be out of date
        self.newly_forgotten: set[str] = set()  # ids that the dataset may still hold
        self._connection = connection
        self._needs_mark = False
        self.run("PRAGMA secure_delete = ON")
        if (version := version_of(connection)) > LEDGER_VERSION:
            raise GaitluError(f"{self.store} has version {version}, and this gaitlu reads up to {LEDGER_VERSION}.")
        self.run("BEGIN")
        upgrade(connection)
        self._last_video: int = self.value("SELECT max(id) FROM videos") or NO_VIDEO

    def column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.run(query, values)]

    def value(self, query: str, *values: Any) -> Any:
        return next(iter(self.column(query, *values)), None)

    def save(self) -> None:
        if not self.saving:
            return
        self.lock.confirm()
        self.run("INSERT OR IGNORE INTO places (location) VALUES (?)", (storable(self.dataset.location),))
        self.run("COMMIT")
        self.run("BEGIN")
        if self.store.path is None:
            self.store.write(LEDGER_NAME, (self.lock.folder / LEDGER_NAME).read_bytes())

    def save_marked(self) -> str:
        """Save, and return the mark for the manifest. A ledger that lacks a manifest's mark is another dataset's, or
        is a copy from before that dataset last gained or lost a sequence."""
        mark: str | None = self.value("SELECT mark FROM marks ORDER BY rowid DESC LIMIT 1")
        if mark is None or self._needs_mark:
            mark, self._needs_mark = secrets.token_hex(8), False
            self.run("INSERT INTO marks VALUES (?)", (mark,))
        self.save()
        return mark

    def copy_beside(self, dataset: Store) -> None:
        with dataset_lock(dataset) as lock:
            ledger_store(dataset).write(LEDGER_NAME, self._connection.serialize())
            (lock.folder / LEDGER_NAME).chmod(0o600)

    def destroy(self) -> None:
        """Remove the ledger, and all that lies with it. It cannot be used afterwards."""
        self._connection.close()
        for name in self.store.sizes().keys() - {LOCK_NAME, LEDGER_NAME}:
            self.store.delete(name)
        self.store.delete(LEDGER_NAME)
        _empty(self.lock)

    # Downloads

    def downloads_folder(self, parent: Path | None) -> Path:
        """Where this build's downloads go. The place is saved first, so that any command can clear up after a kill."""
        if parent is None:
            return self.lock.folder / DOWNLOADS_NAME
        folder = parent.expanduser().resolve() / f"gaitlu-{digest(str(self.lock.folder))[:16]}"
        self.run("INSERT OR REPLACE INTO places VALUES (?, ?)", (storable(self.dataset.location), bytes(folder)))
        self.save()
        return folder

    def clear_downloads(self) -> None:
        shutil.rmtree(self.lock.folder / DOWNLOADS_NAME, ignore_errors=True)
        for location, name in self.run("SELECT location, downloads FROM places WHERE downloads NOT NULL").fetchall():
            # If this ledger is a copy, the original's build may be using that folder.
            is_ours = location == storable(self.dataset.location) or not Path(f"{location}.ledger").exists()
            if is_ours and re.search(rb"/gaitlu-[0-9a-f]{16}$", name):
                shutil.rmtree(name, ignore_errors=True)

    # Removing

    def forgotten_ids(self) -> set[str]:
        """Sequences that the dataset must not hold."""
        return set(self.column("SELECT id FROM sequences WHERE forgotten"))

    def mark_forgotten(self, video: int, walker: str, opt_out: str) -> None:
        query = (
            "UPDATE sequences SET forgotten = 1, audit = NULL, opt_out = ? "
            "WHERE video = ? AND coalesce(walker, id) = ? AND NOT forgotten RETURNING id"
        )
        self.newly_forgotten.update(self.column(query, opt_out, video, walker))
        self.touch(video)

    def discard_sequences(self, condition: str, *values: Any) -> None:
        """Keep nothing of these sequences but their ids."""
        self.changed_videos.update(self.column(f"SELECT DISTINCT video FROM sequences WHERE {condition}", *values))
        ids = self.column(f"DELETE FROM sequences WHERE {condition} RETURNING id", *values)
        query = f"INSERT INTO sequences (id, video, forgotten) VALUES (?, {NO_VIDEO}, 1)"
        self._connection.executemany(query, ((name,) for name in ids))
        self.newly_forgotten.update(ids)
        self._needs_mark = True

    def drop_video(self, video: int) -> None:
        self.discard_sequences("video = ?", video)
        for table in ("sources", "fingerprints", "spans"):
            self.run(f"DELETE FROM {table} WHERE video = ?", (video,))
        self.run("DELETE FROM videos WHERE id = ?", (video,))
        self.touch(video)

    def keep_opt_out(self, opt_out: str, kind: str, record: str) -> None:
        self.run("INSERT OR REPLACE INTO opt_outs VALUES (?, ?, ?)", (opt_out, kind, record))
        self._needs_mark = True

    def restart(self) -> None:
        """For a dataset that begins anew: keep nothing but the opt-outs."""
        for table in ("videos", "sources", "fingerprints", "spans", "sequences", "expansions"):
            self.run(f"DELETE FROM {table}")
        self.changed_videos.clear()

    # Keeping in step with the index

    def touch(self, video: int) -> None:
        """Note that a video has gained or lost sequences."""
        self.changed_videos.add(video)
        self._needs_mark = True

    def take_changed_videos(self) -> set[int]:
        changed, self.changed_videos = self.changed_videos, set()
        return changed

    def reconcile(self, indexed_ids: Collection[str]) -> None:
        """Take back the spans that lack a sequence."""
        rows = self.run("SELECT id, video, span FROM sequences WHERE NOT forgotten")
        for sequence_id, video, span in [row for row in rows if row[0] not in indexed_ids]:
            self.run("DELETE FROM sequences WHERE id = ?", (sequence_id,))
            self.run("DELETE FROM spans WHERE video = ? AND number = ?", (video, span))
            self.touch(video)

    # Videos

    def add_video(self) -> int:
        """SQLite would reuse the number of a dropped video, which this run may still know by its name and labels."""
        self._last_video += 1
        self.run("INSERT INTO videos (id) VALUES (?)", (self._last_video,))
        return self._last_video

    def find(self, key: str) -> tuple[VideoRecord | None, str | None]:
        """The video that a source led to, and the source's stamp at that time."""
        row = self.run("SELECT video, stamp FROM sources WHERE key = ?", (digest(key),)).fetchone()
        return (self.video(row[0]), row[1]) if row else (None, None)

    def video_with(self, fingerprint: str) -> int | None:
        video: int | None = self.value("SELECT video FROM fingerprints WHERE fingerprint = ?", fingerprint)
        return video

    def video(self, video: int) -> VideoRecord:
        row = self.run("SELECT span_count, duration_s FROM videos WHERE id = ?", (video,)).fetchone()
        done = self.column("SELECT number FROM spans WHERE video = ?", video)
        latest = self.value("SELECT fingerprint FROM fingerprints WHERE video = ? ORDER BY rowid DESC LIMIT 1", video)
        return VideoRecord(video, row[0], row[1], latest, frozenset(done))

    def has_video(self, video: int) -> bool:
        return self.value("SELECT 1 FROM videos WHERE id = ?", video) is not None

    def video_ids(self) -> list[int]:
        return self.column("SELECT id FROM videos")

    def names_of_video(self, video: int) -> list[str]:
        return self.column("SELECT name FROM sources WHERE video = ? ORDER BY rowid", video)

    def names_of(self, sequence_ids: Iterable[str]) -> list[str]:
        """The names of the sources that these sequences came from."""
        query = "SELECT name FROM sources JOIN sequences USING (video) WHERE id = ?"
        return sorted({name for sequence_id in sequence_ids for name in self.column(query, sequence_id)})

    def hashes_of(self, video: int) -> list[str]:
        """Its fingerprints, and the hashes of its links' keys."""
        query = "SELECT fingerprint FROM fingerprints WHERE video = ?1 UNION SELECT key FROM sources WHERE video = ?1"
        return self.column(f"{query} AND stamp IS NULL", video)

    def label(self, video: int, labels: VideoLabels, label_all: bool) -> None:
        """`label_all`: the subject goes to every sequence, even if the video shows several people at once."""
        query = "UPDATE videos SET subject = ?, condition = ?, view = ?, label_all = ? WHERE id = ?"
        self.run(query, (*labels, label_all, video))
        self.changed_videos.add(video)

    def labels(self, video: int) -> tuple[VideoLabels | None, bool]:
        """None if no list has labelled it."""
        row = self.run("SELECT subject, condition, view, label_all FROM videos WHERE id = ?", (video,)).fetchone()
        return (None, False) if row is None or row[3] is None else (VideoLabels(*row[:3]), bool(row[3]))

    def add_span(self, video: int, number: int, span: SpanRecord) -> None:
        self.run(
            "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?)",
            (video, number, json.dumps(span.funnel), span.nobody, span.warning),
        )
        self.touch(video)

    def spans(self, video: int) -> list[SpanRecord]:
        rows = self.run("SELECT funnel, nobody, warning FROM spans WHERE video = ? ORDER BY number", (video,))
        return [SpanRecord(json.loads(funnel), bool(nobody), warning) for funnel, nobody, warning in rows]

    def walks(self, video: int) -> list[WalkRecord]:
        """In order of time."""
        query = "SELECT id, start_s, end_s, forgotten, coalesce(walker, id) FROM sequences WHERE video = ?"
        return [WalkRecord(*row) for row in self.run(f"{query} ORDER BY start_s, trail", (video,))]

    def audit_rows(self, sequence_id: str) -> bytes | None:
        rows: bytes | None = self.value("SELECT audit FROM sequences WHERE id = ?", sequence_id)
        return rows


class Playlists:
    """What each playlist or search gave when it was first expanded, by its key."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def get(self, key: str) -> str | None:
        entries: str | None = self._ledger.value("SELECT entries FROM expansions WHERE key = ?", digest(key))
        return entries

    def __setitem__(self, key: str, entries: str) -> None:
        self._ledger.run("INSERT OR REPLACE INTO expansions VALUES (?, ?)", (digest(key), entries))

    def edit(self, change: Callable[[str], str]) -> None:
        for key, entries in self._ledger.run("SELECT key, entries FROM expansions").fetchall():
            self._ledger.run("UPDATE expansions SET entries = ? WHERE key = ?", (change(entries), key))


def storable(name: str) -> str:
    """A file's name need not be valid UTF-8, which SQLite requires."""
    return name.encode(errors="surrogateescape").decode(errors="replace")
