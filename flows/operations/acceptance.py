"""`adloom accept`: records that a change in the data is intended."""

from ...features.validation.checks import Check
from ...features.validation.drift import waive
from ...infra.errors import UsageError
from ...infra.registry import Registry, transitions
from ..project.settings import Project


def accept_run(project: Project, run_id: int, reason: str, once: bool) -> tuple[str, list[str]]:
    """Gives the run's model, and the checks that its next run will not apply."""
    registry = Registry(project.workspace)
    run = registry.run(run_id)
    failed = [Check(**check) for stored in run.checks or () if not (check := dict(stored)).pop("passed")]
    if run.outcome != "refused":
        raise UsageError(f"Run {run_id} was not refused, so there is nothing to accept.")
    if not failed or not all(check.subject for check in failed):
        raise UsageError(
            f"Run {run_id} was refused for more than drift. Mend the data or the project file: {run.reasons[0]}"
        )
    waive(registry, failed, once)
    transitions.record_acceptance(registry, run.model, f"Run {run_id}{', once' * once}: {reason}")
    return run.model, list(dict.fromkeys(" of ".join(filter(None, (check.check, check.column))) for check in failed))
