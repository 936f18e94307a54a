"""Commands about data: init, validate, materialize."""

from typing import Any

import click

from .terminal import command, optional_model, terminal


@command
@click.argument("file")
@click.option("--label", metavar="COL", help="The column to predict.")
@click.option("--task", type=click.Choice(["click", "segments"]), help="Default: from the label's values.")
@click.option("--name", help="The model's name. Default: ctr or segments.")
@click.option("--timestamp", metavar="COL", help="The column that says when each row happened.")
@click.option("--drop", multiple=True, metavar="COL", help="A column to leave out.")
@click.option("--no-header", is_flag=True, help="Name the columns c1, c2, ...")
@click.option("--valid", metavar="FILE", help="Validation rows, instead of a share of FILE.")
@click.option("--test", metavar="FILE", help="Holdout rows, instead of a share of FILE.")
def init(**options: Any) -> None:
    """Inspect a file or folder, and write its model into adloom.yaml."""
    from ..scaffold.inspection import Request, inspect
    from ..scaffold.writing import add_model, summary

    draft = inspect(Request(**options))
    file = add_model(terminal.project_path, draft)
    terminal.result(summary(file, draft), {"project": str(file), "model": draft.name, "left_out": draft.left_out})


@command
@optional_model
def validate(model: str | None) -> int:
    """Run the data checks alone."""
    project = terminal.open_project(model)
    from ..steps.validate import check_project

    refusals = check_project(project, model)
    lines = [
        f"{name}: " + ("refused\n  " + why.replace("\n", "\n  ") if why else "passed") for name, why in refusals.items()
    ]
    results = {name: {"passed": not why, "reasons": why.splitlines() if why else []} for name, why in refusals.items()}
    terminal.result("\n".join(lines), {"passed": not any(refusals.values()), "sources": results})
    return 4 if any(refusals.values()) else 0


@command
def materialize() -> None:
    """Put each entity's current features into the online store."""
    project = terminal.open_project()
    from ..steps.materialize import materialize

    views = materialize(project)
    lines = [f"{view.name}: {view.entities:,} entities, as of {view.as_of:%Y-%m-%d %H:%M:%S} UTC" for view in views]
    content = {view.name: {"entities": view.entities, "as_of": view.as_of} for view in views}
    terminal.result("\n".join(lines) or "The project has no feature views.", {"views": content})
