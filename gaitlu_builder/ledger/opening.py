"""Opening a dataset for a build: it may be added to only under the rules and the settings that made it."""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from gaitlu.ledger.checks import check_index
from gaitlu.ledger.database import Ledger
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.ownership import ELSEWHERE, claim_ledger
from gaitlu.ledger.removal import remove_orphans
from gaitlu.ledger.repair import NOTE_NAME, settle
from gaitlu.pipeline.config import RULES_VERSION, BuildSettings
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.index import INDEX_NAME, index_table, write_index
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest, read_manifest
from gaitlu.pipeline.format.shard import SHARD_FOLDER
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.settings import flatten


class OpenDataset(NamedTuple):
    index: pa.Table
    manifest: Manifest
    bars: Bars
    refusal: GaitluError | None  # to raise if any input needs work. Until that is known, the ledger is not saved.


def describe_build(settings: BuildSettings, hashes: Mapping[str, str]) -> Manifest:
    values = settings.model_dump(mode="json")
    for section in values.values():
        if isinstance(section, dict) and section.get("model"):
            section["model"] = PurePath(section["model"]).name  # a path would show the user's folders
    return Manifest(
        kind="built",
        flow_source=settings.flow.source,
        rules_version=RULES_VERSION,
        settings=values,
        models=dict(hashes),
    )


def differences(stored: Manifest, wanted: Manifest) -> list[str]:
    """Weights are compared by content, not by name. A setting newer than the dataset counts as its default."""
    before: dict[str, Any] = flatten(BuildSettings().model_dump(mode="json")) | flatten(stored.settings)
    now = flatten(wanted.settings)
    if before["preset"] != now["preset"]:
        return [f"preset was {before['preset']}, and is now {now['preset']}"]
    changed = [key for key in now if not key.endswith(".model") and before.get(key) != now[key]]
    return [f"{key} was {before.get(key)!r}, and is now {now[key]!r}" for key in changed] + [
        f"the {role} weights were {stored.models.get(role, 'none')[:12]}, and are now {sha256[:12]} (SHA-256)"
        for role, sha256 in wanted.models.items()
        if stored.models.get(role) != sha256
    ]


def open_for_build(store: Store, ledger: Ledger, wanted: Manifest, note: Callable[[str], None]) -> OpenDataset:
    """Check the ledger, honour new opt-outs, and take back whatever an interrupted command left half done."""
    for line in claim_ledger(ledger, store):
        note(line)
    bars = Bars(ledger)
    stored = read_manifest(store) if store.exists(MANIFEST_NAME) else None
    refusal = _other_rules(store, stored, wanted) if stored and stored.rules_version != wanted.rules_version else None
    if refusal and ledger.store.exists(NOTE_NAME) and store.sizes(SHARD_FOLDER):
        raise refusal  # before the damaged shards are dropped, which only the other release can rebuild
    index = _settled_index(store, ledger, note)
    changed = differences(stored, wanted) if stored and not refusal else []
    if changed and index.num_rows:
        advice = f"Repeat its settings. {ELSEWHERE}"
        if all(line.startswith("the view weights") for line in changed):
            advice = f"`gaitlu tag {store} [--model FILE]` re-tags it with the classifier that you want."
        raise GaitluError("\n  ".join([f"{store} was built differently:", *changed]) + f"\n{advice}")
    ledger.reconcile(set(index["id"].to_pylist()))
    if stored and refusal and index.num_rows:
        ledger.saving = False  # a migration would keep the other release from finishing the dataset
        wanted = stored
    elif stored is None or changed or refusal:  # with no sequence yet, nothing can disagree with new settings
        refusal = None
        ledger.restart()
        wanted.model_copy(update={"ledger_mark": ledger.save_marked()}).write(store)
    if not store.exists(INDEX_NAME):
        write_index(store, index)
    remove_orphans(store, index)
    ledger.changed_videos.update(ledger.video_ids())  # a kill may have left the index behind the ledger
    return OpenDataset(index, wanted, bars, refusal)


def _settled_index(store: Store, ledger: Ledger, note: Callable[[str], None]) -> pa.Table:
    if not (store.exists(INDEX_NAME) or store.sizes(SHARD_FOLDER)):
        return index_table()
    try:
        if not ledger.store.exists(NOTE_NAME):
            check_index(store)
    except GaitluError as error:
        raise GaitluError(f"{error}. Run `gaitlu verify`, and then build again.") from None
    for line in settle(store, ledger):
        note(line)
    return check_index(store)[0]


def _other_rules(store: Store, stored: Manifest, wanted: Manifest) -> GaitluError:
    release = {1: "gaitlu 0.1.0", 2: "gaitlu 0.2.0"}.get(stored.rules_version or 0, "the release that began it")
    finish = (
        f"Finish it with {release}, or build" if stored.format_version == 1 or stored.rules_version != 1 else "Build"
    )
    return GaitluError(
        f"{store} was built under version {stored.rules_version} of the rules, and this gaitlu has version "
        f"{wanted.rules_version}. Adding to it would mix the two, so it is left as it is, and can still be used. "
        f"{finish} into another dataset with -o, where your opt-outs hold too. `gaitlu train` takes several datasets."
    )
