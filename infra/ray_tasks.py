"""`map`, spread over a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from .errors import Unreachable
from .threads import lagging

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
IN_FLIGHT = 16  # blocks


def ray_map(connect: Callable[[], None], function: Callable[[Any], Any], blocks: Iterable[Any]) -> Iterator[Any]:
    """In order. A single block is not worth the trip. Ray repeats the task of a node that is lost."""
    blocks = iter(blocks)
    if len(first := list(islice(blocks, 2))) < 2:
        yield from map(function, first)
        return
    connect()
    import ray
    from ray.exceptions import RayError, RayTaskError

    # Reserving nothing, a task never waits behind replicas or training.
    task = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_apply)
    shared = ray.put(function)
    try:
        yield from map(ray.get, lagging((task.remote(shared, block) for block in chain(first, blocks)), IN_FLIGHT))
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise Unreachable(f"The Ray cluster lost a task: {str(error).splitlines()[0]}") from error


def _apply(function: Callable[[Any], Any], block: Any) -> Any:
    return function(block)
