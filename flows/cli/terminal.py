"""The terminal belongs to adloom's progress and results. Whatever the engines print goes to a file."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from ..project.settings import Project

PROJECT_HELP = "The project's folder or file. Default: the current folder."
STDOUT = 1  # file descriptors
STDERR = 2


class Terminal:
    """Where a command prints, and the options that every command has."""

    def __init__(self) -> None:
        self.out: TextIO = sys.stdout
        self.err: TextIO = sys.stderr
        self.json = False
        self.project_path = "."

    def open_project(self, model: str | None = None, overrides: Sequence[str] = ()) -> Project:
        """Load the project, and from here on send all other output to its log."""
        from ..project.file import load_project

        project = load_project(self.project_path, model, overrides)
        if self.out is sys.stdout:
            project.workspace.rotate_log()
            self._send_other_output_to(project.workspace.log_file)
        return project

    def result(self, text: str, content: Any = None) -> None:
        """Print a result as `text`. With --json, print `content` instead, if there is any."""
        if not self.json:
            print(text, file=self.out, flush=True)
        elif content is not None:
            import msgspec

            print(msgspec.json.encode(content).decode(), file=self.out, flush=True)

    def fail(self, message: str) -> None:
        """Print why a command has failed. With --json, it is also the result."""
        with suppress(OSError):  # the terminal may be gone
            print(message, file=self.err, flush=True)
            if self.json:
                self.result("", {"error": message})

    def flush(self) -> None:
        for stream in (self.out, self.err, sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()

    def _send_other_output_to(self, log_file: Path) -> None:
        """Keep copies of stdout and stderr, and point the originals at the log, as native code will use those."""
        from ...infra import progress

        self.flush()
        self.out = os.fdopen(os.dup(STDOUT), "w", encoding="utf-8", errors="replace")
        self.err = os.fdopen(os.dup(STDERR), "w", encoding="utf-8", errors="replace")
        progress.console.file = self.err
        with log_file.open("ab") as log:
            os.dup2(log.fileno(), STDOUT)
            os.dup2(log.fileno(), STDERR)


terminal = Terminal()


def remember_project(_context: click.Context, _option: click.Parameter, path: str | None) -> None:
    terminal.project_path = path or terminal.project_path


def _remember_json(_context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    terminal.json = wanted


def command(function: Callable[..., Any]) -> click.Command:
    """Make a command with the options that all of them have."""
    new_command = click.command()(function)
    new_command.params += [
        click.Option(["--project"], metavar="PATH", expose_value=False, callback=remember_project, help=PROJECT_HELP),
        click.Option(
            ["--json"], is_flag=True, expose_value=False, callback=_remember_json, help="Print one JSON object."
        ),
    ]
    return new_command


optional_model = click.argument("model", required=False)
version_option = click.option("--version", metavar="N|latest", help="Default: the champion.")
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting in the model's section, such as train.seed=2.",
)
