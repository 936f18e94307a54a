"""Which ids a version keeps a history of. Its recipe holds this."""

from datetime import timedelta

from ...infra.settings import Section
from ..settings import RESERVED_PREFIX

Key = tuple[str, ...]  # one categorical input, or a pair of them

# What is known of a key: the days since its first row, its last row and its last positive; its rows; and its rate of
# positives over that of all rows. Rows and rates count each row for less as it ages, at up to three speeds.
STATISTICS = ("age", "idle", "since_positive", "recent_rows", "rows", "recent_rate", "medium_rate", "rate")
PAIR_STATISTICS = ("since_positive", "rows", "rate")  # a pair has too few rows for more


class HistoryRule(Section):
    tracked: tuple[Key, ...]  # not "keys", which would make Prefect take this for a mapping
    period: timedelta  # between two versions, and so the most by which the history lags behind a request
    delay: timedelta = timedelta(0)  # how old a row must be for its label to be known

    def __str__(self) -> str:
        return ", ".join(" × ".join(key) for key in self.tracked)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the numeric fields that the history adds."""
        return tuple(column for key in self.tracked for column in columns_of(key))


def statistics_of(key: Key) -> tuple[str, ...]:
    return STATISTICS if len(key) == 1 else PAIR_STATISTICS


def places_of(key: Key) -> list[int]:
    """Give the place in `STATISTICS` of each of a key's own."""
    return [STATISTICS.index(statistic) for statistic in statistics_of(key)]


def columns_of(key: Key) -> list[str]:
    return [f"{RESERVED_PREFIX}{statistic}({', '.join(key)})" for statistic in statistics_of(key)]
