"""Time the commands that handle datasets, at a usual size and at ten times that, on rendered walkers.

    python benchmarks/commands/timing.py                   # everything; under four minutes on two cores
    python benchmarks/commands/timing.py import eval       # some of: import, dataset, eval, arrays, million
    python benchmarks/commands/timing.py --ou-mvlp 512 16  # only `eval` at OU-MVLP's size, with these channels, parts
    python benchmarks/commands/timing.py --casia-b PICKLES  # only the commands on OpenGait's pickles of CASIA-B

A command's time is that of its whole process, start-up included. Memory is the peak of the process and its children,
less the files that they map. `plain` is the same job done by plain.py.
"""

import argparse
import contextlib
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import psutil
from report import write_dataset as write_large_index

from gaitlu.pipeline.format.dataset import Dataset
from gaitlu.pipeline.format.store import Store
from gaitlu.pipeline.stages.flow import compute_flow, gofi
from gaitlu.pipeline.view import ViewTagger
from gaitlu.training.evaluation import Embeddings
from gaitlu.training.walkers import random_walker, render_silhouettes

SEQUENCES, FRAMES = 80, 50
TEST_SUBJECTS, CHANNELS, PARTS = 100, 128, 16
GAITLU = [sys.executable, "-m", "gaitlu"]
PLAIN = [sys.executable, Path(__file__).with_name("plain.py")]


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float | None = None
    output: str = ""


def children_cpu_s() -> float:
    return os.times().children_user + os.times().children_system


