"""What `adloom up` keeps running, and the rollback that acts on it."""

import ipaddress
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...infra import story
from ...infra.errors import AdloomError
from ...infra.registry import Registry, transitions
from ..engines.owner import Engines, engines_up, publish, running_addresses
from ..project.file import load_project
from ..project.settings import Project
from ..rollout.stages import await_replicas
from ..scheduler import Scheduler

TICK_S = 1
ROLLBACK_WAIT_S = 60  # a version that is not the previous champion must load first


@contextmanager
def serving(project: Project, host: str, port: int) -> Iterator[Engines]:
    """Engines with current features and every champion loaded."""
    with engines_up(project.workspace, host, port, project.settings.serving.replicas) as engines:
        if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            story.say(f"Anyone who can reach {host}:{port} can score, and look up features.", "yellow")
        _materialize(project)
        with story.step("Starting Prefect and Ray Serve"):
            publish(engines)
        for states in Registry(project.workspace).replicas(engines.addresses.deployment)[:1]:
            for model, state in states.items():
                for number, failure in state["failures"].items():
                    story.say(f"{model}: version {number} did not load. {failure}", "yellow")
        yield engines


def stay_up(project: Project, engines: Engines) -> None:
    """Until Ctrl-C: follow edits to the project file, refresh the views, and start scheduled runs."""
    assert engines.host
    scheduler, file = Scheduler(project), project.workspace.file
    text, refreshed = file.read_bytes(), time.time()
    try:
        while engines.host.poll() is None:
            time.sleep(TICK_S)
            try:
                if text != (text := file.read_bytes()):
                    project = load_project(file)
                # Aggregates change at each multiple of their `refresh`, so that is when views are materialized.
                periods = [view.period_us / 1e6 for view in project.settings.features.values() if view.source]
                if any(time.time() // period > refreshed // period for period in periods):
                    refreshed = time.time()
                    _materialize(project)
                scheduler.tick(project)
            except Exception as error:  # none of this may stop the endpoints
                story.say(f"{error}\nServing goes on, with the earlier settings and features.", "yellow")
        raise AdloomError(f"The engines stopped. See {engines.workspace.log_file}.")
    except (KeyboardInterrupt, SystemExit):
        pass
    finally:
        scheduler.stop()


def _materialize(project: Project) -> None:
    from ..steps.materialize import materialize  # a rollback to the previous champion must not wait for this import

    materialize(project, needed={})


def roll_back(project: Project, model: str, to: int | None, reason: str) -> int:
    """Gives the champion, once every replica serves it."""
    registry = Registry(project.workspace)
    number = transitions.roll_back(registry, model, to, reason)
    if to:  # only the previous champion's views are kept fresh
        _materialize(project)

    def serves(state: dict) -> bool:
        if failure := state["failures"].get(str(number)):
            raise AdloomError(f"Version {number} did not load, so version {state['champion']} still serves. {failure}")
        return state["champion"] == number

    addresses = running_addresses(project.workspace)
    if addresses and not await_replicas(registry, addresses.deployment, model, serves, ROLLBACK_WAIT_S):
        raise AdloomError(f"Version {number} is the champion, but not every replica serves it yet.")
    return number
