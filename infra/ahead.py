"""Overlaps making items with using them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

MOST_THREADS = 8  # each holds a block in memory
Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """A thread makes the next item while this one is in use. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def thread_map(function: Callable[[Any], Item], blocks: Iterable[Any]) -> Iterator[Item]:
    """`map`, on a few blocks at once, for a function that releases the GIL."""
    with ThreadPoolExecutor(threads := min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        pending = deque[Future[Item]]()
        for block in blocks:
            pending.append(pool.submit(function, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
