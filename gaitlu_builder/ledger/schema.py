"""The ledger's tables, and the migration from those of release 0.1.0. A new ledger takes the same steps."""

import sqlite3
from collections.abc import Iterator

from gaitlu.ledger.lock import digest
from gaitlu.ledger.optouts.record import ID_DIGITS, OptOut, Track
from gaitlu.sources import redact
from gaitlu.sources.expansion import redact_entries

LEDGER_VERSION = 2
NO_VIDEO = 0  # of a discarded sequence: only its id is kept, so that an older copy of the dataset loses it too

# A video has sources (the links and paths that lead to it) and fingerprints (hashes of the files that they gave).
_VERSION_1 = """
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
CREATE INDEX sequences_by_video ON sequences (video, start_s)
"""
_VERSION_2 = """
ALTER TABLE videos ADD duration_s REAL;
ALTER TABLE sources ADD listed_path TEXT;  -- within its folder, if it is a link to a file elsewhere
ALTER TABLE sources ADD is_former INTEGER NOT NULL DEFAULT 1;  -- its key was made by release 0.1.0
ALTER TABLE fingerprints ADD head TEXT;  -- these three are a Prefix
ALTER TABLE fingerprints ADD size INTEGER;
ALTER TABLE fingerprints ADD body TEXT;
ALTER TABLE fingerprints ADD is_partial INTEGER NOT NULL DEFAULT 0;  -- the whole file has been seen since
ALTER TABLE sequences ADD walker TEXT;  -- NULL: a walker of its own
ALTER TABLE sequences ADD silhouettes TEXT;  -- their hash
ALTER TABLE sequences ADD open_start INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sequences ADD open_end INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sequences ADD opt_out TEXT;
CREATE TABLE opt_outs (id TEXT PRIMARY KEY, kind TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE marks (mark TEXT PRIMARY KEY);  -- each one that its dataset's manifest has been given
CREATE TABLE places (location TEXT PRIMARY KEY, downloads TEXT);  -- where the dataset has been
CREATE INDEX fingerprints_by_video ON fingerprints (video);
CREATE INDEX fingerprints_by_head ON fingerprints (head);
CREATE INDEX forgotten_sequences ON sequences (opt_out) WHERE forgotten
"""


def version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def upgrade(connection: sqlite3.Connection) -> None:
    """Within the caller's transaction, so a ledger that is only read stays as it was."""
    run, version = connection.execute, version_of(connection)
    if version == LEDGER_VERSION:
        return
    for statement in (_VERSION_2 if version else f"{_VERSION_1};{_VERSION_2}").split(";"):
        run(statement)
    for opt_out in list(version_1_opt_outs(connection)):
        run("INSERT OR IGNORE INTO opt_outs VALUES (?, ?, ?)", (opt_out.id, opt_out.kind, opt_out.model_dump_json()))
        if opt_out.kind == "walker":
            run("UPDATE sequences SET opt_out = ? WHERE id = ?", (opt_out.id, *opt_out.sequences))
    forgotten = "IN (SELECT id FROM videos WHERE forgotten)"
    run(f"UPDATE sequences SET video = {NO_VIDEO}, span = NULL WHERE video {forgotten}")
    for table in ("sources", "fingerprints", "spans"):
        run(f"DELETE FROM {table} WHERE video {forgotten}")
    run("DELETE FROM videos WHERE forgotten")
    run("ALTER TABLE videos DROP forgotten")
    # 0.1.0 showed some query values that can be credentials.
    connection.create_function("redact", 1, redact)
    connection.create_function("redact_entries", 1, redact_entries)
    run("UPDATE sources SET name = redact(name) WHERE stamp IS NULL AND name NOT NULL")
    run("UPDATE expansions SET entries = redact_entries(entries)")
    run(f"PRAGMA user_version = {LEDGER_VERSION}")


def version_1_opt_outs(connection: sqlite3.Connection) -> Iterator[OptOut]:
    """Their ids follow from their content, so reading a ledger twice gives the same opt-outs."""
    run = connection.execute

    def signs(video: int) -> dict[str, frozenset[str]]:
        sources = run("SELECT key, stamp FROM sources WHERE video = ?", (video,)).fetchall()
        hashes = run("SELECT fingerprint FROM fingerprints WHERE video = ?", (video,))
        return {
            "fingerprints": frozenset(row[0] for row in hashes),
            "paths": frozenset(key for key, stamp in sources if stamp),
            "former_keys": frozenset(key for key, stamp in sources if not stamp),
        }

    for (video,) in run("SELECT id FROM videos WHERE forgotten").fetchall():
        known, ids = signs(video), [row[0] for row in run("SELECT id FROM sequences WHERE video = ?", (video,))]
        name = digest(min(known["fingerprints"] or known["former_keys"] or [str(video)]))[:ID_DIGITS]
        yield OptOut.model_validate(known | {"id": name, "kind": "video", "sequences": ids})
    for name, video, trail in run(
        "SELECT id, video, trail FROM sequences WHERE forgotten AND trail NOT NULL"
    ).fetchall():
        walk = {"sequences": [name], "tracks": [Track(points=trail.hex())]}
        yield OptOut.model_validate(signs(video) | walk | {"id": digest(name)[:ID_DIGITS], "kind": "walker"})
