"""Check and time building and training on a GPU, in under eight minutes, and write the table for docs/benchmarks.md.

    python benchmarks/device.py PACK [--out DIR] [--only PART ...]

PACK comes from device_pack.py. With it and this checkout, a stock PyTorch machine needs no install and no network.
Each part runs in a process of its own, with a time limit, so one that fails or hangs costs only its own rows.
Without a GPU the same code runs on CPU tensors, with tiny inputs, which proves the pack and measures nothing.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The parts of device_parts.py, in order. Seconds that one leaves unused go to the next.
LIMITS_S = {
    "agreement": 60,
    "yardstick": 50,
    "build": 55,
    "build-nvdec": 55,
    "segmenters": 35,
    "gaitssb-pretrain": 100,
    "deepgaitv2-gait3d": 100,
}
Row = tuple[str, str]  # what was measured, and the result


def unpack(pack: Path, folder: Path) -> None:
    """Lay the pack's wheels and this checkout's packages out in `folder`/site, as installing them would."""
    with zipfile.ZipFile(pack) as archive:
        archive.extractall(folder)
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if (wanted := (folder / "python.txt").read_text()) != python:
        sys.exit(f"The pack is for Python {wanted}. Make it again with --python {python}.")
    for wheel in folder.glob("wheels/*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder / "site")
    (folder / "site/gaitlu").mkdir(parents=True)
    for source in (*(HERE.parent / "gaitlu_builder").iterdir(), HERE.parent / "pipeline", HERE.parent / "training"):
        (folder / "site/gaitlu" / source.name).symlink_to(source)


def run_part(name: str, folder: Path, log: Path, limit_s: float) -> tuple[list[Row], str | None]:
    """The rows that it reported, and why it failed, if it did."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    with log.open("a") as output:
        print(f"== {name}", file=output, flush=True)
        command = [sys.executable, "-u", HERE / "device_parts.py", name, folder]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
        try:
            status = process.wait(limit_s)
            failure = f"exit status {status}: {log.read_text(errors='replace').splitlines()[-1]}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"stopped after {limit_s:.0f} s"
        finally:
            with suppress(ProcessLookupError):  # its workers too, which would keep their share of the GPU
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    reported = folder / f"{name}.jsonl"
    return list(map(json.loads, reported.read_text().splitlines())) if reported.exists() else [], failure


def table(rows: list[Row]) -> str:
    cells = ((" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in rows)
    return "| | Measured |\n|---|---|\n" + "".join(f"| {what} | {result} |\n" for what, result in cells)


def check(parts: list[str], folder: Path, out: Path, patience: float = 1) -> bool:
    """Whether every part passed. The table is written anew after each."""
    rows: list[Row] = []
    passed, deadline_s = True, time.monotonic()
    out.mkdir(parents=True, exist_ok=True)
    (out / "device.log").write_text("")
    for name in parts:
        print(f"{name} ...", file=sys.stderr, flush=True)
        deadline_s += patience * LIMITS_S[name]
        reported, failure = run_part(name, folder, out / "device.log", deadline_s - time.monotonic())
        rows += reported + ([(f"`{name}`", f"FAILED, {failure[:200]}")] if failure else [])
        passed = passed and not failure
        (out / "device.md").write_text(table(rows))
    print(table(rows))
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/device"), help="for device.md and device.log")
    parser.add_argument("--only", nargs="+", choices=LIMITS_S, default=list(LIMITS_S), metavar="PART")
    parser.add_argument("--patience", type=float, default=1, help="multiply the time limits by this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        unpack(arguments.pack, Path(folder))
        sys.exit(not check(arguments.only, Path(folder), arguments.out, arguments.patience))


if __name__ == "__main__":
    main()
