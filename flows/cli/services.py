"""Commands about shared services: doctor, move, worker."""

import os

import click

from .terminal import command, terminal


@command
@click.option("--send-test-alert", is_flag=True, help="Also post to the webhook.")
def doctor(send_test_alert: bool) -> int:
    """Check each connection, and say what to fix."""
    project = terminal.open_project()
    from ...infra.progress import aligned
    from ..operations.doctor import examine

    findings = examine(project, send_test_alert)
    passed = all(finding.passed for finding in findings)
    table = [["ok" if finding.passed else "FAILED", finding.check, finding.message] for finding in findings]
    terminal.result("\n".join(aligned(table)), {"passed": passed, "checks": findings})
    return 0 if passed else 1


@command
def move() -> None:
    """Copy the embedded registry and bundles to the shared services."""
    project = terminal.open_project()
    from ..operations.moving import move_up

    copied = move_up(project)
    text = f"Copied {copied['bundles']:,} bundles and {copied['rows']:,} registry rows. .adloom still has its own."
    terminal.result(text, copied)


@command
def worker() -> None:
    """Run scheduled runs here, for an `adloom up --no-worker` elsewhere."""
    from ...infra.registry import Registry
    from ...infra.workspace import Workspace
    from ..engines.prefect_processes import quiet_prefect, worker_command

    if not os.environ.get("PREFECT_API_URL"):
        raise click.UsageError("Set PREFECT_API_URL to the Prefect server that `adloom up` uses.")
    arguments = worker_command(Registry(Workspace.locate(terminal.project_path)).identity)
    arguments += ["--with-healthcheck"] * ("PREFECT_WORKER_WEBSERVER_HOST" in os.environ)  # by default it binds all
    quiet_prefect()
    os.execv(arguments[0], arguments)
