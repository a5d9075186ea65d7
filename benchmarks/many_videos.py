"""Does the driver's cost grow in proportion to the number of videos?

    python benchmarks/many_videos.py [COUNT ...]

Builds lists of tiny, labelled videos on a local Ray. One in 800 shows a walker; the rest are two blank frames, so
nearly all the time is the build's own bookkeeping. Each build is then run again, with nothing left to do.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WALKER_EVERY = 800


def write_list(folder: Path, count: int) -> None:
    import av
    import numpy as np

    from gaitlu.training.walkers import write_walkers_video

    with av.open(str(folder / "blank.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=32, height=32)
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        container.mux(stream.encode())
    write_walkers_video(folder / "walker.mp4")
    blank, walker = ((folder / name).read_bytes() for name in ("blank.mp4", "walker.mp4"))
    for number in range(count):
        # An MP4 box that players skip makes each file unique. Otherwise the build would take them for one video.
        padding = b"\0\0\0\x10free" + number.to_bytes(8)
        (folder / f"{number}.mp4").write_bytes((blank if number % WALKER_EVERY else walker) + padding)
    (folder / "list.csv").write_text("path,subject\n" + "".join(f"{n}.mp4,{n}\n" for n in range(count)))


def drive(folder: Path) -> None:
    """One build, in a process that does nothing else."""
    from gaitlu.building.build import build

    started_s = time.perf_counter()
    result = build(output=folder / "dataset", videos_list=folder / "list.csv", preset="static-camera", quiet=True)
    assert not result.failures and sum(result.funnel["videos"].values()) == result.inputs
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps([time.perf_counter() - started_s, time.process_time(), peak_mb]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", nargs="*", type=int, default=[1600, 16000])
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.drive:
        return drive(arguments.drive)
    print("videos  wall s  driver CPU s  ms a video  driver peak MB  rerun s")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            write_list(Path(folder), count)
            command = [sys.executable, __file__, "--drive", folder]
            (wall_s, cpu_s, peak_mb), (rerun_s, *_) = (json.loads(subprocess.check_output(command)) for _ in range(2))
        print(f"{count:6}  {wall_s:6.1f}  {cpu_s:12.1f}  {1000 * cpu_s / count:10.2f}  {peak_mb:14.0f}  {rerun_s:7.1f}")


if __name__ == "__main__":
    main()
