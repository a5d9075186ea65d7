"""Small videos, a web server, and builds whose workers are threads, which spares most tests a Ray start-up."""

import hashlib
import threading
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from gaitlu.building import download
from gaitlu.cluster import machines
from gaitlu.cluster.worker import Worker, WorkerFault
from gaitlu.pipeline.config import PRESETS
from gaitlu.pipeline.errors import GaitluError
from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.sequence import new_id
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.process import process_span
from gaitlu.pipeline.video.decode import probe
from gaitlu.pipeline.video.spans import plan_spans
from gaitlu.training.walkers import Crossing, random_walker, write_video, write_walkers_video
from support import invoke


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """`one` and `other` show a walker each, `three` shows three in turn, and `pair` two at once."""
    folder = tmp_path_factory.mktemp("videos")
    made = SimpleNamespace(**{name: folder / f"{name}.mp4" for name in ("one", "other", "three", "empty", "pair")})
    for seed, (name, walkers) in enumerate({"one": 1, "other": 1, "three": 3, "empty": 0}.items()):
        write_walkers_video(getattr(made, name), walkers, seed)
    rng = np.random.default_rng(5)
    walker = random_walker(rng, plain=True)
    write_video(made.pair, [Crossing(walker, 1.0), Crossing(walker, 3.0)], seed=5)
    return made


def digest(sequence):
    parts = (sequence.pixels.tobytes(), *sequence.flow, bytes(sequence.info.clip_views or ()))
    return hashlib.sha256(b"".join(parts)).hexdigest()


@pytest.fixture(scope="session")
def contents():
    """A dataset's sequences, ids aside."""

    def read(location):
        dataset = Dataset(location)
        return sorted(digest(dataset.packed(row)) for row in range(len(dataset)))

    return read


@pytest.fixture(scope="session")
def expected():
    """What the pipeline alone makes of some videos, with no driver, ledger or Ray."""
    known = {}

    def of_video(path, span_s):
        if (path, span_s) not in known:
            settings = PRESETS["static-camera"].changed({"video.span_s": span_s})
            models, walks = Models(prepare_models(settings)), []
            for span in plan_spans(probe(path, settings.video), settings.video):
                process_span(path, span, models, settings, walks.append)
            known[path, span_s] = [digest(walk.sequence) for walk in walks]
        return known[path, span_s]

    return lambda *paths, span_s=120: sorted(found for path in paths for found in of_video(path, span_s))


_RESULTS = {}  # many tests build the same few videos


def with_new_ids(walks):
    renamed = defaultdict(new_id)

    def rename(info):
        return replace(info, **{name: renamed[old] for name in ("id", "walker") if (old := getattr(info, name, None))})

    return [replace(walk, sequence=replace(walk.sequence, info=rename(walk.sequence.info))) for walk in walks]


@pytest.fixture
def workers(monkeypatch):
    """Threads in place of Ray actors. `tasks` lists what they were given; `before(task)` may raise, or wait."""
    import fake_ray
    from gaitlu.cluster import pool, transfer

    state = SimpleNamespace(tasks=[], hired=0, before=lambda task: None, node=lambda: fake_ray.HOME)

    class ThreadWorker(Worker):
        def __init__(self):
            super().__init__()
            state.hired += 1
            self.node, self.threads = state.node(), 0

        def status(self, threads=0):
            self.threads = threads or self.threads
            return self.node, self._frames

        def run(self, task, path, _status):
            state.tasks.append(task)
            try:
                state.before(task)
            except (GaitluError, WorkerFault) as error:
                return error
            key = (task.file.fingerprint, task.file.info, task.span, task.audit, self._settings)
            result = _RESULTS.get(key) or super().run(task, path)
            if isinstance(result, Exception):
                return result
            _RESULTS[key] = result
            return replace(result, walks=with_new_ids(result.walks))

    class Prober:
        def __init__(self, settings, timeout_s):
            self.settings = settings

        def __call__(self, path):
            return probe(path, self.settings)

        def close(self):
            pass

    monkeypatch.setattr(pool, "ray", fake_ray)
    monkeypatch.setattr(transfer, "ray", fake_ray)
    monkeypatch.setattr(transfer, "NodeAffinitySchedulingStrategy", lambda node, soft: node)
    monkeypatch.setattr(pool, "Worker", ThreadWorker)
    monkeypatch.setattr(machines.ThisMachine, "running", lambda self: nullcontext())
    monkeypatch.setattr(download, "Prober", Prober)
    return state


@pytest.fixture
def build(workers, tmp_path, monkeypatch):
    """`gaitlu build` into ./dataset of a fresh folder. Keywords are settings: `video__span_s=4`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **settings):
        workers.tasks.clear()
        assignments = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
        return invoke("build", "--preset", "static-camera", "--device", "cpu", *arguments, *assignments)

    return run


@pytest.fixture
def site():
    """A server on loopback. A route is bytes, a status, (status, headers), or a function that returns one of them."""
    routes, asked, ended = {}, Counter(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].lstrip("/")
            asked[name] += 1
            reply = routes[name]() if callable(routes[name]) else routes[name]
            body = reply if isinstance(reply, bytes) else b""
            status, headers = reply if isinstance(reply, tuple) else (reply if isinstance(reply, int) else 200, {})
            try:
                self.send_response(status)
                for header, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(header, value)
                self.end_headers()
                self.wfile.write(body)
            except ConnectionError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

        def serve(name, reply):
            routes[name] = reply
            return f"http://127.0.0.1:{server.server_port}/{name}"

        yield SimpleNamespace(serve=serve, asked=asked, ended=ended)
        ended.set()
        server.shutdown()
