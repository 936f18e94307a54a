"""`adloom rollback`: goes back to an earlier champion, and waits until it serves."""

from contextlib import suppress

from ...infra.errors import AdloomError, Unreachable
from ...infra.registry import Registry, transitions
from ...infra.registry.replica_state import ReplicaState
from ..engines.addresses import any_up
from ..monitoring.alerting import send_alerts
from ..project.settings import Project
from ..rollout.replicas import await_replicas

ROLLBACK_WAIT_S = 60  # a version that is not the previous champion must load first


def roll_back(project: Project, model: str, to: int | None, reason: str) -> int:
    """Go back to version `to`, or else to the previous champion. Return its number once every replica serves it."""
    registry = Registry(project.workspace)
    number = transitions.roll_back(registry, model, to=to, reason=reason)
    if to:
        # Only the previous champion's views are kept fresh. A rollback to that one must not wait for this import.
        from ..steps.materialize import materialize

        materialize(project, needed={})

    def serves_it(state: ReplicaState) -> bool:
        if failure := state.failures.get(number):
            raise AdloomError(f"Version {number} did not load, so version {state.champion} still serves. {failure}")
        return state.champion == number

    addresses = any_up(project.workspace, registry)
    if addresses and not await_replicas(registry, addresses.deployment, model, serves_it, seconds=ROLLBACK_WAIT_S):
        raise AdloomError(f"Version {number} is the champion, but not every replica serves it yet.")
    with suppress(Unreachable):  # the alert waits in the registry
        send_alerts(project, registry)
    return number
