"""`map`, spread over a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from .errors import Unreachable
from .threads import lagging

# Anything that is called as `map` is.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
IN_FLIGHT = 16  # blocks


def ray_map(connect: Callable[[], None], function: Callable[[Any], Any], blocks: Iterable[Any]) -> Iterator[Any]:
    """Apply a function to each block in a Ray task, and give the results in order.

    `connect` is called only if there is work for the cluster. Ray repeats the task of a node that is lost.
    """
    blocks = iter(blocks)
    first_two = list(islice(blocks, 2))
    if len(first_two) < 2:  # a single block is not worth the trip
        yield from map(function, first_two)
        return
    connect()
    import ray
    from ray.exceptions import RayError, RayTaskError

    # Reserving nothing, a task never waits behind replicas or training.
    task = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_apply)
    stored_function = ray.put(function)  # so that it is sent to each node once
    started = (task.remote(stored_function, block) for block in chain(first_two, blocks))
    try:
        for result in lagging(started, IN_FLIGHT):
            yield ray.get(result)
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise Unreachable(f"The Ray cluster lost a task: {str(error).splitlines()[0]}") from error


def _apply(function: Callable[[Any], Any], block: Any) -> Any:
    return function(block)
