"""Python's garbage collector, in the processes that are adloom's own."""

import gc


def collect_less_often() -> None:
    """Raise the collector's threshold.

    By default it takes a fifth of the time that importing the engines does, and stalls the requests in flight.
    """
    gc.set_threshold(20_000)
