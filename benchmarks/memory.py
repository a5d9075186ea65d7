"""The peak memory of a build's worker on a video, and on the same video ten times over.

python benchmarks/memory.py VIDEO [--models DIR]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av
from build_speed import timed


def repeat(source: Path, target: Path, times: int) -> None:
    with av.open(str(target), "w") as output:
        for turn in range(times):
            with av.open(str(source)) as container:
                stream = container.streams.video[0]
                copy = output.streams.video[0] if turn else output.add_stream_from_template(stream)
                for packet in container.demux(stream):
                    if packet.dts is not None:
                        packet.pts += turn * stream.duration
                        packet.dts += turn * stream.duration
                        packet.stream = copy
                        output.mux(packet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--models")
    arguments = parser.parse_args()
    environment = {"GAITLU_MODELS": arguments.models} if arguments.models else {}
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            video = Path(folder, f"{times}.mp4")
            repeat(arguments.video, video, times)
            run = timed(
                [sys.executable, "-P", "-m", "gaitlu", "build", video, "-o", video.with_suffix("")], environment
            )
            print(f"{times:>2} times: {run.seconds:6.1f} s, largest process {run.peak_bytes / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
