"""The dataset that a build adds to: checking that it may, and committing finished spans."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from gaitlu.cluster.tasks import SpanResult
from gaitlu.ledger.database import Ledger, has_ledger
from gaitlu.ledger.labels import apply_labels
from gaitlu.ledger.orphans import remove_orphans
from gaitlu.ledger.outcomes import dataset_funnel
from gaitlu.ledger.repair import settle
from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.destination import require_empty
from gaitlu.pipeline.format.index import INDEX_NAME, index_table, read_index, write_index
from gaitlu.pipeline.format.manifest import MANIFEST_NAME, Manifest, read_manifest
from gaitlu.pipeline.format.shard import SHARD_FOLDER, ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.settings import flatten

# A commit rewrites the index. Waiting this many times as long as the last one took keeps the total in proportion.
_WORK_PER_COMMIT = 20
_ELSEWHERE = "Build into another dataset with -o."


def check_destination(store: Store) -> None:
    """Refuse a place that a build cannot add to. Writes nothing."""
    if not store.exists(MANIFEST_NAME):
        require_empty(store)
        return
    manifest = read_manifest(store)
    if manifest.seal:
        raise GaitluError(f"{store} is sealed, so nothing can be added to it. {_ELSEWHERE}")
    if manifest.kind != "built":
        raise GaitluError(f"{store} was imported, so a build cannot add to it. {_ELSEWHERE}")
    if store.sizes(SHARD_FOLDER) and not has_ledger(store):
        raise GaitluError(
            f"{store} has no ledger, so a build cannot tell what it holds or who opted out. "
            f"Put {store}.ledger back beside it. {_ELSEWHERE}"
        )


def describe_build(settings: BuildSettings, hashes: Mapping[str, str]) -> Manifest:
    values = settings.model_dump(mode="json")
    for section in values.values():
        if isinstance(section, dict) and section.get("model"):
            section["model"] = PurePath(section["model"]).name  # a path would show the user's folders
    return Manifest(kind="built", flow_source=settings.flow.source, settings=values, models=dict(hashes))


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


class DatasetWriter:
    """Shards are written first, then the ledger, then the index. Nothing counts until the index is in place."""

    def __init__(self, store: Store, ledger: Ledger, wanted: Manifest, every_s: float, note: Callable[[str], None]):
        self.store = store
        self.ledger = ledger
        self.manifest = wanted
        self.index = self._open(note)
        self.added = 0
        self.failed_videos: set[int] = set()
        self.other_inputs: Counter[str] = Counter()  # by outcome
        self.withheld: list[int] = []
        self._writer = ShardWriter(store)
        self._every_s = every_s
        self._due_at = time.monotonic() + every_s
        self._unsaved = False
        self._sound = True

    def add(self, video: int, span: int, result: SpanResult) -> None:
        """A walk that is in the dataset already, or that was forgotten, is left out."""
        self._sound, self._unsaved = False, True
        for walk in [walk for walk in result.walks if not self.ledger.has_walk(video, walk.trajectory)]:
            audit = None if walk.audit is None else walk.audit.tobytes()
            self.ledger.add_walk(video, span, walk.sequence.info.id, walk.trajectory, audit)
            self._writer.add(walk.sequence)
            self.added += 1
        self.ledger.add_span(video, span, result.record)
        self._sound = True

    def commit_if_due(self) -> None:
        if self._unsaved and time.monotonic() >= self._due_at:
            self.commit()

    def commit(self) -> None:
        """After a write has failed it does nothing, and the next build starts from the last commit."""
        if not self._sound:
            return
        self._sound, started_at = False, time.monotonic()
        self._writer.finish()
        self.ledger.save()
        grown = pa.concat_tables([self.index, index_table(self._writer.take_rows())]).combine_chunks()
        self.index, self.withheld = apply_labels(grown, self.ledger)
        write_index(self.store, self.index)
        funnel = dataset_funnel(self.ledger, self.failed_videos, self.other_inputs)
        self.manifest = self.manifest.model_copy(update={"funnel": funnel})
        self.manifest.write(self.store)
        now = time.monotonic()
        self._due_at = now + (self._every_s and max(self._every_s, _WORK_PER_COMMIT * (now - started_at)))
        self._sound, self._unsaved = True, False

    def _open(self, note: Callable[[str], None]) -> pa.Table:
        check_destination(self.store)  # again, now that the lock is held
        index = index_table()
        if self.store.exists(INDEX_NAME) or self.store.sizes(SHARD_FOLDER):
            for line in settle(self.store, self.ledger):
                note(line)
            try:
                index = read_index(self.store)
            except GaitluError as error:
                raise GaitluError(f"{error}. Run `gaitlu verify`, and then build again.") from None
        stored = read_manifest(self.store) if self.store.exists(MANIFEST_NAME) else None
        changed = differences(stored, self.manifest) if stored else []
        if changed and index.num_rows:
            lines = "".join(f"\n  {line}" for line in changed)
            advice = f"Repeat its settings. {_ELSEWHERE}"
            if all(line.startswith("the view weights") for line in changed):
                advice = f"`gaitlu tag {self.store} [--model FILE]` re-tags it with the classifier that you want."
            raise GaitluError(f"{self.store} was built differently:{lines}\n{advice}")
        if self.ledger.reconcile(set(index["id"].to_pylist())):
            raise GaitluError(f"{self.ledger.store} is not the ledger of {self.store}, or is an old copy of it.")
        if stored is None or changed:  # with no sequence yet, there is nothing for new settings to disagree with
            self.ledger.restart()
            self.ledger.save()
            self.manifest.write(self.store)
        if not self.store.exists(INDEX_NAME):
            write_index(self.store, index)
        remove_orphans(self.store, index)
        return index
