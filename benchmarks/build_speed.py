"""Time `gaitlu build` beside the yardstick script, and score both against the footage's ground truth.

    python benchmarks/build_speed.py [--material DIR] [--device cpu|cuda] [--only NAME ...]

DIR holds footage/NAME/video.*, models/, tools/baseline_build.py and tools/score_build.py. Both sides run as whole
processes, start-up included, after one warm-up run each. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SCORES = (
    *("sequences", "walkers", "kept", "yield", "occluded", "standing", "stray", "mixed", "broken", "length"),
    *("repeated", "street_iou", "blobs", "mask_iou"),
)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # of its largest process
    output: str


def timed(command: list[object], environment: dict[str, str]) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment)
        peak = 0
        while True:
            try:
                status = process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _largest_process_bytes(process))
        seconds = time.perf_counter() - started
        output.seek(0)
        run = Run(seconds, peak, output.read())
    if status:
        sys.exit(run.output)
    return run


def _largest_process_bytes(root: psutil.Process) -> int:
    try:
        return max(process.memory_info().rss for process in (root, *root.children(recursive=True)))
    except psutil.Error:
        return 0


def compare(material: Path, videos: list[Path], device: str, folder: Path) -> tuple[Run, Run]:
    environment = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    folder.mkdir()
    yardstick = [sys.executable, material / "tools/baseline_build.py", folder / "yardstick", *videos]
    ours = [
        sys.executable,
        "-P",
        "-m",
        "gaitlu",
        "build",
        *videos,
        "-o",
        folder / "dataset",
        "--audit",
        folder / "audit",
    ]
    return (
        timed(yardstick, environment | {"YOLO_CONFIG_DIR": str(folder)}),
        timed([*ours, "--models", material / "models", "--device", device], environment),
    )


def score(material: Path, videos: list[Path], kept: list[Path]) -> dict[str, float]:
    pairs = [path for video, file in zip(videos, kept) for path in (video.parent, file)]
    scores: dict[str, float] = json.loads(
        subprocess.check_output([sys.executable, material / "tools/score_build.py", *pairs])
    )["all"]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--material", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these folders of footage/")
    arguments = parser.parse_args()
    material = arguments.material.resolve()
    footage = sorted(material.glob("footage/*/video.*"))
    videos = [video for video in footage if not arguments.only or video.parent.name in arguments.only]
    if not videos:
        parser.error(f"no such videos in {material / 'footage'}")

    with tempfile.TemporaryDirectory() as name:
        compare(material, [min(footage, key=lambda video: video.stat().st_size)], arguments.device, Path(name, "warm"))
        folder = Path(name, "timed")
        runs = compare(material, videos, arguments.device, folder)
        scores = [
            score(material, videos, [folder / f"yardstick/{video.parent.name}.txt" for video in videos]),
            score(material, videos, sorted((folder / "audit").glob("*.txt"))),
        ]
        stored = sum(file.stat().st_size for file in (folder / "dataset").rglob("*") if file.is_file())
        silhouettes = sum(len(file.read_text().splitlines()) for file in (folder / "audit").glob("*.txt"))

    print(f"{len(videos)} videos, {arguments.device}, {os.cpu_count()} cores\n{'':<20}{'yardstick':>10}{'gaitlu':>10}")
    print(f"{'seconds':<20}", *(f"{run.seconds:>10.1f}" for run in runs), sep="")
    print(f"{'largest process, MB':<20}", *(f"{run.peak_bytes / 1e6:>10.0f}" for run in runs), sep="")
    for key in (key for key in SCORES if key in scores[0]):
        print(f"{key:<20}", *(f"{side.get(key, 0):>10g}" for side in scores), sep="")
    print(f"{runs[0].seconds / runs[1].seconds:.2f}x as fast; {stored / max(silhouettes, 1):.0f} bytes a silhouette")
    if arguments.device == "cuda" and "segmenting with CUDA" not in runs[0].output:
        print("NOT A FAIR RATIO: the yardstick segmented on the CPU. Install onnxruntime-gpu.")


if __name__ == "__main__":
    main()
