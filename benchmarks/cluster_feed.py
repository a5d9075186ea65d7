"""How many workers can the driver keep busy?

    python benchmarks/cluster_feed.py [--workers 256] [--span-s 20] [--rounds 5]

Builds half-hour videos from a web server on loopback, with the real downloader, loop, ledger and commits. Workers only
sleep, and then return what the paper's footage gives for a span on average. To fit on one machine, they are threads of
a few real Ray actors. Idle time counts from when every worker has had a span until the last span is handed out.
"""

import argparse
import functools
import itertools
import tempfile
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np

from gaitlu.building.build import build
from gaitlu.cluster import machines, pool
from gaitlu.cluster.local_ray import local_ray
from gaitlu.cluster.tasks import FoundWalk, SpanRequest, SpanResult
from gaitlu.ledger.trajectory import Trajectory
from gaitlu.pipeline.format.sequence import PackedSequence, SequenceInfo, new_id
from gaitlu.pipeline.funnel import SpanRecord

SPANS, SEQUENCES, FRAMES, FLOW_BYTES = 15, 43, 90, 1000  # a video, a span, a sequence, a frame
HOSTS = 2


class Sleepers:
    def __init__(self, span_s: float) -> None:
        self.span_s, self.spans = span_s, []
        flow = [np.random.default_rng(frame).bytes(FLOW_BYTES) for frame in range(FRAMES - 1)]
        self.sequence = PackedSequence(SequenceInfo(), np.ones((FRAMES, 64, 8), np.uint8), None, flow)

    def load(self, *_: object) -> None:
        pass

    def status(self, *_: int) -> tuple[str, int]:
        import ray

        return ray.get_runtime_context().get_node_id(), 0

    def run(self, worker: int, request: SpanRequest, *_: object) -> SpanResult:
        started_s = time.time()
        time.sleep(self.span_s * np.random.default_rng().uniform(0.5, 1.5))
        walks = [self.walk(request.span.start_s + 2.5 * number) for number in range(SEQUENCES)]
        self.spans.append((worker, started_s, time.time()))
        return SpanResult(SpanRecord({"sequences": {"kept": SEQUENCES}}), walks)

    def walk(self, start_s: float) -> FoundWalk:
        trajectory = Trajectory.of(start_s + np.arange(2.0), np.array([[0.0, 0, 10, 30]] * 2), 100, 100)
        flow = [bytes(bytearray(frame)) for frame in self.sequence.flow]  # pickle would send shared objects once
        sequence = replace(self.sequence, info=SequenceInfo(new_id()), pixels=self.sequence.pixels.copy(), flow=flow)
        return FoundWalk(sequence, trajectory, None)

    def times(self) -> list[tuple[int, float, float]]:
        return self.spans


def sleeping_pool(workers: int, span_s: float, times: list[tuple[int, float, float]]) -> type:
    class SleepingPool(pool.Pool):
        def __init__(self, *arguments: object) -> None:
            import ray

            super().__init__(*arguments)
            kind, numbers = ray.remote(num_cpus=0, max_concurrency=2 * workers)(Sleepers), itertools.count()
            self.hosts = [kind.remote(span_s) for _ in range(HOSTS)]
            self._kind = SimpleNamespace(remote=lambda: self.thread_of_host(next(numbers)))

        def thread_of_host(self, number: int) -> SimpleNamespace:
            methods = {name: getattr(self.hosts[number % HOSTS], name).remote for name in ("load", "status", "run")}
            return SimpleNamespace(
                **{name: SimpleNamespace(remote=functools.partial(call, number)) for name, call in methods.items()}
            )

        def close(self) -> None:
            import ray

            times.extend(itertools.chain(*ray.get([host.times.remote() for host in self.hosts])))

    return SleepingPool


def half_hour_video(path: Path) -> bytes:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 5, width=32, height=32)
        for picture in np.random.default_rng(0).integers(0, 255, (5 * 120 * SPANS, 32, 32, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return path.read_bytes()


def serve(video: bytes, padding_bytes: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # An MP4 box that players skip gives each file its size, and makes it unique.
            body = video + (8 + padding_bytes).to_bytes(4) + b"free" + self.path.encode().ljust(padding_bytes)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--span-s", type=float, default=20, help="a worker's mean time on a span")
    parser.add_argument("--rounds", type=int, default=5, help="spans for each worker")
    parser.add_argument("--video-mb", type=int, default=20)
    arguments = parser.parse_args()
    times: list[tuple[int, float, float]] = []
    pool.Pool = sleeping_pool(arguments.workers, arguments.span_s, times)
    machines.LEAST_WORKER_BYTES = 0
    machines.ThisMachine.running = lambda _: local_ray(HOSTS, 0)
    with tempfile.TemporaryDirectory() as name:
        server = serve(half_hour_video(Path(name, "video.mp4")), arguments.video_mb * 10**6)
        count = -(-arguments.workers * arguments.rounds // SPANS)
        links = [f"http://127.0.0.1:{server.server_port}/{number}.mp4" for number in range(count)]
        options = {"preset": "static-camera", "device": "cpu", "workers": arguments.workers, "quiet": True}
        result = build(links, Path(name, "dataset"), **options)
    assert not result.failures and result.sequences == count * SPANS * SEQUENCES, result.failures[:1]
    workers, starts, ends = np.array(times).T
    first, last = max(starts[workers == worker].min() for worker in set(workers)), starts.max()
    busy = (ends.clip(first, last) - starts.clip(first, last)).sum() / (arguments.workers * (last - first))
    print(f"{len(set(workers))} workers, {count} videos, {result.sequences:,} sequences in {result.seconds:.0f} s")
    print(f"All had work after {first - starts.min():.1f} s. Idle in the next {last - first:.0f} s: {1 - busy:.1%}")
    print(f"The driver and the web server took {time.process_time():.0f} s of CPU.")


if __name__ == "__main__":
    main()
