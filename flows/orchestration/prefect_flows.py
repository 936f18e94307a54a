"""The Prefect flow."""

import os

from ..engines.owner import QUIET_PREFECT, engines_for

os.environ.update({name: value for name, value in QUIET_PREFECT.items() if name not in os.environ})  # read on import

from collections.abc import Sequence
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from ...infra.errors import UsageError
from ...infra.registry import RunReport
from ..pipelines import retrain_and_ship
from ..project.file import load_project
from ..steps.run import conduct


@flow(name="retrain", flow_run_name="{name}", persist_result=False)
def retrain(name: str | None = None, project: str = ".", overrides: Sequence[str] = ()) -> RunReport:
    """Retrain one model, and ship it if it passes the gate. `overrides` are as for `--set`.

    A verdict or refused data is the report's outcome. A fault is raised.
    """
    loaded = load_project(project, name, overrides)
    names = loaded.model_names(name)
    if len(names) != 1:
        raise UsageError(f"Name the model to retrain, one of: {', '.join(names)}.")
    with engines_for(loaded.workspace, replicas=loaded.settings.serving.replicas) as engines:
        return conduct(loaded, names[0], lambda run: retrain_and_ship(run, engines, _as_task))


def _as_task(function: Any) -> Any:
    # Prefect's cache keys do not see a file change, and the registry already keeps what matters.
    return task(function, name=function.__name__.replace("_", " "), cache_policy=NO_CACHE, persist_result=False)
