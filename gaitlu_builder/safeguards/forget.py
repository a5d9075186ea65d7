"""Opting out: removing a source or a sequence for good."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import ShardError, read_contents
from gaitlu.ledger.database import Ledger, open_ledger
from gaitlu.ledger.lock import dataset_lock
from gaitlu.ledger.orphans import find_orphans
from gaitlu.ledger.removal import remove_sequences
from gaitlu.pipeline.errors import GaitluError, VideoError
from gaitlu.pipeline.format.index import read_index
from gaitlu.pipeline.format.manifest import read_manifest
from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.verify import can_rebuild
from gaitlu.sources import FetchSettings, Source, fingerprint, read_sources
from gaitlu.sources.expansion import blank_entries, folder_videos, kept_videos


def forget(store: Store, sources: Collection[str] = (), ids: Collection[str] = (), unbuilt: bool = False) -> int:
    """Returns how many sequences were removed. If any name is unknown, nothing is, unless `unbuilt` allows it.

    The ledger is saved first, so after a kill the next forget, build or seal finishes the job.
    """
    manifest = read_manifest(store)
    ids = {name.strip().lower() for name in ids}
    if not can_rebuild(store, manifest):
        if sources:
            state = (
                "is sealed"
                if manifest.seal
                else "has no ledger"
                if manifest.kind == "built"
                else f"was {manifest.kind}"
            )
            raise GaitluError(f"{store} {state}, so nothing ties its sequences to a source. Use --sequence ID.")
        with dataset_lock(store) as lock:
            _require_ids(store, ids)
            return remove_sequences(store, ids, lock)
    with open_ledger(store) as ledger:
        _require_ids(store, ids - ledger.forgotten_ids())
        videos = [video for source in read_sources(sources).sources for video in _find(ledger, source, unbuilt)]
        for key, content in videos:
            ledger.forget_source(key, content)
        for name in ids:
            ledger.forget_sequence(name)
        if videos:
            ledger.edit_expansions(lambda kept: blank_entries(kept, lambda key: _is_forgotten(ledger, key)))
            ledger.save()
        return remove_sequences(store, ids | ledger.forgotten_ids(), ledger.lock)


def _require_ids(store: Store, ids: set[str]) -> None:
    index = read_index(store)
    unknown = ids - set(index["id"].filter(pc.is_in(index["id"], pa.array(ids, pa.string()))).to_pylist())
    for name in find_orphans(store, index) if unknown else ():
        with suppress(ShardError):
            if unknown.intersection(read_contents(store, Path(name).stem)[0]):
                return  # this same forget was killed while it deleted the old shards
    if unknown:
        raise GaitluError(f"{store} holds no sequence {', '.join(sorted(unknown))}. Nothing was removed.")


def _find(ledger: Ledger, source: Source, unbuilt: bool) -> list[tuple[str, str | None]]:
    """The key and fingerprint of each video that a source stands for. No video site is asked."""
    videos = [(video.key, _fingerprint(video)) for video in _members(ledger, source)]
    if not (unbuilt or any(ledger.knows(*video) for video in videos)):
        raise GaitluError(
            f"No build of this dataset has read {source.name}. Nothing was removed. "
            "Check the spelling, or add --unbuilt to keep it out of later builds."
        )
    return videos


def _members(ledger: Ledger, source: Source) -> Iterable[Source]:
    if (kept := ledger.expansion(source.key)) is not None:
        return kept_videos(source, kept)
    if not ledger.knows(source.key):
        with suppress(VideoError):
            return folder_videos(source, FetchSettings())
    return [source]


def _is_forgotten(ledger: Ledger, key: str) -> bool:
    video, _ = ledger.find(key)
    return video is not None and video.forgotten


def _fingerprint(video: Source) -> str | None:
    path = Path(video.location)
    return fingerprint(path) if video.kind == "file" and path.is_file() else None
