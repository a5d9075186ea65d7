"""Threads inside a span. Results keep their order, so the number of threads changes nothing but the time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads(Executor):
    """A pool whose size may change in mid-work, so that the last busy worker of a machine gets all its cores."""

    def __init__(self, count: int) -> None:
        self.count = 0
        self.resize(count)

    def resize(self, count: int) -> None:
        if count != self.count:  # the old threads finish what they were given, and end
            self._pool, self.count = ThreadPoolExecutor(count, thread_name_prefix="gaitlu"), count

    def submit(self, function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Future[Result]:
        return self._pool.submit(function, *arguments, **options)

    def map_ahead(self, function: Callable[[Item], Result], items: Iterable[Item], most: int) -> Iterator[Result]:
        """An item ahead for each thread, up to `most`."""
        return map_ahead(self, function, items, lambda: max(1, min(self.count, most)))


def map_ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int | Callable[[], int]
) -> Iterator[Result]:
    """Like `pool.map`, but takes only `ahead` items more than it has given back."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        while len(pending) > (ahead() if callable(ahead) else ahead):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def batches(items: Iterable[Item], work: Callable[[Item], int], size: int, max_items: int) -> Iterator[list[Item]]:
    """Consecutive items, grouped until their work adds up to `size` or they number `max_items`."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += work(item)
        if total >= size or len(batch) >= max_items:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