def timed(*command: object) -> Timing:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, cpu_start, peak = time.perf_counter(), children_cpu_s(), 0
        process = psutil.Popen([str(part) for part in command], stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                memories = [member.memory_info() for member in (process, *process.children())]
                peak = max(peak, sum(memory.rss - getattr(memory, "shared", 0) for memory in memories))
            time.sleep(min(0.01 + (time.perf_counter() - start) / 100, 0.1))
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Timing(seconds, children_cpu_s() - cpu_start, peak / 1e6, output.read())


def show(job: str, size: str, ours: Timing, plain: Timing | None = None) -> None:
    memory = "" if ours.megabytes is None else f"{ours.megabytes:,.0f}"
    compared = f"{plain.seconds:>9.2f}{plain.cpu_seconds:>8.2f}{plain.seconds / ours.seconds:>7.1f}x" if plain else ""
    print(f"{job:<34}{size:>21}{ours.seconds:>9.2f}{ours.cpu_seconds:>8.2f}{memory:>7}{compared}", flush=True)


def rendered_walks() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [render_silhouettes(random_walker(rng), rng.uniform(0, 180), FRAMES, noise=rng) for _ in range(20)]


def write_casia_b(root: Path, sequences: int) -> None:
    """Masks of 320x240, as CASIA's are."""
    walks = []
    for walk in rendered_walks():
        bodies = (np.where(cv2.resize(frame, (130, 130)) > 127, np.uint8(255), np.uint8(0)) for frame in walk)
        masks = (np.pad(body, ((60, 50), (3 * t, 190 - 3 * t))) for t, body in enumerate(bodies))
        walks.append([cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes() for mask in masks])
    for number, walk in zip(range(sequences), itertools.cycle(walks)):
        folder = root / f"{number // 10 + 1:03}/nm-01/{number % 10 * 18:03}"
        folder.mkdir(parents=True)
        for t, image in enumerate(walk):
            (folder / f"{t:03}.png").write_bytes(image)


def write_ou_mvlp(file: Path, subjects: int, channels: int, parts: int) -> int:
    rng = np.random.default_rng(0)
    names = [f"{min(2 * number + 2, 10307):05}" for number in range(subjects)]
    views = [f"{degrees:03}" for degrees in (*range(0, 91, 15), *range(180, 271, 15))]
    vectors = rng.standard_normal((subjects, 28, channels, parts), np.float32)
    likeness = (3 / (channels * parts) ** 0.5) ** 0.5  # gives a middling score, so that a wrong one would show
    vectors += likeness * rng.standard_normal((subjects, 1, channels, parts), np.float32)
    labels = zip(*itertools.product(names, ["00", "01"], views))
    Embeddings(vectors.reshape(-1, channels, parts), None, *labels).save(file)
    return 28 * subjects


def time_import(folder: Path, scale: int) -> None:
    write_casia_b(source := folder / "download", scale * SEQUENCES)
    for job, options, plain_job in ("import", [], "import"), ("import --flow", ["--flow"], "import-flow"):
        ours = timed(*GAITLU, "import", "casia-b", source, "-o", folder / plain_job, *options)
        plain = timed(*PLAIN, plain_job, source, folder / f"plain-{plain_job}")
        show(job, f"{scale * SEQUENCES * FRAMES:,} frames", ours, plain)


def time_dataset_commands(folder: Path, scale: int) -> None:
    if not (dataset := folder / "import-flow").exists():
        write_casia_b(folder / "download", scale * SEQUENCES)
        timed(*GAITLU, "import", "casia-b", folder / "download", "-o", dataset, "--flow")
    for job, options in {
        "info": [],
        "export --format opengait": ["-o", folder / "pickles"],
        "export --format png": ["-o", folder / "images"],
        "verify": [],
        "report": ["-o", folder / "report.html"],
        "tag": [],
        "forget --sequence": [Dataset(dataset).info(0).id],
        "seal": ["--yes"],
    }.items():
        name, *flags = job.split()
        show(job, f"{scale * SEQUENCES * FRAMES:,} frames", timed(*GAITLU, name, dataset, *flags, *options))


def time_eval(folder: Path, scale: int) -> None:
    sequences = write_ou_mvlp(file := folder / "embeddings.npz", scale * TEST_SUBJECTS, CHANNELS, PARTS)
    ours = timed(*GAITLU, "eval", "--embeddings", file, "--protocol", "ou-mvlp", "--json")
    plain_jobs = {"eval-pair": "a view pair", "eval-probe": "a probe"} if scale == 1 else {"eval-pair": "a view pair"}
    for plain_job, step in plain_jobs.items():  # a probe at a time would take minutes at the larger size
        plain = timed(*PLAIN, plain_job, file)
        if abs(float(plain.output) - json.loads(ours.output)["scores"]["all_probes"]) > 0.01:
            sys.exit(f"The scores differ: {plain.output} against {ours.output[:300]}")
        show(f"eval (plain: {step} at a time)", f"{sequences:,} sequences", ours, plain)


def time_arrays(_: Path, scale: int) -> None:
    walks, tagger = rendered_walks(), ViewTagger.load()
    flow = compute_flow(walks[0])
    calls: dict[str, Callable[[np.ndarray], object]] = {
        "compute_flow()": compute_flow,
        "gofi()": lambda walk: gofi(walk, flow),
        "ViewTagger.tag()": tagger.tag,
    }
    for job, call in calls.items():
        start, cpu_start = time.perf_counter(), time.process_time()
        for walk in walks * scale:
            call(walk)
        show(
            job,
            f"{scale * len(walks) * FRAMES:,} frames",
            Timing(time.perf_counter() - start, time.process_time() - cpu_start),
        )


def time_million(folder: Path, scale: int) -> None:
    write_large_index(Store(dataset := folder / "large"), sequences := scale * 100_000)
    show("info", f"{sequences:,} sequences", timed(*GAITLU, "info", dataset))
    script = "import sys, gaitlu; gaitlu.Dataset(sys.argv[1])[-1]"
    show("Dataset() and one sequence", f"{sequences:,} sequences", timed(sys.executable, "-c", script, dataset))


def time_casia_b(folder: Path, pickles: Path, flow_subjects: int) -> None:
    """Stored flow is timed on the first few subjects, since its cost is the same for every frame."""
    dataset, run = folder / "casia-b", folder / "run"
    imported = timed(*GAITLU, "import", "opengait", pickles, "-o", dataset)
    show("import", size := f"{Dataset(dataset).frames.sum():,} frames", imported)
    (few := folder / "few").mkdir()
    for subject in sorted(path for path in pickles.iterdir() if path.is_dir())[:flow_subjects]:
        (few / subject.name).symlink_to(subject.resolve())
    imported = timed(*GAITLU, "import", "opengait", few, "-o", folder / "flow", "--flow")
    show("import --flow", f"{Dataset(folder / 'flow').frames.sum():,} frames", imported)
    data = ["--data", dataset, "--protocol", "casia-b"]
    for job, arguments in {
        "info": ["info", dataset],
        "verify": ["verify", dataset],
        "report": ["report", dataset, "-o", folder / "report.html"],
        "export": ["export", dataset, "-o", folder / "pickles"],
        "eval mean-silhouette": ["eval", "mean-silhouette", *data],
        "train gaitssb-small --steps 0": ["train", "gaitssb-small", *data, "-o", run, "--steps", 0],
        "eval of gaitssb-small": ["eval", run, *data],
        "compare": ["compare", run],
    }.items():
        show(job, size, timed(*GAITLU, *arguments))


JOBS = {
    "import": time_import,
    "dataset": time_dataset_commands,
    "eval": time_eval,
    "arrays": time_arrays,
    "million": time_million,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--ou-mvlp", nargs=2, type=int, metavar=("CHANNELS", "PARTS"))
    parser.add_argument("--casia-b", type=Path, metavar="PICKLES")
    parser.add_argument("--flow-subjects", type=int, default=4)
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()}")
    print(f"{'job':<34}{'size':>21}{'seconds':>9}{'CPU s':>8}{'MB':>7}{'plain':>9}{'CPU s':>8}{'ratio':>8}")
    if arguments.casia_b:
        with tempfile.TemporaryDirectory() as folder:
            time_casia_b(Path(folder), arguments.casia_b, arguments.flow_subjects)
        return
    if arguments.ou_mvlp:
        with tempfile.TemporaryDirectory() as folder:
            sequences = write_ou_mvlp(file := Path(folder, "embeddings.npz"), 5154, *arguments.ou_mvlp)
            show(
                "eval",
                f"{sequences:,} sequences",
                timed(*GAITLU, "eval", "--embeddings", file, "--protocol", "ou-mvlp"),
            )
        return
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["GAITLU_OPTOUTS"] = f"{folder}/optouts.json"  # `forget` must not write to the user's own list
            for name in arguments.jobs or JOBS:
                JOBS[name](Path(folder), scale)


if __name__ == "__main__":
    main()
