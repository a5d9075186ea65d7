"""Reading videos' headers in a process of its own, so that a file which crashes FFmpeg cannot take the driver along."""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.video.decode import VideoInfo, VideoSettings, probe

COMMAND = [sys.executable, "-P", "-m", "gaitlu.pipeline.video.prober"]


class Prober:
    """Any thread may call it. The process starts on first use, and again after a crash."""

    def __init__(self, settings: VideoSettings, timeout_s: float) -> None:
        self._settings = settings
        self._timeout_s = timeout_s
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()
        self._closed = False

    def __call__(self, path: Path) -> VideoInfo:
        with self._turn:
            if self._closed:
                raise VideoError("stopped")
            # In its own session, it does not get the terminal's Ctrl-C. It ends when its input does.
            process = self._process = self._process or subprocess.Popen(
                COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            assert process.stdin and process.stdout
            watchdog = threading.Timer(self._timeout_s, process.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                pickle.dump((path, self._settings), process.stdin)
                process.stdin.flush()
                answer: VideoInfo | str = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._end()
                answer = f"opening it crashed the decoder, or took over {self._timeout_s:g} s"
            finally:
                watchdog.cancel()
        if isinstance(answer, str):
            raise VideoError(answer)
        return answer

    def close(self) -> None:
        self._closed = True
        if process := self._process:
            process.kill()  # frees a thread that waits for an answer
        with self._turn:
            self._end()

    def _end(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError):
        while True:
            path, settings = pickle.load(sys.stdin.buffer)
            try:
                answer: VideoInfo | str = probe(path, settings)
            except VideoError as error:
                answer = str(error)
            except Exception as error:  # PyAV has many ways to fail on a malformed file
                answer = f"it cannot be read: {type(error).__name__}: {error}"
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
