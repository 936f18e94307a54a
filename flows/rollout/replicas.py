"""Waits for the serving replicas to follow a change in the registry."""

import time
from collections.abc import Callable

from ...infra.registry import Registry
from ...infra.registry.replica_state import ReplicaState

POLL_S = 0.05


def await_replicas(
    registry: Registry,
    deployment: str,
    model: str,
    holds: Callable[[ReplicaState], bool],
    seconds: float,
    meanwhile: Callable[[], object] = lambda: None,
) -> bool:
    """Wait until a condition holds of what every replica reports about a model. Return False if time runs out.

    `meanwhile` is called before each look, and may raise to end the wait.
    """
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        meanwhile()
        states = [models.get(model) for models in registry.replicas(deployment)]
        if states and all(state and holds(state) for state in states):
            return True
        time.sleep(POLL_S)
    return False
