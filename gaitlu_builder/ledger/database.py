"""The ledger: what resume and opt-out need to know, and a dataset must not hold.

It is saved before the index, so after a crash or a repair it may list sequences that the dataset lacks. The index
decides: `reconcile` marks the spans of such sequences as not done.
"""

import json
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from gaitlu.ledger.lock import LOCK_NAME, DatasetLock, dataset_lock, digest, ledger_store
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.store import Store

LEDGER_VERSION = 1
LEDGER_NAME = "ledger.sqlite"

# A video has sources (the links and paths that lead to it) and fingerprints (hashes of the files that they gave).
_SCHEMA = f"""
BEGIN;
CREATE TABLE videos (
    id INTEGER PRIMARY KEY, span_count INTEGER, forgotten INTEGER NOT NULL DEFAULT 0,
    subject TEXT, condition TEXT, view TEXT, label_all INTEGER
);
CREATE TABLE sources (key TEXT PRIMARY KEY, video INTEGER NOT NULL, name TEXT, stamp TEXT);
CREATE TABLE fingerprints (fingerprint TEXT PRIMARY KEY, video INTEGER NOT NULL);
CREATE TABLE spans (
    video INTEGER, number INTEGER, funnel TEXT NOT NULL, nobody INTEGER NOT NULL, warning TEXT,
    PRIMARY KEY (video, number)
);
CREATE TABLE sequences (
    id TEXT PRIMARY KEY, video INTEGER NOT NULL, span INTEGER, start_s REAL, end_s REAL, trail BLOB, audit BLOB,
    forgotten INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE expansions (key TEXT PRIMARY KEY, entries TEXT NOT NULL);
CREATE INDEX sources_by_video ON sources (video);
CREATE INDEX sequences_by_video ON sequences (video, start_s);
PRAGMA user_version = {LEDGER_VERSION};
COMMIT;
"""


class Labels(NamedTuple):
    subject: str | None
    condition: str | None
    view: str | None


class WalkRecord(NamedTuple):
    id: str
    start_s: float
    end_s: float
    forgotten: bool


@dataclass(frozen=True)
class VideoRecord:
    id: int
    span_count: int | None
    forgotten: bool
    spans_done: frozenset[int]

    @property
    def finished(self) -> bool:
        return len(self.spans_done) == self.span_count


@dataclass(frozen=True)
class SpanRecord:
    funnel: dict[str, dict[str, int]]
    nobody: bool = False
    warning: str | None = None


