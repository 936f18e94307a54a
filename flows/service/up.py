"""What `adloom up` keeps running, and the rollback that acts on it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...infra import progress
from ...infra.errors import AdloomError, Unreachable, UsageError
from ...infra.registry import Registry, transitions
from ..engines.addresses import any_up
from ..engines.owner import Engines, engines_up, publish
from ..monitoring.alerting import send_alerts
from ..project.settings import Project
from ..rollout.stages import await_replicas

ROLLBACK_WAIT_S = 60  # a version that is not the previous champion must load first


@contextmanager
def serving(project: Project, host: str, port: int, *, or_any_port: bool = False) -> Iterator[Engines]:
    """Start engines with current features and every champion loaded. `or_any_port` is as for `engines_up`."""
    from ...serving.access import Access, is_loopback

    Access.from_environment("", host)
    cluster = project.workspace.ray_address
    if cluster and host != "0.0.0.0" and not is_loopback(cluster.rpartition(":")[0]):
        raise UsageError("On a cluster, replicas answer from other machines. Use `adloom up --host 0.0.0.0`.")
    registry = Registry(project.workspace)
    with engines_up(project, host, port, or_any_port=or_any_port) as engines:
        os.environ.update(engines.prefect_environment())  # Prefect reads it on import
        _materialize(project)
        with progress.step("Starting Prefect and Ray Serve"):
            publish(engines, registry, host)
        for states in registry.replicas(engines.addresses.deployment)[:1]:
            for model, state in states.items():
                for number, failure in state["failures"].items():
                    progress.say(f"{model}: version {number} did not load. {failure}", "yellow")
        yield engines


def stay_up(project: Project, engines: Engines, ready: Callable[[], None], worker: bool = True) -> None:
    """Until Ctrl-C: run the schedules, watch the models, and follow edits to the project file."""
    from .watch import Watch

    assert engines.host
    watch = Watch(project, engines)
    try:
        with progress.step("Schedules"):
            watch.start(worker)
        if port := engines.addresses.prefect_port:
            progress.say(f"Prefect's UI is on http://127.0.0.1:{port}. Its password is in .adloom/up.json.")
        ready()
        while engines.host.poll() is None:  # a blocking wait would miss a signal that another thread took
            time.sleep(0.2)
        raise AdloomError(f"The engines stopped. See {engines.workspace.log_file}.")
    except KeyboardInterrupt, SystemExit:
        pass
    finally:
        watch.stop()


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

    addresses = any_up(project.workspace, registry)
    if addresses and not await_replicas(registry, addresses.deployment, model, serves, ROLLBACK_WAIT_S):
        raise AdloomError(f"Version {number} is the champion, but not every replica serves it yet.")
    with suppress(Unreachable):  # it waits in the registry
        send_alerts(project, registry)
    return number
