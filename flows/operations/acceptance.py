"""`adloom accept`: records that a change in the data is intended."""

from collections.abc import Sequence

from ...features.store.view_checks import last_refusal, record_refusal
from ...features.validation.checks import Check
from ...features.validation.records import waive
from ...infra.errors import UsageError
from ...infra.registry import Registry, transitions
from ...infra.registry.view_audit import record_view_acceptance
from ...infra.settings import suggest
from ..project.settings import Project
from ..steps.materialize import served_views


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
    return run.model, _names(failed)


def accept_view(project: Project, name: str, reason: str, once: bool) -> list[str]:
    """Give the checks that the view's next refresh will not apply, under each definition that was refused."""
    registry = Registry(project.workspace)
    known = [*project.settings.features.items(), *served_views(project, registry)]
    definitions = [view for own_name, view in known if own_name == name]
    if not definitions:
        raise UsageError(f'"{name}" is neither the number of a run nor a view. {suggest(name, dict(known))}')
    failed = [check for view in definitions for check in last_refusal(registry, name, view)]
    if not failed:
        raise UsageError(f'View "{name}" has no refusal to accept. `adloom materialize` checks it.')
    for check in failed:
        if not check.subject:
            raise UsageError(
                f'View "{name}" was refused for more than drift. Mend the data or the project file: {check.explanation}'
            )
    waive(registry, failed, once)
    for view in definitions:
        record_refusal(registry, name, view, [])
    entry = f"View {name}, once: {reason}" if once else f"View {name}: {reason}"
    users = [model for model, own in project.settings.models.items() if name in (*own.features, own.label_entities)]
    for model in users:
        transitions.record_acceptance(registry, model, entry)
    if not users:
        record_view_acceptance(registry, name, entry)
    return _names(failed)


def _names(checks: Sequence[Check]) -> list[str]:
    return list(dict.fromkeys(" of ".join(filter(None, (check.check, check.column))) for check in checks))
