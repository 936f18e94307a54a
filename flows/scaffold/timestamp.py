"""Chooses the column that says when each row happened."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from ...features.settings import Timestamp
from ...features.settings.source import TimeRange
from ...features.sources.periods import HOUR_US
from ...infra.errors import DataRefused, UsageError
from .draft import Draft
from .exclusions import newest_time, ranges_to_exclude
from .full_read import FullRead
from .leaving_out import LEAK
from .time_formats import time_formats

_MAX_LIVE_AGE = timedelta(days=2)  # data whose newest row is older than this is not a live feed
_TOO_MANY_STRAYS = "a time that is in the future, or far from the rest, in more rows than can be excluded"


def possible_timestamps(
    draft: Draft, times: list[pl.Series], *, named: pl.Series | None, is_positive: np.ndarray | None
) -> list[Timestamp]:
    """Give those sampled columns of times that every row has, in a format that is certain.

    A time is never an input, so the draft leaves each out until one is chosen. If `--timestamp` has `named` a column,
    that is the only one possible.
    """
    formats_of_complete: dict[str, list[str | None]] = {}
    for values in times:
        formats = time_formats(values, numbers_too=True)
        is_filled = values.is_not_null().to_numpy()
        if is_filled.all():
            formats_of_complete[values.name] = formats
            draft.leave_out(values.name, _why_not_the_timestamp(values, formats))
        elif is_positive is not None and not is_filled[~is_positive].any():
            draft.leave_out(values.name, LEAK)
        else:
            draft.leave_out(values.name, "a time that some rows lack")

    if named is not None:
        formats = time_formats(named, numbers_too=True)
        if len(formats) != 1:
            raise UsageError(f'--timestamp: "{named.name}" is {_why_not_the_timestamp(named, formats)}.')
        return [Timestamp(column=named.name, format=formats[0])]
    if any(len(formats) > 1 for formats in formats_of_complete.values()):
        return []  # the one in doubt may be the one that is meant
    return [Timestamp(column=name, format=formats[0]) for name, formats in formats_of_complete.items() if formats]


def choose_timestamp(draft: Draft, timestamps: list[Timestamp], full_read: FullRead, *, is_named: bool) -> None:
    """Give the draft the one column that can be the time of its rows, if there is just one."""
    excluded_by_column: dict[str, list[TimeRange]] = {}
    for timestamp in timestamps:
        name = timestamp.column
        if name not in full_read.faults:
            excluded = ranges_to_exclude(full_read.censuses[name])
            if excluded is None:
                draft.leave_out(name, _TOO_MANY_STRAYS)
            else:
                excluded_by_column[name] = excluded
        if is_named and name not in excluded_by_column:
            raise DataRefused(f'--timestamp: "{name}" cannot order the rows: {draft.left_out[name]}.')

    usable = [timestamp for timestamp in timestamps if timestamp.column in excluded_by_column]
    if len(usable) > 1:  # a date beside a time of day is a partition, or says when something else happened
        usable = [timestamp for timestamp in usable if _has_times_of_day(full_read.censuses[timestamp.column])]
    if len(usable) != 1:
        return

    draft.timestamp = usable[0]
    name = draft.timestamp.column
    draft.left_out.pop(name, None)
    draft.source = draft.source.model_copy(update={"exclude": tuple(excluded_by_column[name])})
    newest = newest_time(full_read.censuses[name], excluded_by_column[name])
    draft.has_old_data = newest < datetime.now(UTC) - _MAX_LIVE_AGE


def _has_times_of_day(census: pl.DataFrame) -> bool:
    """Say whether some of the times are not at midnight, as those of a column of dates are."""
    return (census["newest"] % (24 * HOUR_US) != 0).any()


def _why_not_the_timestamp(values: pl.Series, formats: list[str | None]) -> str:
    if len(formats) == 1:
        return "a time. Name it as the timestamp to split by it"
    doubt = f"may be {' or '.join(map(str, formats))}" if formats else "is not certain"
    advice = "Add `timestamp: {column, format}` to the model by hand"
    return f'a time such as "{values.drop_nulls().first()}", whose format {doubt}. {advice}'
