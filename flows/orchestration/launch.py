"""Runs the flow from the command line, on engines that start while adloom imports."""

import os
from collections.abc import Sequence

from ...infra import progress
from ...infra.registry import RunReport
from ..engines.owner import Engines
from ..project.settings import Project


def run_flow(project: Project, name: str, engines: Engines, overrides: Sequence[str] = ()) -> RunReport:
    """Run the `retrain` flow for one model, once Prefect's server answers."""
    os.environ.update(engines.prefect_environment())  # Prefect reads it on import
    if engines.addresses.prefect_port and "Prefect" not in engines.addresses.ready:
        with progress.step("Starting Prefect and Ray"):
            from . import prefect_flows  # noqa: F401  (imported while the server starts)

            engines.wait_for("Prefect")
    from .prefect_flows import retrain

    return retrain(name, str(project.workspace.file), list(overrides))