def has_ledger(dataset: Store) -> bool:
    return ledger_store(dataset).exists(LEDGER_NAME)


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
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                yield Ledger(connection, beside, lock)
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

    def __init__(self, connection: sqlite3.Connection, store: Store, lock: DatasetLock) -> None:
        self.store = store
        self.lock = lock
        self._connection = connection
        self._run = connection.execute
        self._run("PRAGMA secure_delete = ON")
        version = self._run("PRAGMA user_version").fetchone()[0]
        if version > LEDGER_VERSION:
            raise GaitluError(f"{store} has version {version}, and this gaitlu reads up to {LEDGER_VERSION}.")
        if version == 0:
            connection.executescript(_SCHEMA)

    def save(self) -> None:
        self.lock.confirm()
        self._connection.commit()
        if self.store.path is None:
            self.store.write(LEDGER_NAME, (self.lock.folder / LEDGER_NAME).read_bytes())

    def destroy(self) -> None:
        """Remove the ledger, and any download that a crash left with it. It cannot be used afterwards."""
        self._connection.close()
        _empty(self.lock)
        self.store.delete(LEDGER_NAME)

    # Opting out

    def forget_source(self, key: str, fingerprint: str | None = None) -> list[str]:
        """Bar a source for good, under all its names and even if it was never built. Saves, and returns the ids
        of its sequences, which the caller removes from the dataset."""
        videos = {self._video_by_key(key), self._video_by_fingerprint(fingerprint)} - {None} or {self._new_video()}
        ids = []
        for video in videos:
            self._run("INSERT OR IGNORE INTO sources (key, video) VALUES (?, ?)", (digest(key), video))
            if fingerprint:
                self._run("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", (fingerprint, video))
            self._run(
                "UPDATE videos SET forgotten = 1, subject = NULL, condition = NULL, view = NULL WHERE id = ?", (video,)
            )
            self._run("UPDATE sources SET name = NULL, stamp = NULL WHERE video = ?", (video,))
            self._run(
                "UPDATE sequences SET forgotten = 1, start_s = NULL, end_s = NULL, trail = NULL, audit = NULL "
                "WHERE video = ?",
                (video,),
            )
            ids += self._column("SELECT id FROM sequences WHERE video = ?", video)
        self.save()
        return ids

    def forget_sequence(self, sequence_id: str) -> bool:
        """Bar one walk for good, whatever id a later build would give it. Saves. False if the id is unknown."""
        found = self._run("UPDATE sequences SET forgotten = 1, audit = NULL WHERE id = ?", (sequence_id,)).rowcount
        self.save()
        return bool(found)

    def forgotten_ids(self) -> set[str]:
        return set(self._column("SELECT id FROM sequences WHERE forgotten"))

    def knows(self, key: str, fingerprint: str | None = None) -> bool:
        """Whether a build or an opt-out has met this source, or its content."""
        return (self._video_by_key(key) or self._video_by_fingerprint(fingerprint)) is not None

    def names_of(self, sequence_ids: Iterable[str]) -> list[str]:
        """The names of the sources that these sequences came from."""
        query = "SELECT name FROM sources JOIN sequences USING (video) WHERE id = ? AND name IS NOT NULL"
        return sorted({name for sequence_id in sequence_ids for name in self._column(query, sequence_id)})

    # Keeping in step with the index

    def reconcile(self, indexed_ids: Collection[str]) -> int:
        """Take back the spans that lack a sequence. Returns how many indexed ids the ledger does not know."""
        known, lost = 0, []
        for sequence_id, video, span, forgotten in self._run("SELECT id, video, span, forgotten FROM sequences"):
            if sequence_id in indexed_ids:
                known += 1
            elif not forgotten:
                lost.append((sequence_id, video, span))
        for sequence_id, video, span in lost:
            self._run("DELETE FROM sequences WHERE id = ?", (sequence_id,))
            self._run("DELETE FROM spans WHERE video = ? AND number = ?", (video, span))
        return len(indexed_ids) - known

    def restart(self) -> None:
        """For a dataset that begins anew: keep nothing but the opt-outs."""
        self._run("DELETE FROM spans")
        self._run("DELETE FROM expansions")
        self._run("DELETE FROM sequences WHERE NOT forgotten")
        self._run("DELETE FROM videos WHERE NOT forgotten AND id NOT IN (SELECT video FROM sequences)")
        self._run(
            "UPDATE videos SET span_count = NULL, subject = NULL, condition = NULL, view = NULL, label_all = NULL"
        )
        for table in ("sources", "fingerprints"):
            self._run(f"DELETE FROM {table} WHERE video NOT IN (SELECT id FROM videos)")

    # Building

    def expansion(self, key: str) -> str | None:
        """What a playlist or search gave when it was first expanded."""
        return next(iter(self._column("SELECT entries FROM expansions WHERE key = ?", digest(key))), None)

    def keep_expansion(self, key: str, entries: str) -> None:
        self._run("INSERT OR REPLACE INTO expansions VALUES (?, ?)", (digest(key), entries))

    def edit_expansions(self, edit: Callable[[str], str]) -> None:
        for key, entries in self._run("SELECT key, entries FROM expansions").fetchall():
            self._run("UPDATE expansions SET entries = ? WHERE key = ?", (edit(entries), key))

    def find(self, key: str) -> tuple[VideoRecord | None, str | None]:
        """The video that a source led to, and the source's stamp at that time."""
        row = self._run("SELECT video, stamp FROM sources WHERE key = ?", (digest(key),)).fetchone()
        return (self.video(row[0]), row[1]) if row else (None, None)

    def video(self, video: int) -> VideoRecord:
        span_count, forgotten = self._run("SELECT span_count, forgotten FROM videos WHERE id = ?", (video,)).fetchone()
        done = self._column("SELECT number FROM spans WHERE video = ?", video)
        return VideoRecord(video, span_count, bool(forgotten), frozenset(done))

    def was_replaced(self, key: str, fingerprint: str) -> bool:
        """Whether a source that has given sequences now holds content that the ledger has never seen."""
        video = self._video_by_key(key)
        return video is not None and self._video_by_fingerprint(fingerprint) is None and bool(self.walks(video))

    def admit(self, key: str, name: str, stamp: str | None, fingerprint: str, span_count: int) -> VideoRecord:
        """Record what a source holds. If a known source holds new bytes, all its spans are to be done again."""
        by_key, by_content = self._video_by_key(key), self._video_by_fingerprint(fingerprint)
        video = by_content or by_key or self._new_video()
        if by_key and not by_content:
            self._run("DELETE FROM spans WHERE video = ?", (video,))
        self._run("UPDATE videos SET span_count = ? WHERE id = ?", (span_count, video))
        self._run("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", (fingerprint, video))
        record = self.video(video)
        about = (None, None) if record.forgotten else (name.encode(errors="replace").decode(), stamp)
        self._run("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?)", (digest(key), video, *about))
        return record

    def label(self, video: int, labels: Labels, label_all: bool) -> None:
        """`label_all`: the subject goes to every sequence, even if the video shows several people at once."""
        query = "UPDATE videos SET subject = ?, condition = ?, view = ?, label_all = ? WHERE id = ?"
        self._run(query, (*labels, label_all, video))

    def has_walk(self, video: int, trajectory: Trajectory) -> bool:
        """Whether this walk is in the dataset already, or was forgotten."""
        query = "SELECT trail FROM sequences WHERE video = ? AND start_s < ? AND end_s > ?"
        others = self._column(query, video, trajectory.end_s, trajectory.start_s)
        return any(trajectory.follows(Trajectory.from_bytes(other)) for other in others)

    def add_walk(
        self, video: int, span: int, sequence_id: str, trajectory: Trajectory, audit: bytes | None = None
    ) -> None:
        self._run(
            "INSERT INTO sequences VALUES (?, ?, ?, ?, ?, ?, ?, 0)",
            (sequence_id, video, span, trajectory.start_s, trajectory.end_s, trajectory.to_bytes(), audit),
        )

    def add_span(self, video: int, number: int, span: SpanRecord) -> None:
        self._run(
            "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?)",
            (video, number, json.dumps(span.funnel), span.nobody, span.warning),
        )

    def spans(self, video: int) -> list[SpanRecord]:
        rows = self._run("SELECT funnel, nobody, warning FROM spans WHERE video = ? ORDER BY number", (video,))
        return [SpanRecord(json.loads(funnel), bool(nobody), warning) for funnel, nobody, warning in rows]

    def walks(self, video: int) -> list[WalkRecord]:
        """In order of time."""
        query = "SELECT id, start_s, end_s, forgotten FROM sequences WHERE video = ? ORDER BY start_s, trail"
        return [WalkRecord(*row) for row in self._run(query, (video,))]

    def audit_rows(self, sequence_id: str) -> bytes | None:
        return next(iter(self._column("SELECT audit FROM sequences WHERE id = ?", sequence_id)), None)

    def video_ids(self) -> list[int]:
        return self._column("SELECT id FROM videos")

    def labelled_videos(self) -> list[tuple[int, Labels, bool]]:
        query = "SELECT id, subject, condition, view, label_all FROM videos WHERE label_all NOT NULL AND NOT forgotten"
        return [(row[0], Labels(*row[1:4]), bool(row[4])) for row in self._run(query)]

    def _new_video(self) -> int:
        return int(self._column("INSERT INTO videos DEFAULT VALUES RETURNING id")[0])

    def _video_by_key(self, key: str) -> int | None:
        return next(iter(self._column("SELECT video FROM sources WHERE key = ?", digest(key))), None)

    def _video_by_fingerprint(self, fingerprint: str | None) -> int | None:
        return next(iter(self._column("SELECT video FROM fingerprints WHERE fingerprint = ?", fingerprint)), None)

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._run(query, values)]
