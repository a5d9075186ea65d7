"""CPU time to probe and read videos, beside PyAV decoding every frame and doing nothing else.

python benchmarks/stages/decoding.py VIDEO...
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import cv2

from gaitlu.pipeline.video.decode import VideoInfo, VideoReader, probe
from gaitlu.pipeline.video.settings import VideoSettings
from gaitlu.pipeline.video.shots import mark_shots

SETTINGS = VideoSettings()
ROUNDS = 2


def decode_plainly(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        deque(container.decode(video=0), 0)


def read(path: Path, info: VideoInfo) -> None:
    deque(mark_shots(VideoReader(path, SETTINGS, info=info).frames(), info.fps), 0)


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def main() -> None:
    cv2.setNumThreads(1)
    print("| Video | PyAV alone | Probe | Read |\n|---|---|---|---|")
    for path in map(Path, sys.argv[1:]):
        info = probe(path, SETTINGS)
        jobs = partial(decode_plainly, path), partial(probe, path, SETTINGS), partial(read, path, info)
        rounds = [[cpu_s(job) for job in jobs] for _ in range(ROUNDS)]
        print(f"| {path} | {' | '.join(f'{min(times):.2f} s' for times in zip(*rounds))} |")


if __name__ == "__main__":
    main()
