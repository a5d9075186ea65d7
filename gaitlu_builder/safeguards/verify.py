"""Is a dataset whole, and does it hold nothing but what the format allows?"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import Damage, check_index, check_shards
from gaitlu.ledger.database import has_ledger, open_ledger
from gaitlu.ledger.lock import dataset_lock
from gaitlu.ledger.orphans import find_orphans
from gaitlu.ledger.repair import note_damage, repair, settle
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, index_table
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest, read_manifest
from gaitlu.pipeline.format.shard import shard_file
from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.card import CARD_NAME
from gaitlu.wording import counted


@dataclass
class Verdict:
    sequences: int = 0
    shards: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)


def verify_dataset(store: Store) -> Verdict:
    """Changes nothing in the dataset, and needs no right to write. Damage is noted for the next build."""
    manifest = read_manifest(store)
    verdict = Verdict()
    index_is_sound = True
    try:
        index, extra_fields = check_index(store)
    except GaitluError as error:
        verdict.problems.append(str(error))
        index, extra_fields, index_is_sound = index_table(), [], False
    verdict.sequences, verdict.shards = index.num_rows, pc.count_distinct(index["shard"]).as_py()
    verdict.damage = check_shards(store, index)
    verdict.problems += [f"{INDEX_NAME} holds an unexpected field, {name!r}" for name in extra_fields]
    verdict.problems += map(str, verdict.damage)
    is_damaged = bool(verdict.problems)
    verdict.problems += [f"{name!r} is an unexpected file" for name in foreign_files(store, manifest, index)]

    if index_is_sound and (orphans := find_orphans(store, index)):
        # Harmless in a dataset at work, but not in one that is shared.
        (verdict.problems if manifest.seal else verdict.notes).append(
            f"{counted(len(orphans), 'file')} outside the index, such as {orphans[0]}: a command is running "
            "or was interrupted. Run it again, or use --repair."
        )
    if seal_is_unfinished(store, manifest):
        verdict.problems.append(f"The seal is unfinished ({CARD_NAME} is missing, or the ledger remains): seal again")
    if manifest.seal and manifest.seal.expired:
        verdict.notes.append(f"The dataset expired on {manifest.seal.expires}: it may no longer be used for training.")
    if can_rebuild(store, manifest):
        _consult_ledger(store, index, is_damaged, verdict)
    elif is_damaged:
        verdict.notes.append("Without a ledger nothing can be rebuilt: restore a copy, or keep the rest with --repair.")
    return verdict


def repair_dataset(store: Store, verdict: Verdict) -> list[str]:
    """Drop the damage that `verify_dataset` found, at once. Files that gaitlu did not make are never deleted."""
    suspects = [found.shard for found in verdict.damage]
    if not can_rebuild(store, read_manifest(store)):
        with dataset_lock(store) as lock:
            return repair(store, lock, None, suspects)
    with open_ledger(store) as ledger:
        note_damage(ledger, suspects)
        return settle(store, ledger)


def foreign_files(store: Store, manifest: Manifest, index: pa.Table) -> list[str]:
    expected = {MANIFEST_NAME, INDEX_NAME, *find_orphans(store, index), *([CARD_NAME] if manifest.seal else [])}
    expected.update(map(shard_file, pc.unique(index["shard"]).to_pylist()))
    return sorted(store.sizes().keys() - expected)


def can_rebuild(store: Store, manifest: Manifest) -> bool:
    return manifest.kind == "built" and manifest.seal is None and ledger_remains(store)


def seal_is_unfinished(store: Store, manifest: Manifest) -> bool:
    return manifest.seal is not None and (not store.exists(CARD_NAME) or ledger_remains(store))


def ledger_remains(store: Store) -> bool:
    try:
        return has_ledger(store)
    except (GaitluError, PermissionError):  # a shared copy may fill a bucket, or be all that its reader can see
        return False


def _consult_ledger(store: Store, index: pa.Table, is_damaged: bool, verdict: Verdict) -> None:
    try:
        with open_ledger(store) as ledger:
            pending = pc.is_in(index["id"], pa.array(ledger.forgotten_ids(), pa.string()))
            if count := pc.sum(pending, min_count=0).as_py():
                verdict.problems.append(f"Forgotten but still stored: {counted(count, 'sequence')}. Run forget again.")
            if is_damaged:
                note_damage(ledger, [found.shard for found in verdict.damage])
                names = ledger.names_of(name for found in verdict.damage for name in found.ids)
                verdict.notes += [f"Affected: {name}" for name in names]
                verdict.notes.append("Run the same `gaitlu build` again: it drops what is damaged and rebuilds it.")
    except (GaitluError, OSError) as error:
        verdict.notes.append(f"The ledger was not consulted, so a build will not learn of any damage: {error}")
