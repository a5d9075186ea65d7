"""Probing videos in other processes, so that a file which crashes FFmpeg cannot take the driver along."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2

from gaitlu.pipeline.errors import VideoError
from gaitlu.pipeline.hardware import usable_cores
from gaitlu.pipeline.video.decode import VideoInfo, probe
from gaitlu.pipeline.video.settings import VideoSettings

COMMAND = [sys.executable, "-P", "-m", "gaitlu.pipeline.video.prober"]
PROBE_TIMEOUT_S = 3600.0  # a probe reads the whole file, which may be on a slow disk
_MAX_PROCESSES = 8


class Prober:
    """Any thread may call it. Processes start as they are needed, and again after a crash."""

    def __init__(self, settings: VideoSettings, timeout_s: float = PROBE_TIMEOUT_S) -> None:
        self._settings = settings
        self._timeout_s = timeout_s
        self._turns = threading.Semaphore(min(_MAX_PROCESSES, max(1, usable_cores() // 2)))
        self._idle: list[subprocess.Popen[bytes]] = []
        self._busy: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def __call__(self, path: Path, look: Callable[[Path, VideoSettings], VideoInfo] = probe) -> VideoInfo:
        with self._turns:
            process = self._take()
            assert process.stdin and process.stdout
            watchdog = threading.Timer(self._timeout_s, process.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                pickle.dump((look, path, self._settings), process.stdin)
                process.stdin.flush()
                answer: VideoInfo | str = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                _end(process)
                answer = f"opening it crashed the decoder, or took over {self._timeout_s:g} s"
            finally:
                watchdog.cancel()
                self._give_back(process)
        if isinstance(answer, str):
            raise VideoError(answer)
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._busy:
                process.kill()  # frees the thread that waits for its answer
            while self._idle:
                _end(self._idle.pop())

    def _take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise VideoError("stopped")
            # In its own session, a process does not get the terminal's Ctrl-C. It ends when its input does.
            pipe = subprocess.PIPE
            process = (
                self._idle.pop()
                if self._idle
                else subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, start_new_session=True)
            )
            self._busy.add(process)
            return process

    def _give_back(self, process: subprocess.Popen[bytes]) -> None:
        with self._lock:
            self._busy.remove(process)
            if self._closed or process.poll() is not None:
                _end(process)
            else:
                self._idle.append(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _serve() -> None:
    cv2.setNumThreads(0)  # the workers need the cores
    with suppress(EOFError, BrokenPipeError):
        while True:
            look, path, settings = pickle.load(sys.stdin.buffer)
            try:
                answer: VideoInfo | str = look(path, settings)
            except VideoError as error:
                answer = str(error)
            except Exception as error:  # PyAV has many ways to fail on a malformed file
                answer = f"it cannot be read: {type(error).__name__}: {error}"
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
