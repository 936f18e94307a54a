"""Commands about what is serving: demo, up, status, promote, approve, rollback, pause, resume."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .terminal import command, optional_model, terminal

if TYPE_CHECKING:
    from ...infra.registry import RunReport

reason_option = click.option("--reason", default="", metavar="TEXT", help="Why, for the audit trail.")


@command
@click.argument("folder", metavar="[DIR]", default="demo", type=click.Path(file_okay=False, path_type=Path))
@click.option("--exit", "stop", is_flag=True, help="Stop at the end, instead of staying up.")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 8000 if it is free.")
@click.option("--impressions", type=click.IntRange(20_000), default=100_000, show_default=True)
@click.option("--data-only", is_flag=True, help="Write the project and its data, and run nothing.")
def demo(folder: Path, stop: bool, port: int | None, impressions: int, data_only: bool) -> None:
    """Run two models through the whole loop, on simulated data."""
    from ..demo.tour import tour, write_project

    write_project(folder, impressions)
    if data_only:
        terminal.result(f"Wrote a simulated project to {folder}.", {"project": str(folder)})
        return
    terminal.project_path = str(folder)
    content = tour(terminal.open_project(), port, stay=not stop, show=terminal.result)
    if terminal.json:
        terminal.result("", content)


@command
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option("--no-worker", is_flag=True, help="Leave scheduled runs to `adloom worker`, on any machine.")
def up(host: str, port: int, no_worker: bool) -> None:
    """Serve the endpoints and the dashboard, and run the schedules, in the foreground."""
    project = terminal.open_project()
    from ..service.up import serving, stay_up

    with serving(project, host, port) as engines:
        url = engines.addresses.url

        def say_ready() -> None:
            terminal.result(f"Serving on {url}. Ctrl-C stops.", {"url": url})

        stay_up(project, engines, say_ready, worker=not no_worker)


@command
@optional_model
def status(model: str | None) -> None:
    """Show each model's champion, rollout and recent runs."""
    project = terminal.open_project(model)
    from ...infra.registry import Registry
    from ...infra.registry.alerts import open_alerts
    from ..engines.addresses import any_up
    from ..operations.jobs import held_jobs
    from ..operations.status import describe_status, model_status

    registry = Registry(project.workspace)
    addresses = any_up(project.workspace, registry)
    models = {name: model_status(project, registry, name) for name in project.model_names(model)}
    lines = [describe_status(name, state) for name, state in models.items()]
    # A model's own alerts and pause are in its lines already.
    for alert in open_alerts(registry):
        if alert.subject not in project.settings.models:
            lines.append(f"{alert.subject}: {alert.message}")
    held = sorted(key.replace("/", " of ") for key in held_jobs(registry) if not key.startswith("retrain/"))
    if held:
        lines.append(f"Paused until `adloom resume`: {', '.join(held)}.")
    lines.append(f"Serving on {addresses.url}." if addresses else "Not serving. Start with `adloom up`.")
    terminal.result("\n".join(lines), {"models": models, "url": addresses.url if addresses else None})


@command
@click.argument("model")
@click.argument("version")
@click.option("--force", is_flag=True, help="Whatever the gate says. Needs --reason.")
@reason_option
def promote(model: str, version: str, force: bool, reason: str) -> int:
    """Gate a stored version, and roll it out."""
    if force and not reason.strip():
        raise click.UsageError("--force needs a --reason, for the audit trail.")
    project = terminal.open_project(model)
    from ..engines.owner import engines_for
    from .runs import for_each_model

    with engines_for(project) as engines:

        def ship(name: str) -> RunReport:
            from ..pipelines import promote_stored  # slow, and a rollback in the meantime must count
            from ..steps.run import execute_run

            pipeline = partial(promote_stored, engines=engines, which=version, force=force, reason=reason)
            return execute_run(project, name, pipeline, ships=True)

        return for_each_model(project, model, ship)


@command
@click.argument("model")
@reason_option
def approve(model: str, reason: str) -> None:
    """Let a rollout that waits for approval finish."""
    project = terminal.open_project(model)
    from ...infra.registry import Registry, transitions

    number = transitions.approve(Registry(project.workspace), model, reason)
    terminal.result(f"{model}: version {number} is approved.", {"model": model, "version": number})


@command
@click.argument("model")
@click.option("--to", type=click.IntRange(1), metavar="N", help="Any earlier champion. Default: the previous one.")
@reason_option
def rollback(model: str, to: int | None, reason: str) -> None:
    """Go back to the previous champion, and pause scheduled runs."""
    project = terminal.open_project(model)
    from ..operations.rollback import roll_back

    number = roll_back(project, model, to, reason)
    text = f"{model}: version {number} is the champion. Scheduled runs are paused until `adloom resume {model}`."
    terminal.result(text, {"model": model, "champion": number, "paused": True})


@command
@click.argument("name", metavar="[MODEL|VIEW]", required=False)
def pause(name: str | None) -> None:
    """Stop scheduled runs: of one model or view, or all."""
    _set_paused(name, paused=True)


@command
@click.argument("name", metavar="[MODEL|VIEW]", required=False)
def resume(name: str | None) -> None:
    """Restart scheduled runs."""
    _set_paused(name, paused=False)


def _set_paused(name: str | None, *, paused: bool) -> None:
    project = terminal.open_project()
    from ..operations.jobs import set_paused

    jobs = set_paused(project, name, paused)
    verb = "Paused" if paused else "Resumed"
    listed = ", ".join(f"{job.kind} of {job.name}" for job in jobs) or "nothing"
    models = [job.name for job in jobs if job.kind == "retrain"]
    views = [job.name for job in jobs if job.kind == "refresh"]
    terminal.result(f"{verb}: {listed}.", {"models": models, "views": views, "paused": paused})
