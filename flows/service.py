"""What `adloom up` keeps running, and the rollback that acts on it."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..infra import story
from ..infra.errors import AdloomError
from ..infra.registry import Registry, transitions
from .engines.owner import Engines, engines_up, publish, running_addresses
from .project import Project
from .rollout.stages import await_replicas

ROLLBACK_WAIT_S = 60  # a version that is not the previous champion must load first


@contextmanager
def serving(project: Project, host: str, port: int) -> Iterator[Engines]:
    """Engines with current features and every champion loaded."""
    with engines_up(project.workspace, host, port, project.settings.serving.replicas) as engines:
        if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            story.say(f"Anyone who can reach {host}:{port} can score, and look up features.", "yellow")
        from .steps.materialize import materialize

        materialize(project, needed={})
        with story.step("Starting Prefect and Ray Serve"):
            publish(engines)
        for states in Registry(project.workspace).replicas(engines.addresses.deployment)[:1]:
            for model, state in states.items():
                for number, failure in state["failures"].items():
                    story.say(f"{model}: version {number} did not load. {failure}", "yellow")
        yield engines


def stay_up(engines: Engines) -> None:
    """Until Ctrl-C."""
    assert engines.host
    with suppress(KeyboardInterrupt):
        engines.host.wait()
        raise AdloomError(f"The engines stopped. See {engines.workspace.log_file}.")


def roll_back(project: Project, model: str, to: int | None, reason: str) -> int:
    """Gives the champion, once every replica serves it."""
    registry = Registry(project.workspace)
    number = transitions.roll_back(registry, model, to, reason)
    if to:  # only the previous champion's views are kept fresh
        from .steps.materialize import materialize

        materialize(project, needed={})

    def serves(state: dict) -> bool:
        if failure := state["failures"].get(str(number)):
            raise AdloomError(f"Version {number} did not load, so version {state['champion']} still serves. {failure}")
        return state["champion"] == number

    addresses = running_addresses(project.workspace)
    if addresses and not await_replicas(registry, addresses.deployment, model, serves, ROLLBACK_WAIT_S):
        raise AdloomError(f"Version {number} is the champion, but not every replica serves it yet.")
    return number
