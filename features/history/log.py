"""Labelled rows in the order of time, and how many of them a version would have known at each one."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Log:
    """A history is brought up to date once a `period`, counted back from the newest row.

    It then takes in the rows that are older than `delay`.
    """

    times: np.ndarray  # (rows,) int64 microseconds, in any order
    labels: np.ndarray  # (rows,) 0 or 1
    period: timedelta
    delay: timedelta
    order: np.ndarray  # (rows,) the rows' indices, oldest first
    known: np.ndarray  # (rows,) for each place in `order`, how many of the oldest rows the history holds by then

    @classmethod
    def of(cls, times: np.ndarray, labels: np.ndarray, period: timedelta, delay: timedelta) -> Log:
        order = np.argsort(times, kind="stable")
        ascending = times[order]
        end = ascending[-1]
        periods_back = (end - ascending) // (period // MICROSECOND) + 1
        known_until = end - periods_back * (period // MICROSECOND) - delay // MICROSECOND
        return cls(times, labels, period, delay, order, known=np.searchsorted(ascending, known_until, "right"))

    def __len__(self) -> int:
        return len(self.times)

    def of_rows(self, rows: np.ndarray) -> Log:
        """Give the log of some rows alone."""
        return Log.of(self.times[rows], self.labels[rows], self.period, self.delay)
