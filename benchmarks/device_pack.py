"""Pack what device.py needs on a stock PyTorch machine with no network: wheels, models, a clip and its silhouettes.

    python benchmarks/device_pack.py [--material DIR] [--python 3.12] [-o PACK]

Run it where gaitlu is installed, from the commit to be checked. DIR is the folder that build_speed.py takes. The pack
holds other people's footage and weights, so it is not for passing on.
"""

import argparse
import pickle
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import av
import numpy as np
from device_parts import SETTINGS, kept

from gaitlu.pipeline.models.bundle import Models, prepare_models

MAX_BYTES = 55_000_000
CLIP, CLIP_FRAMES = "footage/MOT16-11a/video.mp4", 90  # 1080p from a walking camera, like the paper's footage
FILES = ("models/yolov8n.pt", "models/pose_mask_lite.onnx", "tools/baseline_build.py")
# What a worker, the trainer and the yardstick import, beyond torch, torchvision, transformers, onnxruntime, OpenCV,
# the scientific stack and what those need. They are packed in the versions that are installed here.
WHEELS = (
    *("av", "lap", "platformdirs", "ultralytics", "zlib-ng"),
    *("pydantic", "pydantic-core", "annotated-types", "typing-extensions", "typing-inspection"),
)


def download_wheels(python: str, folder: Path) -> None:
    platforms = [f"--platform={name}_x86_64" for name in ("manylinux_2_28", "manylinux_2_17", "manylinux2014")]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    pins = [f"{name}=={version(name)}" for name in WHEELS]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", folder, *pins], check=True)


def write_clip(source: Path, target: Path) -> None:
    with av.open(str(source)) as footage, av.open(str(target), "w") as clip:
        original = footage.streams.video[0]
        stream = clip.add_stream("libx264", original.average_rate, {"crf": "23", "preset": "veryfast", "bf": "0"})
        stream.codec_context.width = original.codec_context.width
        stream.codec_context.height = original.codec_context.height
        for frame in islice(footage.decode(original), CLIP_FRAMES):
            frame.pict_type = av.video.frame.PictureType.NONE
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--material", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--python", default="3.12", help="the version on the GPU machine")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/device-pack.zip"))
    arguments = parser.parse_args()
    material, models_dir = arguments.material, arguments.material / "models"
    if missing := [name for name in (CLIP, *FILES) if not (material / name).is_file()]:
        parser.error(f"{material} has no {missing[0]}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "pack")
        download_wheels(arguments.python, folder / "wheels")
        (folder / "python.txt").write_text(arguments.python)
        for name in FILES:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(material / name, folder / name)
        (folder / "segmenter.pickle").write_bytes(pickle.dumps(prepare_models(SETTINGS, models_dir, "cuda").segmenter))
        write_clip(material / CLIP, folder / "clip.mp4")
        on_cpu = Models(prepare_models(SETTINGS.changed({"detect.int8": False, "segment.int8": False}), models_dir))
        np.savez(folder / "reference.npz", **kept(on_cpu, folder / "clip.mp4"))
        archive = Path(shutil.make_archive(str(folder), "zip", folder))
        if (size := archive.stat().st_size) > MAX_BYTES:
            sys.exit(f"The pack would take {size / 1e6:.1f} MB, over the limit of {MAX_BYTES / 1e6:.0f}.")
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(archive, arguments.output)
    print(f"{arguments.output}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
