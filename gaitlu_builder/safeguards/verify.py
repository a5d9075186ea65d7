"""Is a dataset whole, and does it hold nothing but what the format allows?"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from gaitlu.ledger.checks import Damage, check_index, check_shards
from gaitlu.ledger.database import has_ledger, open_ledger
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.optouts.copies import opted_out_sequences
from gaitlu.ledger.optouts.user_list import opted_out_ids
from gaitlu.ledger.ownership import WrongLedgerError, belongs, changing, needs_ledger
from gaitlu.ledger.removal import find_orphans, remove_sequences
from gaitlu.ledger.repair import forgotten_note, note_damage, repair, settle
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, index_table, rows_with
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
        (verdict.problems if manifest.seal else verdict.notes).append(
            "The seal is unfinished: run `gaitlu seal` again."
        )
    if manifest.seal and manifest.seal.expired:
        verdict.notes.append(f"The dataset expired on {manifest.seal.expires}: it may no longer be used for training.")
    opted_out = opted_out_ids()
    if needs_ledger(manifest) and has_ledger(store):
        opted_out |= _consult_ledger(store, is_damaged, verdict)
    elif is_damaged:
        verdict.notes.append("Without a ledger nothing can be rebuilt: restore a copy, or keep the rest with --repair.")
    else:
        opted_out = opted_out_sequences(store)
    if count := pc.sum(rows_with(index, "id", opted_out), min_count=0).as_py():
        verdict.problems.append(
            f"Forgotten but still stored: {counted(count, 'sequence')}. `gaitlu verify --repair` removes them."
        )
    return verdict


def repair_dataset(store: Store, verdict: Verdict) -> list[str]:
    """Drop the damage that `verify_dataset` found, and what has opted out. Files that gaitlu did not make stay."""
    suspects = [found.shard for found in verdict.damage]
    with changing(store) as (lock, ledger):
        if ledger:
            Bars(ledger)
            note_damage(ledger, suspects)
            return settle(store, ledger)
        done = repair(store, lock, None, suspects)
        if removed := remove_sequences(store, opted_out_sequences(store), lock):
            done.append(forgotten_note(removed))
        return done


def foreign_files(store: Store, manifest: Manifest, index: pa.Table) -> list[str]:
    expected = {MANIFEST_NAME, INDEX_NAME, *find_orphans(store, index), *([CARD_NAME] if manifest.seal else [])}
    expected.update(map(shard_file, pc.unique(index["shard"]).to_pylist()))
    return sorted(store.sizes().keys() - expected)


def seal_is_unfinished(store: Store, manifest: Manifest) -> bool:
    return manifest.sealing is not None or (manifest.seal is not None and not store.exists(CARD_NAME))


def _consult_ledger(store: Store, is_damaged: bool, verdict: Verdict) -> set[str]:
    """Returns the ids that have opted out. The ledger is not saved, but its opt-outs join the user's list."""
    try:
        with open_ledger(store) as ledger:
            if not belongs(ledger, store):
                verdict.problems.append(str(WrongLedgerError(store)))
                return set()
            Bars(ledger)
            if is_damaged:
                note_damage(ledger, [found.shard for found in verdict.damage])
                names = ledger.names_of(name for found in verdict.damage for name in found.ids)
                verdict.notes += [f"Affected: {name}" for name in names]
                verdict.notes.append("Run the same `gaitlu build` again: it drops what is damaged and rebuilds it.")
            return ledger.forgotten_ids()
    except (GaitluError, OSError) as error:
        verdict.notes.append(f"The ledger was not consulted, so a build will not learn of any damage: {error}")
        return set()
