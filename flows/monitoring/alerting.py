"""Opens and closes alerts, and sends them to the webhook."""

from contextlib import suppress

from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Registry, RunReport
from ...infra.registry.alerts import close_alerts, deliver_alerts, raise_alert
from ...infra.registry.records import Alert
from ...infra.webhook import post_alert
from ..project.settings import Project

BAD_OUTCOMES = ("refused", "rejected", "inconclusive", "rolled_back", "failed")


def announce_run(project: Project, registry: Registry, report: RunReport) -> None:
    """Raise an alert if a run has ended badly, and close that of the run before it.

    A run that ends just as the one before it sends nothing new.
    """
    with suppress(Unreachable):
        close_alerts(registry, report.model, [outcome for outcome in BAD_OUTCOMES if outcome != report.outcome])
    if report.outcome in BAD_OUTCOMES:
        message = report.reasons[0] if report.reasons else ""
        if report.version:
            message = f"Version {report.version}: {message}"
        announce(project, registry, subject=report.model, kind=report.outcome, message=message)


def announce(project: Project, registry: Registry | None, subject: str, kind: str, message: str) -> None:
    """Raise an alert and send it at once. A service that does not answer causes no error here.

    Without a registry to keep it in, the alert goes straight to the webhook.
    """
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
    """Post the alerts that wait in the registry to the webhook, if there is one."""
    url = project.workspace.webhook_url
    if not url:
        return

    def send(alert: Alert) -> None:
        post_alert(url, project.settings.name, alert.subject, alert.kind, alert.message)

    deliver_alerts(registry, send)


def keep_alert(registry: Registry, subject: str, kind: str, message: str | None) -> None:
    """Keep an alert open for as long as there is a message. It is sent once, even if the message changes."""
    if message is None:
        close_alerts(registry, subject, [kind])
    elif raise_alert(registry, subject, kind, message, lasting=True):
        progress.say(f"{subject}: {message}", "yellow")
