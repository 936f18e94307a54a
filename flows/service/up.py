"""What `adloom up` keeps running: the engines, and the chores beside them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry
from ..engines.owner import Engines, engines_up, publish
from ..project.settings import Project


@contextmanager
def serving(project: Project, host: str, port: int, *, or_any_port: bool = False) -> Iterator[Engines]:
    """Start engines with current features and every champion loaded. `or_any_port` is as for `engines_up`."""
    from ...serving.access import Access, is_loopback
    from ..steps.materialize import materialize

    Access.from_environment("", host)  # raises now, and not after a long start, if the API keys are wrong
    cluster = project.workspace.ray_address
    if cluster and host != "0.0.0.0" and not is_loopback(cluster.rpartition(":")[0]):
        raise UsageError("On a cluster, replicas answer from other machines. Use `adloom up --host 0.0.0.0`.")
    registry = Registry(project.workspace)
    with engines_up(project, host, port, or_any_port=or_any_port) as engines:
        os.environ.update(engines.prefect_environment())  # Prefect reads it on import
        materialize(project, needed={})
        with progress.step("Starting Prefect and Ray Serve"):
            publish(engines, registry, host)
        _warn_of_load_failures(registry, engines.addresses.deployment)
        yield engines


def stay_up(project: Project, engines: Engines, ready: Callable[[], None], worker: bool = True) -> None:
    """Run the schedules, watch the models and follow edits to the project file, until Ctrl-C."""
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


def _warn_of_load_failures(registry: Registry, deployment: str) -> None:
    replicas = registry.replicas(deployment)
    states = replicas[0] if replicas else {}  # all load the same bundles, so one speaks for them
    for model, state in states.items():
        for number, failure in state.failures.items():
            progress.say(f"{model}: version {number} did not load. {failure}", "yellow")
