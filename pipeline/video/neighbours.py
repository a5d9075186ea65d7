"""A sliding window over a stream."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


def with_neighbours(items: Iterable[Item], reach: int) -> Iterator[tuple[list[Item], Item, list[Item]]]:
    """Each item, with the `reach` before it and the `reach` after it, or as many as there are."""
    rest = iter(items)
    before: deque[Item] = deque(maxlen=reach)
    ahead = deque(islice(rest, reach))
    while ahead:
        item = ahead.popleft()
        ahead.extend(islice(rest, 1))
        yield list(before), item, list(ahead)
        before.append(item)
