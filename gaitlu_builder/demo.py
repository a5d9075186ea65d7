"""The whole product on rendered walkers: videos, then the real build, train, eval and report."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import numpy as np

from gaitlu.pipeline.errors import GaitluError, SettingsError
from gaitlu.pipeline.format.store import PARTIAL_SUFFIX, atomic_file
from gaitlu.training.walkers import Crossing, Walker, random_walker, write_video

MARKER_NAME = ".gaitlu-demo"
PEOPLE = 12
DAYS = ("day1", "day2")
FPS = 20


def run_demo(folder: Path, steps: int | None = None, people: int = PEOPLE) -> list[Path]:
    """Returns the two report pages. Files that are already there are kept, so a second run resumes the first."""
    _claim(folder)
    click.echo(f"Rendering {people} walkers on {len(DAYS)} days into {folder / 'videos'}", err=True)
    write_inputs(folder, people)
    _announce("cd", str(folder))
    partition = ("--partition", "partition.json")
    length = () if steps is None else ("--steps", str(steps))
    _gaitlu(folder, "build", "--videos-list", "videos.csv", "--preset", "static-camera", "-o", "dataset")
    _gaitlu(folder, "train", "gaitssb-demo", "--data", "dataset", *partition, "-o", "run", *length)
    for model in ("mean-silhouette", "run"):  # a baseline that learns nothing shows what training has added
        _gaitlu(folder, "eval", model, "--data", "dataset", "--protocol", "custom", *partition)
    _gaitlu(folder, "report", "run")
    _gaitlu(folder, "report", "dataset")
    return [folder / "dataset-report.html", folder / "run-report.html"]


def write_inputs(folder: Path, people: int) -> None:
    """A video of each person on each day, the list that labels them, and a split into two halves."""
    subjects = [f"{number:02d}" for number in range(1, people + 1)]
    lines = ["path,subject,condition"]
    for subject in subjects:
        walker = random_walker(np.random.default_rng(int(subject)), plain=True)
        for number, day in enumerate(DAYS):
            name = f"videos/{subject}-{day}.mp4"
            _film_once(folder / name, walker, seed=len(DAYS) * int(subject) + number)
            lines.append(f"{name},{subject},{day}")
    train, test = subjects[: people // 2], subjects[people // 2 :]
    partition = {"TRAIN_SET": train, "TEST_SET": test, "GALLERY": DAYS[:1], "PROBES": DAYS[1:]}
    _write_once(folder / "videos.csv", "\n".join(lines))
    _write_once(folder / "partition.json", json.dumps(partition))


def _film_once(path: Path, walker: Walker, seed: int) -> None:
    """Three passes: side on, at an angle, and round a bend. Clothes, pace and routes change a little each day."""
    if path.exists():
        return
    rng = np.random.default_rng([1, seed])
    today = dataclasses.replace(walker, jacket=rng.uniform(0, 0.012), cycle_s=walker.cycle_s * rng.uniform(0.95, 1.05))
    crossings, start_s = [], 1.0
    for heading_deg, turn_deg, middle_m in ((90, 0, (0, 6.5)), (305, 0, (0.3, 7)), (135, 110, (0.5, 6))):
        crossings.append(Crossing(today, start_s, middle_m, heading_deg + rng.uniform(-12, 12), turn_deg, length_m=4.2))
        start_s += crossings[-1].duration_s + 1.2
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}{path.suffix}")
    try:
        write_video(partial, crossings, fps=FPS, seed=seed)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_once(path: Path, text: str) -> None:
    if not path.exists():
        with atomic_file(path) as file:
            file.write(f"{text}\n".encode())


def _claim(folder: Path) -> None:
    """In a folder of the user's, `build` and `train` could add to a dataset or a run that has the demo's name."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARKER_NAME).exists():
        if any(folder.iterdir()):
            raise SettingsError(f"{folder} holds files that the demo did not make. Name a new or empty folder with -o.")
        (folder / MARKER_NAME).touch()


def _announce(*words: str) -> None:
    click.secho(f"\n$ {shlex.join(words)}", bold=True)


def _gaitlu(folder: Path, *arguments: str) -> None:
    _announce("gaitlu", *arguments)
    with subprocess.Popen([sys.executable, "-P", "-m", "gaitlu", *arguments], cwd=folder) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            process.wait()  # Ctrl-C has reached it too, and it is saving its work
            raise
    if process.returncode:
        raise GaitluError(f"The demo stopped: `gaitlu {arguments[0]}` ended with status {process.returncode}")
