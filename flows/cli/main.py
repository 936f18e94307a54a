"""The entry point: the table of commands, and what each kind of failure looks like."""

import os
import sys
import traceback
from typing import Any

import click

from ...infra.errors import AdloomError
from ...infra.failures import explanation
from ...infra.garbage_collection import collect_less_often
from ...infra.interrupts import catch_signals, interruptible
from . import backtest, data, models, operations, services
from .terminal import PROJECT_HELP, remember_project, terminal

# As a shell reports a process that SIGINT or SIGPIPE has ended.
INTERRUPTED_STATUS = 130
BROKEN_PIPE_STATUS = 141


class Commands(click.Group):
    """The group of all commands."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`. click would turn it into a SystemExit.
            return BROKEN_PIPE_STATUS


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="adloom")
@click.option("--project", metavar="PATH", expose_value=False, callback=remember_project, help=PROJECT_HELP)
def adloom() -> None:
    """Keeps an ad team's click and segment models fresh and safe.

    Start with `adloom demo`, or with `adloom init FILE --label COLUMN` and `adloom run`.
    """


# Every command that one of these modules defines is registered.
for module in (data, models, backtest, operations, services):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            adloom.add_command(command)


def main() -> None:
    """Run the `adloom` program, and end the process."""
    catch_signals()
    collect_less_often()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # pyright: ignore[reportAttributeAccessIssue]
    status = run(sys.argv[1:])
    terminal.flush()
    os._exit(status)  # everything is closed and stored, and the engines' exit hooks take seconds


def run(arguments: list[str]) -> int:
    """Run one command, and give its exit status. A failure is printed, and never raised."""
    try:
        with interruptible():
            return adloom.main(arguments, "adloom", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(terminal.err)
        return error.exit_code
    except click.Abort, KeyboardInterrupt, SystemExit:  # Ray and Prefect turn SIGTERM into the last
        terminal.fail("Interrupted.")
        return INTERRUPTED_STATUS
    except BaseException as error:  # a panic in Polars is not an `Exception`
        from ...infra.workspace import project_file, state_folder  # which `--help` need not wait for

        state = state_folder(project_file(terminal.project_path).parent)
        return _fail(explanation(error, state) or error)


def _fail(error: BaseException) -> int:
    """Say what went wrong, and give the exit status."""
    if isinstance(error, AdloomError | OSError):
        terminal.fail(str(error))
    else:
        terminal.fail(f"{''.join(traceback.format_exception(error))}This is a fault in adloom.")
    return error.exit_status if isinstance(error, AdloomError) else 1
