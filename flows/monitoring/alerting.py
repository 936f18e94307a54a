"""Which outcomes and ages raise an alert, and sending alerts to the webhook."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Registry, RunReport
from ...infra.registry.alerts import close_alerts, deliver_alerts, raise_alert
from ...infra.webhook import post_alert
from ..project.settings import Project

BAD_OUTCOMES = ("refused", "rejected", "inconclusive", "rolled_back", "failed")
STALE_AFTER_RUNS = 3  # in a row that shipped nothing
LEAST_MAX_AGE = timedelta(days=7)


def announce_run(project: Project, registry: Registry, report: RunReport) -> None:
    """Only a model's last run has an open alert, and one that ends as the run before it sends nothing new."""
    with suppress(Unreachable):
        close_alerts(registry, report.model, [outcome for outcome in BAD_OUTCOMES if outcome != report.outcome])
    if report.outcome in BAD_OUTCOMES:
        version = f"Version {report.version}: " * bool(report.version)
        announce(project, registry, report.model, report.outcome, version + "".join(report.reasons[:1]))


def announce(project: Project, registry: Registry | None, subject: str, kind: str, message: str) -> None:
    """Never raises. Without a registry to keep it in, the alert goes straight to the webhook."""
    try:
        if registry:
            raise_alert(registry, subject, kind, message)
    except Unreachable:
        registry = None
    try:
        if registry:
            send_alerts(project, registry)
        elif url := project.workspace.webhook_url:
            post_alert(url, project.settings.name, subject, kind, message)
    except Unreachable as error:
        progress.say(str(error), "yellow")


def send_alerts(project: Project, registry: Registry) -> None:
    if url := project.workspace.webhook_url:
        deliver_alerts(registry, lambda a: post_alert(url, project.settings.name, a.subject, a.kind, a.message))


def keep_alert(registry: Registry, subject: str, kind: str, message: str | None) -> None:
    """Open while there is a message, and sent once."""
    if message is None:
        close_alerts(registry, subject, [kind])
    elif raise_alert(registry, subject, kind, message, lasting=True):
        progress.say(f"{subject}: {message}", "yellow")


def staleness(project: Project, registry: Registry, model: str) -> str | None:
    """Age counts too, because runs on a feed that has stopped all end as "unchanged"."""
    settings, champion, now = project.settings.models[model], registry.champion(model), datetime.now(UTC)
    if (fruitless := registry.runs_without_promotion(model)) >= STALE_AFTER_RUNS:
        return f"The last {fruitless} runs shipped nothing."
    limit = settings.monitor.max_age or (settings.schedule and max(LEAST_MAX_AGE, 3 * settings.schedule.longest_gap()))
    if champion and limit and (age := now - champion.created_at) > limit:
        return f"Version {champion.number}, the champion, was trained {age / timedelta(days=1):.1f} days ago."
    return None
