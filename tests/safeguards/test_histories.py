"""Random histories of build, move, rename, overwrite, forget, kill and seal, against a model of who should be where."""

import random
import shutil
from collections import defaultdict
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from toy_builds import film, killed, stored, toy_build

from gaitlu.pipeline.format.store import Store
from gaitlu.safeguards.card import default_seal
from gaitlu.safeguards.forget import forget
from gaitlu.safeguards.seal import seal_dataset
from gaitlu.safeguards.verify import verify_dataset

NAMES = [f"{folder}/{name}.mp4" for folder in ("x", "y") for name in "abc"]


def pieces_of(recording):
    """Recording N shows 2N over a span's end and then 2N + 1, and its true label is N."""
    return {(2 * recording, 6), (2 * recording, 10), (2 * recording + 1, 15)}


class Data:
    """What the model knows of one dataset."""

    def __init__(self, folder):
        self.folder, self.sealed = folder, False
        self.pieces = set()
        self.built_from = {}  # path: recording, where a finished build has surely tied the two
        self.offered = defaultdict(set)  # path: every recording that a build was given under it

    def read(self):
        return stored(self.folder) if Path(self.folder, "index.parquet").exists() else {}


class History:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), count(1)
        self.files, self.datasets, self.forgotten = {}, [], set()
        self.uses = defaultdict(set)  # path: every recording that it has held

    def step(self):
        steps = [self.record, self.move_video, self.move_dataset, self.delete_dataset, self.seal]
        steps += [self.forget_source, self.forget_walker] * 2 + [self.build] * 5
        data = self.random.choice(self.datasets) if self.datasets else None
        (self.random.choice(steps) if data else self.build)(data)
        for each in self.datasets:
            self.check(each)

    def check(self, data, is_clean=False):
        now = data.read()
        assert {piece for piece in data.pieces if piece[0] not in self.forgotten} <= now.keys(), "something was lost"
        assert not [piece for piece in now.keys() - data.pieces if piece[0] in self.forgotten], "someone came back"
        if not data.sealed:
            assert all(info.subject in (None, f"name{person // 2}") for (person, _), info in now.items())
        if is_clean:
            verdict = verify_dataset(Store(data.folder))
            assert not verdict.problems and not verdict.notes
            assert not [piece for piece in now if piece[0] in self.forgotten], "someone forgotten is present"
        data.pieces = set(now)

    def is_killed(self, action):
        return self.random.random() < 0.3 and killed(action, self.random.randrange(16))

    def put(self, path, recording):
        self.files[path] = recording
        self.uses[path].add(recording)

    def record(self, _=None):
        """A new recording, perhaps over an old one."""
        path, recording = self.random.choice(NAMES), next(self.numbers)
        film(path, (2 * recording, 6, 13), (2 * recording + 1, 15, 18))
        self.put(path, recording)

    def move_video(self, _):
        """Renamed or copied, perhaps over another, or deleted."""
        source, target = self.random.choice(sorted(self.files)), self.random.choice(NAMES)
        if source != target:
            Path(target).parent.mkdir(exist_ok=True)
            shutil.copy(source, target)
            self.put(target, self.files[source])
        if len(self.files) > 1 and self.random.random() < 0.7:
            Path(source).unlink()
            del self.files[source]

    def move_dataset(self, data):
        old, data.folder = data.folder, f"data{next(self.numbers)}"
        Path(old).rename(data.folder)
        if Path(f"{old}.ledger").exists():
            Path(f"{old}.ledger").rename(f"{data.folder}.ledger")

    def delete_dataset(self, data):
        shutil.rmtree(data.folder)
        self.datasets[self.datasets.index(data)] = fresh = Data(data.folder)
        self.build(fresh, is_new=True)

    def build(self, data, is_new=False):
        if not is_new and (data is None or data.sealed or (len(self.datasets) < 3 and self.random.random() < 0.3)):
            data, is_new = Data(f"data{next(self.numbers)}"), True
            self.datasets = [*self.datasets[-2:], data]
        paths = self.random.sample(sorted(self.files), self.random.randint(1, len(self.files)))
        # As a user's would, the list keeps a path's old label when the file is replaced.
        rows = [f"{path},name{data.built_from.get(path, self.files[path])}" for path in paths]
        Path("list.csv").write_text("\n".join(["path,subject", *rows]))
        action = partial(toy_build, output=data.folder, videos_list=Path("list.csv"))
        for path in paths:
            data.offered[path].add(self.files[path])
        if self.is_killed(action):
            self.check(data)
            if not is_new and self.random.random() < 0.5:
                return
        result = action()
        self.check(data, is_clean=True)
        for path in paths:
            recording, now = self.files[path], data.read()
            wanted = {piece for piece in pieces_of(recording) if piece[0] not in self.forgotten}
            if f"{path}: left out" in result.said or f"{path}: failed" in result.said:
                assert not wanted or len(self.uses[path]) > 1, "an input was refused for no reason"
                continue
            assert wanted <= now.keys() and all(now[piece].subject == f"name{recording}" for piece in wanted)
            if wanted:
                data.built_from[path] = recording

    def forget(self, data, persons, **what):
        action = partial(forget, Store(data.folder), **what)
        self.forgotten |= persons
        if self.is_killed(action):
            self.check(data)
        action()
        assert not [piece for piece in data.read() if piece[0] in persons]
        self.check(data, is_clean=not data.sealed)

    def forget_source(self, data):
        if data.built_from and not data.sealed:
            path = self.random.choice(sorted(data.built_from))
            recording = data.built_from[path]
            for each in self.datasets:
                each.built_from = {name: other for name, other in each.built_from.items() if other != recording}
            self.forget(data, {2 * recording, 2 * recording + 1}, sources=[path])

    def forget_walker(self, data):
        if now := sorted(data.read().items()):
            (person, _), info = self.random.choice(now)
            self.forget(data, {person}, ids=[info.id])

    def seal(self, data):
        action = partial(seal_dataset, Store(data.folder), default_seal())
        if not data.sealed:
            data.sealed = True
            if self.is_killed(action):
                self.check(data)
            action()
            self.check(data, is_clean=True)
            assert not [info for info in data.read().values() if "name" in (info.subject or "")]
            assert not Path(f"{data.folder}.ledger").exists()


@pytest.mark.parametrize("seed", range(6))
def test_nothing_forgotten_is_present_nothing_else_is_lost_and_no_label_strays(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history = History(seed)
    for _ in range(4):
        history.record()
    for _ in range(25):
        history.step()
