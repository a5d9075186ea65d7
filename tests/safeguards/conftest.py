import hashlib
import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from gaitlu.cluster.tasks import FoundWalk
from gaitlu.ledger.admission import SeenFile, admit
from gaitlu.ledger.database import open_ledger
from gaitlu.ledger.optouts.bars import Bars
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.ledger.walkers import enter_walks
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.index import index_table, write_index
from gaitlu.pipeline.format.manifest import Manifest
from gaitlu.pipeline.format.sequence import GaitSequence, SequenceInfo
from gaitlu.pipeline.format.shard import ShardWriter
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.funnel import SpanRecord
from gaitlu.sources import fingerprint, parse_source, stamp_of


@dataclass
class Built:
    """A dataset and its ledger, as a build leaves them: a shard a video."""

    location: str
    folder: Path  # where its files really lie
    videos: list[Path]
    ids: list[list[str]]  # by video, in order of time

    @property
    def ledger(self):
        return self.folder.with_suffix(".ledger")

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def stored(self):
        return b"".join(self.files().values())

    def shard_of(self, video):
        dataset = Dataset(self.location)
        return self.folder / f"shards/{dataset.column('shard')[dataset.row_of(self.ids[video][0])]}.npz"

    def contents(self):
        """Each sequence's index entry, by a hash of its arrays."""
        return {
            hashlib.sha256(
                b"".join(part.tobytes() for part in (s.silhouettes, s.skeletons, s.flow))
            ).hexdigest(): s.info
            for s in Dataset(self.location)
        }


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    numbers = itertools.count()

    def build(videos=3, walks=3, remote=False, ledger=True, labelled=False):
        root = tmp_path / str(next(numbers))
        (root / "videos").mkdir(parents=True)
        # fsspec's local:// takes the object-storage route through the code, and outlives a killed process.
        store = Store(f"local://{root}/dataset" if remote else root / "dataset")
        (root / "dataset/shards").mkdir(parents=True)
        (root / "dataset.ledger").mkdir()
        built, rows, random = Built(store.location, root / "dataset", [], []), [], np.random.default_rng(0)
        with open_ledger(store) as book:
            bars = Bars(book)
            for video in range(videos):
                path = root / f"videos/street-{video}.mp4"
                path.write_bytes(b"video %d of %s" % (video, root.name.encode()))
                source, writer, found = parse_source(str(path)), ShardWriter(store), []
                for walk in range(walks):
                    info = SequenceInfo(fps=25 + video, height_px=100 * (video + 1), quality=0.5, clip_views=[walk % 7])
                    if labelled:
                        info = replace(info, subject=f"name-{video}", condition="nm")
                    pixels = random.integers(0, 2, (3, 64, 64), np.uint8) * 255
                    pixels[0, 0] = np.unpackbits(np.frombuffer(os.urandom(8), np.uint8)) * 255  # as in no other dataset
                    sequence = GaitSequence(pixels, random.random((3, 17, 3)), np.full((2, 64, 64, 2), walk / 8), info)
                    trajectory = Trajectory.of(np.array([walk, walk + 0.5]), np.array([[0, 0, 5, 9]] * 2), 10, 10)
                    found.append(FoundWalk(sequence.pack(), trajectory, None))
                record = admit(book, bars, source, SeenFile(path, fingerprint(path), stamp_of(source), walks, 1))
                for sequence in enter_walks(book, bars, record.id, 0, found):
                    writer.add(sequence)
                book.add_span(record.id, 0, SpanRecord({}))
                rows += writer.finish()
                built.videos.append(path)
                built.ids.append([walk.sequence.info.id for walk in found])
            mark = book.save_marked()
            if not ledger:
                book.destroy()
        write_index(store, index_table(rows))
        Manifest(
            kind="built" if ledger else "imported",
            ledger_mark=mark if ledger else None,
            flow_source="mask",
            settings={"detect": {"model": "/home/ann/yolo.pt"}},
            funnel={"videos": {"kept": videos}, "sequences": {"kept": len(rows)}},
        ).write(store)
        return built

    return build
