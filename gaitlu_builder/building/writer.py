"""The dataset that a build adds to: taking in finished spans, and committing them."""

import time
from collections.abc import Callable

import pyarrow as pa

from gaitlu.cluster.tasks import SpanResult
from gaitlu.ledger.database import Ledger
from gaitlu.ledger.labels import update_index
from gaitlu.ledger.opening import open_for_build
from gaitlu.ledger.outcomes import DatasetFunnel
from gaitlu.ledger.repair import remove_forgotten
from gaitlu.ledger.walkers import enter_walks
from gaitlu.pipeline.audit import DroppedSamples
from gaitlu.pipeline.format.index import index_table, read_index, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store

# A commit rewrites the index. Waiting this many times as long as the last one took keeps the total in proportion.
_WORK_PER_COMMIT = 20


class DatasetWriter:
    """Shards are written first, then the ledger, then the index. Nothing counts until the index is in place."""

    def __init__(self, store: Store, ledger: Ledger, wanted: Manifest, every_s: float, note: Callable[[str], None]):
        self.store, self.ledger = store, ledger
        self.index, self.manifest, self.bars, self.refusal = open_for_build(store, ledger, wanted, note)
        self.funnel = DatasetFunnel(ledger)
        self.added, self.dropped = 0, DroppedSamples()
        self._shards = ShardWriter(store)
        self._every_s, self._due_at = every_s, time.monotonic() + every_s
        self._unsaved, self._sound = False, True

    def begin(self) -> None:
        """Count the work ahead in the manifest, so that the dataset shows as unfinished if this run is killed."""
        self.bars.publish()
        self._write_manifest(self.ledger.save_marked(), self.ledger.changed_videos)

    def add(self, video: int, span: int, result: SpanResult) -> None:
        if not self._sound:
            return
        self._sound, self._unsaved = False, True
        for sequence in enter_walks(self.ledger, self.bars, video, span, result.walks):
            self._shards.add(sequence)
            self.added += 1
        if not self.bars.of_content(self.ledger.hashes_of(video)):  # an audit's pictures must not show who opted out
            self.dropped.update(result.dropped)
        self.ledger.add_span(video, span, result.record)
        self._sound = True

    def commit_if_due(self) -> None:
        if self._unsaved and time.monotonic() >= self._due_at:
            self.commit()

    def commit(self) -> None:
        """After a write has failed it does nothing, and the next build starts from the last commit."""
        if not self._sound:
            return
        self._sound, started_at, ledger = False, time.monotonic(), self.ledger
        self._shards.finish()
        self.bars.publish()
        mark, changed = ledger.save_marked(), ledger.take_changed_videos()
        grown = pa.concat_tables([self.index, index_table(self._shards.take_rows())]).combine_chunks()
        self.index = update_index(grown, ledger, changed)
        write_index(self.store, self.index)
        self._write_manifest(mark, changed)
        if ledger.newly_forgotten and remove_forgotten(self.store, ledger):
            self.index = read_index(self.store)
        now = time.monotonic()
        self._due_at = now + (self._every_s and max(self._every_s, _WORK_PER_COMMIT * (now - started_at)))
        self._sound, self._unsaved = True, False

    def _write_manifest(self, mark: str, changed: set[int]) -> None:
        self.manifest = self.manifest.model_copy(update={"funnel": self.funnel.recount(changed), "ledger_mark": mark})
        self.manifest.write(self.store)
