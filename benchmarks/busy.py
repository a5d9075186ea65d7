"""Time `gaitlu train` and `gaitlu build` on an idle machine, and beside one busy process for each core.

    python benchmarks/busy.py [--video FILE] [--steps N] [--spins COUNT ...]

`--spins` also tries these values of GOMP_SPINCOUNT; OpenMP's own default is 300000. Training's start-up is left out,
and the build's is not. The build takes its weights from GAITLU_MODELS, if that is set.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from build_speed import timed
from train import write_data

from gaitlu.pipeline.hardware import usable_cores


@contextmanager
def beside(busy_processes: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(busy_processes):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        yield


def build_seconds(video: Path, busy_processes: int) -> float:
    with tempfile.TemporaryDirectory() as folder, beside(busy_processes):
        return timed([sys.executable, "-P", "-m", "gaitlu", "build", video, "-o", Path(folder, "dataset")], {}).seconds


def steps_per_s(data: Path, steps: int, busy_processes: int, spins: str | None) -> float:
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"GOMP_SPINCOUNT": spins} if spins else {}
    with tempfile.TemporaryDirectory() as run, beside(busy_processes):
        options = ["--data", data, "-o", run, "--device=cpu", f"--steps={steps}", f"--set=loop.log_every_steps={steps}"]
        command = [sys.executable, "-P", "-m", "gaitlu", "train", "gaitssb-small", *map(str, options)]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return float(json.loads(Path(run, "log.jsonl").read_text().splitlines()[-1])["steps_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--spins", nargs="*", default=[])
    parser.add_argument("--video", type=Path, help="also time a build of this")
    arguments = parser.parse_args()
    if arguments.video:
        idle, busy = (build_seconds(arguments.video, count) for count in (0, usable_cores()))
        print(f"{'build':<20}{idle:.1f} s idle, {busy:.1f} busy: {busy / idle:.1f}x slower", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(write_data(Path(folder), 200).store.location)
        for spins in [None, *arguments.spins]:
            idle, busy = (steps_per_s(data, arguments.steps, count, spins) for count in (0, usable_cores()))
            name = f"{spins} spins" if spins else "gaitlu's default"
            print(f"{name:<20}{idle:.2f} steps/s idle, {busy:.2f} busy: {idle / busy:.1f}x slower", flush=True)


if __name__ == "__main__":
    main()
