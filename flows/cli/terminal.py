"""The terminal belongs to adloom's story and results. Whatever the engines print goes to a file."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from ..project.settings import Project

PROJECT_HELP = "The project's folder or file. Default: the current folder."


class Terminal:
    def __init__(self) -> None:
        self.out: TextIO = sys.stdout
        self.err: TextIO = sys.stderr
        self.json = False
        self.project_path = "."

    def open_project(self, model: str | None = None, overrides: Sequence[str] = ()) -> Project:
        """Load the project, and from here on send all other output to its log."""
        from ...infra import progress
        from ..project.file import load_project

        project = load_project(self.project_path, model, overrides)
        if self.out is sys.stdout:
            self.flush()
            self.out, self.err = (os.fdopen(os.dup(fd), "w", encoding="utf-8", errors="replace") for fd in (1, 2))
            progress.console.file = self.err
            project.workspace.rotate_log()
            with project.workspace.log_file.open("ab") as file:
                for descriptor in (1, 2):
                    os.dup2(file.fileno(), descriptor)
        return project

    def result(self, text: str, content: Any = None) -> None:
        """With --json, `content` is the one object on stdout."""
        if self.json and content is not None:
            import msgspec

            text = msgspec.json.encode(content).decode()
        elif self.json:
            return
        print(text, file=self.out, flush=True)

    def fail(self, message: str) -> None:
        with suppress(OSError):  # the terminal may be gone
            print(message, file=self.err, flush=True)
            self.result("", {"error": message}) if self.json else None

    def flush(self) -> None:
        for stream in (self.out, self.err, sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()


terminal = Terminal()


def remember_project(_context: click.Context, _option: click.Parameter, path: str | None) -> None:
    terminal.project_path = path or terminal.project_path


def _remember_json(_context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    terminal.json = wanted


def command(function: Callable[..., Any]) -> click.Command:
    """A command with the options that all of them have."""
    made = click.command()(function)
    made.params += [
        click.Option(["--project"], metavar="PATH", expose_value=False, callback=remember_project, help=PROJECT_HELP),
        click.Option(
            ["--json"], is_flag=True, expose_value=False, callback=_remember_json, help="Print one JSON object."
        ),
    ]
    return made


optional_model = click.argument("model", required=False)
version_option = click.option("--version", metavar="N|latest", help="Default: the champion.")
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting in the model's section, such as train.seed=2.",
)
