"""The command that replays past runs."""

from pathlib import Path

import click

from .terminal import command, set_option, terminal


@command
@click.argument("model")
@click.option("--days", type=click.IntRange(1, 366), default=7, show_default=True, help="How many of the last days.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: backtest-MODEL.html.")
@set_option
def backtest(model: str, days: int, output: Path | None, overrides: tuple[str, ...]) -> None:
    """Replay past runs, and score each day with what would have served."""
    project = terminal.open_project(model, overrides)
    from ..backtest.backtest import backtest
    from ..backtest.report import as_json, describe_backtest, write_report

    result = backtest(project, model, days)
    output = output or Path(f"backtest-{model}.html")
    write_report(output, result)
    terminal.result(f"{describe_backtest(result)}\nWrote {output}.", as_json(result) | {"report": str(output)})
