"""Politeness: how many requests one host gets at a time."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gaitlu.sources.source import Source
from gaitlu.sources.transfer import FetchSettings


class HostLimit:
    """Counts the fetches under way for each host. The downloader asks it before it starts one."""

    def __init__(self, settings: FetchSettings) -> None:
        self._per_host = settings.per_host
        self._active: Counter[str | None] = Counter()
        self._changed = threading.Condition()

    def try_acquire(self, source: Source) -> bool:
        host = source.host
        with self._changed:
            if host is not None and self._active[host] >= self._per_host:
                return False
            self._active[host] += 1
            return True

    def release(self, source: Source) -> None:
        with self._changed:
            self._active[source.host] -= 1
            self._changed.notify_all()

    @contextmanager
    def slot(self, source: Source) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self.try_acquire(source))
        try:
            yield
        finally:
            self.release(source)
