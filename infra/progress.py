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
    advance: Callable[[float, str], None]  # share done, and a note
    result: str = ""


def say(text: str, style: str | None = None) -> None:
    console.print(text, style=style)


@contextmanager
def step(title: str) -> Iterator[StepDisplay]:
    """Show that a step is running, and then one line with its result and time."""
    if _silent.get():
        yield StepDisplay(lambda share, note: None)
        return
    started, listener = time.monotonic(), _listener.get()
    entry = {"title": title, "start": time.time(), "seconds": None, "result": None}
    listener(entry)
    with (_bar if console.is_terminal else _lines)(title) as advance:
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
def _bar(title: str) -> Iterator[Callable[[float, str], None]]:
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
def _lines(title: str) -> Iterator[Callable[[float, str], None]]:
    last = time.monotonic()

    def advance(share: float, note: str) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_PLAIN_LINES:
            last = time.monotonic()
            say(f"  {title}: {note or f'{share:.0%}'}")

    yield advance


def silenced() -> AbstractContextManager[None]:
    """Steps inside this block are details of an outer one, and show nothing."""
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
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def say_table(table: Sequence[Sequence[str]]) -> None:
    for line in [] if _silent.get() else aligned(table):
        say(f"  {line}")
