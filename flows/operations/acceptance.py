"""`adloom accept`: records that a change in the data is intended."""

from collections.abc import Sequence
from dataclasses import asdict

from ...features.store.view_checks import last_refusal, record_refusal
from ...features.validation.checks import Check
from ...features.validation.records import waive
from ...infra.errors import UsageError
from ...infra.registry import Registry, transitions
from ...infra.registry.run_details import CheckRecord
from ...infra.registry.view_audit import record_view_acceptance
from ...infra.settings import suggest
from ..project.settings import Project
from ..steps.materialize import served_views


def accept_run(project: Project, run_id: int, reason: str, once: bool) -> tuple[str, list[str]]:
    """Accept the data that a run refused. Give the run's model, and the checks that its next run will not apply."""
    registry = Registry(project.workspace)
    run = registry.run(run_id)
    if run.outcome != "refused":
        raise UsageError(f"Run {run_id} was not refused, so there is nothing to accept.")
    failed = [_as_check(record) for record in run.checks or () if not record.passed]
    if not failed or not all(check.subject for check in failed):  # only a check against a baseline has a subject
        raise UsageError(
            f"Run {run_id} was refused for more than drift. Mend the data or the project file: {run.reasons[0]}"
        )
    waive(registry, failed, once)
    transitions.record_acceptance(registry, run.model, _audit_entry(f"Run {run_id}", reason, once=once))
    return run.model, _names(failed)


def accept_view(project: Project, name: str, reason: str, once: bool) -> list[str]:
    """Accept the data that a view's refresh refused, under each of its definitions. Give the checks that are waived."""
    registry = Registry(project.workspace)
    views = [*project.settings.features.items(), *served_views(project, registry)]
    definitions = [view for view_name, view in views if view_name == name]
    if not definitions:
        raise UsageError(f'"{name}" is neither the number of a run nor a view. {suggest(name, dict(views))}')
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
    entry = _audit_entry(f"View {name}", reason, once=once)
    models = _models_using(project, name)
    for model in models:
        transitions.record_acceptance(registry, model, entry)
    if not models:
        record_view_acceptance(registry, name, entry)
    return _names(failed)


def _as_check(record: CheckRecord) -> Check:
    fields = asdict(record)
    del fields["passed"]
    return Check(**fields)


def _models_using(project: Project, view: str) -> list[str]:
    models = project.settings.models
    return [name for name, model in models.items() if view in model.features or view == model.label_entities]


def _audit_entry(subject: str, reason: str, *, once: bool) -> str:
    return f"{subject}, once: {reason}" if once else f"{subject}: {reason}"


def _names(checks: Sequence[Check]) -> list[str]:
    """Name each check once, such as "mean of bid"."""
    names = (f"{check.check} of {check.column}" if check.column else check.check for check in checks)
    return list(dict.fromkeys(names))
