"""Score builds of the labelled footage, and of altered copies of it, against its ground truth.

    python benchmarks/quality.py original mirrored shifted re-encoded [--set segment.model=sam2.1-tiny]

`altered` is all three changes at once. A rule that only suits the footage as it was given fails on a copy.
Prints a line of JSON for each.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np


class Copy(NamedTuple):
    mirrored: bool
    skipped_frames: int
    crf: int  # 12 is all but lossless


COPIES = {
    "original": None,
    "mirrored": Copy(True, 0, 12),
    "shifted": Copy(False, 2, 12),
    "re-encoded": Copy(False, 0, 26),
    "altered": Copy(True, 2, 26),
}


def write_copy(source: Path, target: Path, copy: Copy) -> None:
    with av.open(str(source)) as original, av.open(str(target), "w") as container:
        video = original.streams.video[0]
        options = {"crf": str(copy.crf), "preset": "ultrafast", "threads": "1"}
        stream = container.add_stream("libx264", rate=video.guessed_rate, options=options)
        stream.codec_context.width, stream.codec_context.height = video.codec_context.width, video.codec_context.height
        for number, frame in enumerate(islice(original.decode(video), copy.skipped_frames, None)):
            planar = frame.reformat(format="yuv420p")
            fresh = av.VideoFrame(frame.width, frame.height, "yuv420p")
            for before, after in zip(planar.planes, fresh.planes):
                pixels(after)[:] = pixels(before)[:, :: -1 if copy.mirrored else 1]
            fresh.pts = number
            container.mux(stream.encode(fresh))
        container.mux(stream.encode())


def pixels(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.ndarray((plane.height, plane.width), np.uint8, memoryview(plane), strides=(plane.line_size, 1))


def undo_copy(table: Path, video: Path, copy: Copy) -> None:
    """Rewrite a copy's audit files as if they came from the original, which the ground truth describes."""
    rows, silhouettes = np.loadtxt(table, delimiter=",", ndmin=2), np.load(table.with_suffix(".npz"))["silhouettes"]
    rows[:, 0] += copy.skipped_frames
    if copy.mirrored:
        with av.open(str(video)) as container:
            rows[:, 2] = container.streams.video[0].codec_context.width - rows[:, 2] - rows[:, 4]
        silhouettes = np.roll(silhouettes[..., ::-1], 1, axis=2)  # the median column is 32, which flips to 31
    np.savetxt(table, rows, "%g", ",")
    np.savez(table.with_suffix(".npz"), silhouettes=silhouettes)


def score(name: str, material: Path, folder: Path, options: list[str]) -> dict[str, float]:
    """Leaves `dataset` and `audit` in the folder."""
    copy, originals = COPIES[name], sorted((material / "footage").glob("*/video.*"))
    folder.mkdir(parents=True)
    videos = [folder / f"{video.parent.name}.mp4" if copy else video for video in originals]
    for original, video in zip(originals, videos):
        if copy:
            write_copy(original, video, copy)
    build = ["build", *videos, "--audit", "audit", "--models", material / "models", *options]
    subprocess.run([sys.executable, "-m", "gaitlu", *build], cwd=folder, check=True, stdout=sys.stderr)
    pairs = []
    for number, original in enumerate(originals, 1):
        pairs += [original.parent, folder / f"audit/{number:04}.txt"]
        if copy:
            undo_copy(pairs[-1], original, copy)
    return json.loads(subprocess.check_output([sys.executable, material / "tools/score_build.py", *pairs]))["all"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("copies", nargs="+", choices=COPIES)
    parser.add_argument("--material", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the builds")
    arguments, build_options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.copies:
            folder = (arguments.keep or Path(scratch)).resolve() / name
            scores = score(name, arguments.material.resolve(), folder, build_options)
            print(json.dumps({"copy": name} | scores), flush=True)


if __name__ == "__main__":
    main()
