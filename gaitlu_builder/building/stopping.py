"""Ctrl-C and SIGTERM, held back until the build is between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from gaitlu.pipeline.errors import GaitluError


class Stopped(GaitluError):
    def __init__(self) -> None:
        super().__init__("Stopped. What was finished is saved, and the same command goes on from there.")


class StopRequest:
    def __init__(self) -> None:
        self._made = False
        self._held_back = False

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Within this, the first signal only takes effect at `check`."""
        self._held_back = True
        try:
            yield
        finally:
            self._held_back = False

    def check(self) -> None:
        if self._made:
            raise Stopped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        repeated, self._made = self._made, True
        if repeated or not self._held_back:
            raise KeyboardInterrupt  # unlike an Exception, no library swallows it


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield request
    except KeyboardInterrupt:
        raise Stopped from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
