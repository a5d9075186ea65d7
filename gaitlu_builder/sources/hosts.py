"""Respecting a host's limits: how many requests it gets at once and in an hour, and none after it has said no."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gaitlu.pipeline.errors import VideoError
from gaitlu.sources.source import YOUTUBE, Source
from gaitlu.sources.transfer import ByteCounter, FetchSettings, TransientError, pause_s

YOUTUBE_PER_HOUR = 250  # it allows about 300
_POLL_S = 0.05

Result = TypeVar("Result")


def interval_s(host: str | None, settings: FetchSettings) -> float:
    """The least time between the starts of two fetches from a host."""
    per_hour = settings.per_hour or (YOUTUBE_PER_HOUR if host == YOUTUBE else None)
    return 3600 / per_hour if host and per_hour else 0.0


class HostLimit:
    """One serves a whole run, from any thread. A host of None is a disk or object storage, which has no limit."""

    def __init__(self, settings: FetchSettings) -> None:
        self._settings = settings
        self._active: Counter[str | None] = Counter()
        self._next_turn: dict[str | None, float] = {}  # by the pace
        self._quiet_until: dict[str | None, float] = {}  # by Retry-After
        self._refusals: dict[str | None, str] = {}
        self._lock = threading.RLock()

    def try_acquire(self, source: Source) -> bool:
        """Whether a fetch may start now. One from a host that has refused always may, since it fails unsent."""
        host = source.host
        with self._lock:
            is_free = host is None or host in self._refusals
            if not is_free and (self._active[host] >= self._settings.per_host or not self._take_turn(host)):
                return False
            self._active[host] += 1
            return True

    def release(self, source: Source) -> None:
        with self._lock:
            self._active[source.host] -= 1

    @contextmanager
    def slot(self, source: Source, tick: ByteCounter = lambda _: None) -> Iterator[None]:
        _wait_until(lambda: self.try_acquire(source), tick)
        try:
            yield
        finally:
            self.release(source)

    def request(self, host: str | None, attempt: Callable[[], Result], tick: ByteCounter = lambda _: None) -> Result:
        """Call `attempt`, and again after transient faults. `tick(0)` is called while waiting, and may raise."""
        settings, tries, resume_at = self._settings, 0, 0.0

        def may_ask() -> bool:
            if host in self._refusals:
                raise VideoError(f"not requested, since {host} has refused ({self._refusals[host]}); run again later")
            is_due = time.monotonic() >= max(resume_at, self._quiet_until.get(host, 0))
            return is_due and (tries == 0 or self._take_turn(host))  # `try_acquire` took the first try's turn

        while True:
            _wait_until(may_ask, tick)
            tries += 1
            try:
                return attempt()
            except TransientError as error:
                too_long = (error.retry_after_s or 0) > settings.max_wait_s
                if host and (too_long or (error.is_refusal and tries >= settings.attempts)):
                    self._refusals[host] = str(error)
                if too_long:
                    raise VideoError(f"{error}; run again later") from None
                if host and error.retry_after_s is not None:
                    self._quiet_until[host] = time.monotonic() + error.retry_after_s
                if tries >= settings.attempts:
                    raise VideoError(f"{error} ({tries} attempts)" if tries > 1 else str(error)) from None
                resume_at = time.monotonic() + pause_s(tries - 1, settings)
                if host and error.is_refusal:  # the pause is for every download from this host
                    self._quiet_until[host] = max(resume_at, self._quiet_until.get(host, 0))

    def _take_turn(self, host: str | None) -> bool:
        with self._lock:
            now = time.monotonic()
            if now < max(self._next_turn.get(host, 0), self._quiet_until.get(host, 0)):
                return False
            self._next_turn[host] = now + interval_s(host, self._settings)
            return True


def _wait_until(condition: Callable[[], bool], tick: ByteCounter) -> None:
    while not condition():
        tick(0)
        time.sleep(_POLL_S)
