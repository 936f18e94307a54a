"""Which ids a version keeps a history of. Its recipe holds this."""

from datetime import timedelta

from ...infra.settings import Section
from ..settings import RESERVED_PREFIX

Key = tuple[str, ...]  # one categorical input, or a pair of them

MOST_KEYS = 1_000_000  # that are remembered of one id or pair

# What is known of a key. Rows, rates and shares count each row for less as it ages, at up to three speeds.
STATISTICS = (
    *("age", "idle", "since_positive"),  # the days since its first row, its last row and its last positive
    *("recent_rows", "rows"),
    *("recent_rate", "medium_rate", "rate"),  # of positives, over the rate of all rows
    *("recent_share", "medium_share", "share"),  # of all positives
)
PAIR_STATISTICS = ("since_positive", "rows", "rate")  # a pair has too few rows for more


class HistoryRule(Section):
    tracked: tuple[Key, ...]  # not "keys", which would make Prefect take this for a mapping
    related: tuple[str, str] | None = None  # the two inputs whose affinity is kept
    period: timedelta  # between two versions, and so the most by which the history lags behind a request
    delay: timedelta = timedelta(0)  # how old a row must be for its label to be known

    def __str__(self) -> str:
        return ", ".join(" × ".join(key) for key in self.tracked)

    @property
    def ids(self) -> tuple[str, ...]:
        """The inputs that have a history of their own."""
        return tuple(key[0] for key in self.tracked if len(key) == 1)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the numeric fields that the history adds."""
        return tuple(self.inputs_by_column)

    @property
    def inputs_by_column(self) -> dict[str, Key]:
        """The inputs that each of those fields is made from."""
        inputs = {column: key for key in self.tracked for column in columns_of(key)}
        if self.related:
            inputs |= dict.fromkeys(affinity_columns(self.related), self.related)
        return inputs


def statistics_of(key: Key) -> tuple[str, ...]:
    return STATISTICS if len(key) == 1 else PAIR_STATISTICS


def places_of(key: Key) -> list[int]:
    """Give the place in `STATISTICS` of each of a key's own."""
    return [STATISTICS.index(statistic) for statistic in statistics_of(key)]


def columns_of(key: Key) -> list[str]:
    return [f"{RESERVED_PREFIX}{statistic}({', '.join(key)})" for statistic in statistics_of(key)]


def affinity_columns(pair: tuple[str, str]) -> list[str]:
    first, second = pair
    return [f"{RESERVED_PREFIX}affinity({first}, {second})", f"{RESERVED_PREFIX}affinity({second}, {first})"]
