"""Threads inside a span. Results keep their order, so the number of threads changes nothing but the time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Like `pool.map`, but takes only `ahead` items more than it has given back."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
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
