"""Time `gaitlu train` on an idle machine, and beside one busy process for each core.

    python benchmarks/train_busy.py [--steps N] [--spins COUNT ...]

`--spins` also tries these values of GOMP_SPINCOUNT; OpenMP's own default is 300000. Start-up is left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from train import write_data

from gaitlu.pipeline.hardware import usable_cores


def steps_per_s(data: Path, steps: int, busy_processes: int, spins: str | None) -> float:
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"GOMP_SPINCOUNT": spins} if spins else {}
    with tempfile.TemporaryDirectory() as run, ExitStack() as stack:
        for _ in range(busy_processes):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        options = ["--data", data, "-o", run, "--device=cpu", f"--steps={steps}", f"--set=loop.log_every_steps={steps}"]
        command = [sys.executable, "-P", "-m", "gaitlu", "train", "gaitssb-small", *map(str, options)]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return float(json.loads(Path(run, "log.jsonl").read_text().splitlines()[-1])["steps_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--spins", nargs="*", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(write_data(Path(folder), 200).store.location)
        for spins in [None, *arguments.spins]:
            idle, busy = (steps_per_s(data, arguments.steps, count, spins) for count in (0, usable_cores()))
            name = f"{spins} spins" if spins else "gaitlu's default"
            print(f"{name:<20}{idle:.2f} steps/s idle, {busy:.2f} busy: {idle / busy:.1f}x slower", flush=True)


if __name__ == "__main__":
    main()
