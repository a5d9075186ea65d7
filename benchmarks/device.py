"""Check and time building and training on whatever device is found, in under ten minutes.

    python benchmarks/device.py [--material DIR]

The check builds one video with the torch runtime on that device, and compares it with the OpenVINO one on the CPU.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from gaitlu.pipeline.config import BuildSettings
from gaitlu.pipeline.models.bundle import Models, prepare_models
from gaitlu.pipeline.process import Walk, process_span
from gaitlu.pipeline.video.spans import Span

HERE = Path(__file__).resolve().parent
MIN_AGREEMENT = 0.93


def longest_walk(material: Path, runtime: str, device: str) -> tuple[dict[float, np.ndarray], bool]:
    """Its silhouettes by time, and whether NVDEC was asked for."""
    settings = BuildSettings()
    models = Models(prepare_models(settings, material / "models", runtime), device, threads=2)
    walks: list[Walk] = []
    process_span(material / "footage/davis-lucia/video.mp4", Span(), models, settings, walks.append)
    if not walks:
        sys.exit(f"The {runtime} runtime found nobody.")
    walk = max(walks, key=lambda walk: len(walk.times_s))
    return dict(zip(walk.times_s, walk.sequence.unpack().silhouettes > 0)), models.nvdec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--material", type=Path, default=HERE.parent.parent / "shared")
    material = parser.parse_args().material
    environment = dict(os.environ)  # importing Ultralytics sets OMP_NUM_THREADS=1, which would slow the yardsticks
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (ours, nvdec), (reference, _) = longest_walk(material, "cuda", device), longest_walk(material, "cpu", "cpu")
    agreement = np.mean(
        [(ours[t] & mask).sum() / (ours[t] | mask).sum() if t in ours else 0 for t, mask in reference.items()]
    )
    print(f"torch on {device} (NVDEC: {nvdec}) against OpenVINO: silhouette IoU {agreement:.3f}\n", flush=True)
    commands = [[HERE / "build_speed.py", "--material", material], [HERE / "train.py"]]
    failed = [
        subprocess.run([sys.executable, *command, "--device", device], env=environment).returncode
        for command in commands
    ]
    sys.exit(int(any(failed) or agreement < MIN_AGREEMENT))


if __name__ == "__main__":
    main()
