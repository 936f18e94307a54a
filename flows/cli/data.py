"""Commands about data: init, validate, accept, materialize, features."""

from typing import Any

import click

from ...infra.errors import DataRefused
from ...trainers.tasks import TASKS
from .terminal import command, optional_model, terminal


@command
@click.argument("file")
@click.option("--label", metavar="COL", help="The column to predict.")
@click.option("--task", type=click.Choice(list(TASKS)), help="Default: from the label's values.")
@click.option("--name", help="The model's name. Default: ctr or segments.")
@click.option("--timestamp", metavar="COL", help="The column that says when each row happened.")
@click.option("--drop", multiple=True, metavar="COL", help="A column to leave out.")
@click.option("--no-header", is_flag=True, help="Name the columns c1, c2, ...")
@click.option("--valid", metavar="FILE", help="Validation rows, instead of a share of FILE.")
@click.option("--test", metavar="FILE", help="Holdout rows, instead of a share of FILE.")
def init(**options: Any) -> None:
    """Inspect a file or folder, and write its model into adloom.yaml."""
    from ..scaffold.inspection import InitOptions, draft_model
    from ..scaffold.writing import add_model, summary

    draft = draft_model(InitOptions(**options))
    file = add_model(terminal.project_path, draft)
    terminal.result(summary(file, draft), {"project": str(file), "model": draft.name, "left_out": draft.left_out})


@command
@optional_model
def validate(model: str | None) -> int:
    """Run the data checks alone."""
    project = terminal.open_project(model)
    from ..steps.validate import check_project

    refusals = check_project(project, model)
    lines = []
    sources = {}
    for name, refusal in refusals.items():
        reasons = refusal.splitlines() if refusal else []
        lines.append(f"{name}: refused" if refusal else f"{name}: passed")
        lines += [f"  {reason}" for reason in reasons]
        sources[name] = {"passed": not refusal, "reasons": reasons}
    passed = not any(refusals.values())
    terminal.result("\n".join(lines), {"passed": passed, "sources": sources})
    return 0 if passed else DataRefused.exit_status


@command
def materialize() -> None:
    """Put each entity's current features into the online store."""
    project = terminal.open_project()
    from ..steps.materialize import materialize

    views = materialize(project)
    lines = [f"{view.name}: {view.entities:,} entities, as of {view.as_of:%Y-%m-%d %H:%M:%S} UTC" for view in views]
    content = {view.name: {"entities": view.entities, "as_of": view.as_of} for view in views}
    terminal.result("\n".join(lines) or "The project has no feature views.", {"views": content})


@command
@click.argument("view", required=False)
@click.argument("key", nargs=-1)
@click.option("--at", metavar="TIME", help="As training would see it at this time. Default: as it is online.")
def features(view: str | None, key: tuple[str, ...], at: str | None) -> None:
    """List views with freshness and coverage, or look up an entity."""
    project = terminal.open_project()
    from ..operations.views import entity_values, view_states

    if view and (key or at):
        values = entity_values(project, view, key, at)
        text = "\n".join(f"{name}: {value}" for name, value in (values or {}).items())
        content = {"view": view, "key": key, "values": values}
        terminal.result(text or f"{view} has no features for {', '.join(key)}.", content)
    else:
        states = view_states(project, view)
        text = "\n".join(state.describe() for state in states)
        content = {"views": {state.name: state.as_json() for state in states}}
        terminal.result(text or "The project has no feature views.", content)


@command
@click.argument("refused", metavar="RUN|VIEW")
@click.option("--reason", required=True, metavar="TEXT", help="Why, for the audit trail.")
@click.option("--once", is_flag=True, help="For one run only. Default: as the new normal.")
def accept(refused: str, reason: str, once: bool) -> None:
    """Accept the data that a run, or a view's refresh, refused for its drift."""
    project = terminal.open_project()
    from ..operations.acceptance import accept_run, accept_view

    if refused.isdecimal():  # a view's name starts with a letter
        model, checks = accept_run(project, int(refused), reason, once)
        subject = {"model": model}
        next_command = f"adloom run {model}"
    else:
        checks = accept_view(project, refused, reason, once)
        subject = {"view": refused}
        next_command = "adloom materialize"
    text = f"Accepted {'once' if once else 'as the new normal'}: {'; '.join(checks)}. Now: {next_command}"
    terminal.result(text, subject | {"checks": checks, "once": once})
