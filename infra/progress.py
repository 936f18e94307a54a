"""What a person sees while adloom works: progress bars on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_PLAIN_LINES = 5

# Users' text (paths, labels, values) is printed as it is, never read as markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_silent = ContextVar("silent", default=False)
_listener = ContextVar[Callable[[dict[str, Any]], None]]("listener", default=lambda entry: None)


@dataclass
class StepDisplay:
    """What a running step tells the person who waits for it."""

    advance: Callable[[float, str], None]  # takes the share that is done, and a note
    result: str = ""


def say(text: str, style: str | None = None) -> None:
    """Print a message on stderr, in one of Rich's styles."""
    console.print(text, style=style)


@contextmanager
def step(title: str) -> Iterator[StepDisplay]:
    """Show that a step is running, and then one line with its result and time."""
    if _silent.get():
        yield StepDisplay(lambda share, note: None)
        return
    started = time.monotonic()
    listener = _listener.get()
    # These are the fields of the registry's `StepRecord`.
    entry = {"title": title, "start": time.time(), "seconds": None, "result": None}
    listener(entry)
    show_progress = _progress_bar if console.is_terminal else _progress_lines
    with show_progress(title) as advance:
        current = StepDisplay(advance)
        try:
            yield current
        finally:
            entry["seconds"] = time.monotonic() - started
    listener(entry | {"result": current.result})
    result = f": {current.result}" if current.result else ""
    console.print("✓ ", style="green", end="")
    say(f"{title}{result} ({time.monotonic() - started:.1f} s)")


@contextmanager
def _progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False, style="dim"),
    )
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as progress:
        task = progress.add_task(title, total=None, note="")
        yield lambda share, note: progress.update(task, total=1, completed=share, note=note)


@contextmanager
def _progress_lines(title: str) -> Iterator[Callable[[float, str], None]]:
    last = time.monotonic()

    def advance(share: float, note: str) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_PLAIN_LINES:
            last = time.monotonic()
            say(f"  {title}: {note or f'{share:.0%}'}")

    yield advance


def silenced() -> AbstractContextManager[None]:
    """Show nothing of the steps inside this block, which are details of an outer one."""
    return _while_set(_silent, True)


def reported_to(listener: Callable[[dict[str, Any]], None]) -> AbstractContextManager[None]:
    """Tell a listener of each step inside this block: when it starts, and again, with a result, if it succeeds."""
    return _while_set(_listener, listener)


@contextmanager
def _while_set(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table's rows as lines whose columns align."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def say_table(table: Sequence[Sequence[str]]) -> None:
    """Print a table below a step, unless steps are silenced."""
    if _silent.get():
        return
    for line in aligned(table):
        say(f"  {line}")
