"""Running `gaitlu build` as a process of its own, and watching what it starts."""

import os
import secrets
import subprocess
import time
from contextlib import suppress

import psutil

from support import command_line

PATIENCE_S = 600  # generous, for a loaded machine. A test that passes waits only as long as it must.


def wait_for(condition, process=None):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert process is None or process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Build:
    """Everything that it starts carries a mark, so orphans can be found too."""

    def __init__(self, folder, *arguments, env=None, prefix=()):
        self.mark, self.log = secrets.token_hex(8), folder / "build.log"
        command = [*prefix, *command_line("build", "--preset", "static-camera", "--device", "cpu", *arguments)]
        environment = os.environ | {"TEST_MARK": self.mark, "SPT_NOENV": "1"} | (env or {})
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
        if failure:
            print(self.log.read_text())

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def until(self, condition):
        return wait_for(condition, self.process)

    def finish(self):
        return self.process.wait(PATIENCE_S)


def busy_workers(processes):
    """Those that have a video open."""
    busy = []
    for process in processes:
        with suppress(psutil.Error, OSError):
            if process.cmdline()[0].startswith("ray::Worker.run") and process.status() != psutil.STATUS_STOPPED:
                busy.append(process)
    return busy
