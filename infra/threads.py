"""Overlaps making items with using them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MOST_THREADS = 8  # each holds a block in memory


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Give the items, with a thread making the next while this one is in use. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def thread_map[Item](function: Callable[[Any], Item], blocks: Iterable[Any]) -> Iterator[Item]:
    """Do what `map` does, on a few blocks at once. The function must release the GIL to gain from it."""
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started = (pool.submit(function, block) for block in blocks)
        for future in lagging(started, threads):
            yield future.result()


def lagging[Item](started: Iterable[Item], lag: int) -> Iterator[Item]:
    """Give each piece of work in order, once `lag` more have been started after it."""
    pending = deque[Item]()
    for work in started:
        pending.append(work)
        if len(pending) > lag:
            yield pending.popleft()
    while pending:  # so that each is freed once it has been used
        yield pending.popleft()
