"""Opting out: removing a source or a walker for good."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.database import Ledger
from gaitlu.ledger.lock import DatasetLock
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.record import OptOut
from gaitlu.ledger.optouts.user_list import add_to_list, opted_out_ids
from gaitlu.ledger.ownership import changing, needs_ledger
from gaitlu.ledger.removal import remove_sequences
from gaitlu.ledger.walkers import hash_silhouettes
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import read_index, rows_with
from gaitlu.pipeline.format.manifest import read_manifest
from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.lookup import look_up
from gaitlu.sources import read_sources


@dataclass
class Forgetting:
    removed: int = 0  # sequences
    notes: list[str] = field(default_factory=list)


def forget(
    store: Store,
    sources: Collection[str] = (),
    ids: Collection[str] = (),
    unbuilt: bool = False,
    without_ledger: bool = False,
) -> Forgetting:
    """An id, of a sequence or a walker, stands for the whole walker. If any name is unknown, nothing is removed.

    The opt-out is written down first, so after a kill the next forget, build or seal finishes the job.
    """
    ids = {name.strip().lower() for name in ids}
    with changing(store) as (lock, ledger):
        if ledger:
            return _forget_with_ledger(store, ledger, sources, ids, unbuilt)
        manifest = read_manifest(store)
        if needs_ledger(manifest) and (sources or not without_ledger):
            raise GaitluError(
                f"{store} has no ledger, so nothing ties its sequences to their videos, and a build could bring them "
                f"back. Nothing was removed. Put its ledger at {store}.ledger. If that is lost for good, or this is "
                "a copy, use --sequence ID --without-ledger."
            )
        if sources:
            state = "is sealed" if manifest.seal else f"was {manifest.kind}"
            raise GaitluError(
                f"{store} {state}, so nothing ties its sequences to a source. Use --sequence ID. "
                "`gaitlu optouts add` keeps a source out of later builds."
            )
        return Forgetting(_forget_without_ledger(store, lock, ids))


def _forget_with_ledger(
    store: Store, ledger: Ledger, sources: Collection[str], ids: set[str], unbuilt: bool
) -> Forgetting:
    index, bars, result = read_index(store), Bars(ledger), Forgetting()
    sequences = _sequences_of(store, index, ids - ledger.forgotten_ids())
    found = [look_up(ledger, bars, source, unbuilt, result.notes.append) for source in read_sources(sources).sources]
    for videos, signs in (each for of_source in found for each in of_source):
        bars.forget_video(list(filter(ledger.has_video, videos)), signs)
    bars.forget_walkers(sequences)
    bars.publish()
    bars.refresh()  # the same walks may have been built from a second file too
    mark = ledger.save_marked()
    read_manifest(store).model_copy(update={"ledger_mark": mark}).write(store)
    result.removed = remove_sequences(store, ledger.forgotten_ids(), ledger.lock)
    return result


def _forget_without_ledger(store: Store, lock: DatasetLock, ids: set[str]) -> int:
    """With no video to go by, a later build can know the walker only by giving the very same silhouettes."""
    dataset, listed = Dataset(store.location), opted_out_ids()
    chosen = dataset.where(id=_sequences_of(store, dataset.index, ids - listed) - listed)
    opt_outs = []
    for walker in set(chosen.column("walker")):
        walks = chosen.where(walker=walker)
        hashes = set()
        with suppress(GaitluError):  # a damaged shard must not keep someone from opting out
            hashes = {hash_silhouettes(walks.pixels(row)) for row in range(len(walks))}
        opt_outs.append(OptOut(kind="walker", sequences=frozenset(walks.column("id")), silhouettes=frozenset(hashes)))
    if opt_outs:
        add_to_list(opt_outs)
    return remove_sequences(store, listed | set(chosen.column("id")), lock)


def _sequences_of(store: Store, index: pa.Table, ids: set[str]) -> set[str]:
    """The ids of every sequence of the walkers that these ids name."""
    named = index.filter(pc.or_(rows_with(index, "id", ids), rows_with(index, "walker", ids)))
    if unknown := ids - {*named["id"].to_pylist(), *named["walker"].to_pylist()}:
        raise GaitluError(f"{store} holds no sequence {', '.join(sorted(unknown))}. Nothing was removed.")
    return set(index["id"].filter(rows_with(index, "walker", named["walker"].to_pylist())).to_pylist())
