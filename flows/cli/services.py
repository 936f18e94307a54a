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

    diagnoses = examine(project, send_test_alert)
    passed = all(diagnosis.passed for diagnosis in diagnoses)
    table = [["ok" if each.passed else "FAILED", each.check, each.message] for each in diagnoses]
    terminal.result("\n".join(aligned(table)), {"passed": passed, "checks": diagnoses})
    return 0 if passed else 1


@command
def move() -> None:
    """Copy the embedded registry and bundles to the shared services."""
    project = terminal.open_project()
    from ..operations.moving import move_up

    copied = move_up(project)
    text = f"Copied {copied.bundles:,} bundles and {copied.rows:,} registry rows. .adloom still has its own."
    terminal.result(text, copied)


@command
def worker() -> None:
    """Run scheduled runs here, for an `adloom up --no-worker` elsewhere."""
    from ...infra.registry import Registry
    from ...infra.workspace import Workspace
    from ..engines.prefect_processes import quiet_prefect, worker_command

    if not os.environ.get("PREFECT_API_URL"):
        raise click.UsageError("Set PREFECT_API_URL to the Prefect server that `adloom up` uses.")
    registry = Registry(Workspace.locate(terminal.project_path))
    arguments = worker_command(pool=registry.identity)
    if "PREFECT_WORKER_WEBSERVER_HOST" in os.environ:  # without it, the health check would listen on every interface
        arguments.append("--with-healthcheck")
    quiet_prefect()
    os.execv(arguments[0], arguments)
