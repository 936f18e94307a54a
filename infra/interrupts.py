"""Ctrl-C and SIGTERM as one KeyboardInterrupt, whatever library they land in."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_received: list[int] = []


def catch_signals() -> None:
    """Make both signals raise `KeyboardInterrupt` in this process."""

    def interrupt(number: int, _frame: object) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise an interrupt as such, even if a library has turned it into an error of its own, as Polars does."""
    try:
        yield
    except BaseException as error:
        if _received:
            raise KeyboardInterrupt from error
        raise
