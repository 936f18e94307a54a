"""Finds the hours in which rows came but no positive label did, which would make all those rows negatives.

An "event" here is a line of a label log or, where the label is a column, a positive row.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from pydantic import Field

from ...infra.registry import Registry
from ..settings import LabelLog, Source, Timestamp
from ..sources.columns import TIME
from ..sources.periods import HOUR_US, Period, instant, microseconds
from .checks import Check
from .missing_days import LIKE_PAST_FACTOR, MEMORY, MIN_HABITUAL, RECENT
from .records import CheckMemory
from .times import JUDGED, times_subject

HOUR = timedelta(hours=1)
MIN_LOST_EVENTS = 15  # fewer may be absent by chance
SHORT_HOURS = 4  # in a log whose events come in bursts, a shorter silence must have lost more
TRICKLE_SHARE = 0.02  # of an hour's expected events, which is as good as none
MIN_EXPECTED_EVENTS = 3  # at a time of day or on a weekday. With fewer, a quiet time cannot be told from chance.


@dataclass(frozen=True)
class Silence:
    """A run of hours without events."""

    start: datetime
    end: datetime  # not included
    hours: float  # its length, in which an hour that is usually quiet counts for less than one
    is_leading: bool = False  # whether it comes before the log's first event

    def contains(self, other: Silence) -> bool:
        return self.start <= other.start and other.end <= self.end


class SilenceRecord(CheckMemory):
    """What is remembered of one log's silences."""

    is_known: bool = False  # whether the log has passed before
    # The silences that have passed. One that was accepted with `--once` has no hours, so it excuses no other.
    silences: list[Silence] = Field(default_factory=list)


class SilenceChecks:
    """Makes the checks of silent hours for one model or view. Call `accept` once the data has passed them."""

    def __init__(
        self, registry: Registry, owner: str, source: Source, timestamp: Timestamp, log: LabelLog | None = None
    ) -> None:
        """`owner` names the model or view, and `source` and `timestamp` are those of its rows."""
        self.registry = registry
        self.log = log
        if log:
            source = log.source
            timestamp = log.timestamp
        self.path = source.name
        self.subject = f"label {times_subject(source, timestamp)} of {owner}"
        self._record = SilenceRecord.load(registry, self.subject)
        self._next = self._record

    def checks(
        self, rows: pl.DataFrame, events: pl.DataFrame, period: Period, usual_delay: Callable[[], timedelta] = timedelta
    ) -> list[Check]:
        """Make a check for each new silence that could hide the labels of rows in the `period`.

        `rows` and `events` are counts by hour, as `events_by_hour` gives them, and reach beyond the period.
        `usual_delay` measures the time from a row to its event. It is slow, so it is called only when needed.
        """
        if events.is_empty():  # the check that both classes occur reports this
            return []
        record = self._record
        within = self.log.within if self.log else timedelta(0)
        silences = list(find_silences(rows, events, period, usual_delay))
        newest = instant(events.select(pl.max("hour")).item() * HOUR_US)

        def affects_period(silence: Silence) -> bool:
            return period.overlaps(silence.start - within, silence.end)

        past = [*record.silences, *(silence for silence in silences if not affects_period(silence))]
        if not record.is_known:
            past += _habitual(silences, newest)

        checks = []
        passed = list(record.silences)
        for silence in silences:
            if affects_period(silence) and not any(known.contains(silence) for known in record.silences):
                check = self._check(silence, limit=_most_hours(silence, past))
                checks.append(check)
                passed.append(replace(silence, hours=0) if record.once and record.waives(check) else silence)
        remembered = [silence for silence in passed if newest - silence.end <= JUDGED]
        self._next = SilenceRecord(is_known=True, silences=remembered)
        return record.unwaived(checks)

    def accept(self) -> None:
        """Remember the data's silences, which excuse later ones like them."""
        self._next.store(self.registry, self.subject)

    def _check(self, silence: Silence, limit: float) -> Check:
        span = f"{silence.start:%F %H:%M} to {silence.end:%F %H:%M} UTC"
        length = f"{(silence.end - silence.start) // HOUR:,} hours"
        exclusion = f"`exclude: [[{silence.start:%FT%H:%M}, {silence.end:%FT%H:%M}]]`"
        if self.log:
            fault = "starts after the rows do, and lacks" if silence.is_leading else "lacks"
            explanation = (
                f"{self.path} {fault} the events of {span} ({length}), so rows of that time would count as "
                f"negatives. Deliver them, or add {exclusion} to the log's source."
            )
        else:
            explanation = (
                f"{self.path} has rows but lacks the positives of {span} ({length}). "
                f"Mend their labels, or add {exclusion} to the source."
            )
        return Check(
            "silent hours",
            span,
            found=silence.hours,
            least=None,
            most=limit,
            explanation=explanation,
            place=self.path,
            subject=self.subject,
        )


def events_by_hour(events: pl.LazyFrame, key: Sequence[str] = ()) -> pl.DataFrame:
    """Count events, as the columns "hour" and "rows".

    With a `key`, count distinct keys: one key's events come in bursts, and only the first of them decides a label.
    """
    count = pl.struct(key).n_unique() if key else pl.len()
    return events.group_by(hour=pl.col(TIME).to_physical() // HOUR_US).agg(rows=count).collect()


def find_silences(
    rows: pl.DataFrame, events: pl.DataFrame, period: Period, usual_delay: Callable[[], timedelta]
) -> Iterator[Silence]:
    """Give the runs of hours without events in which the rows, and the log's own rhythm, promised some."""
    last_event_hour = events.select(pl.max("hour")).item()
    used_hours = pl.concat([rows.select("hour"), events.select("hour")])
    first_hour = max(used_hours.select(pl.min("hour")).item(), last_event_hour - JUDGED // HOUR)
    # This array and those below have one entry for each hour.
    hours = np.arange(first_hour, used_hours.select(pl.max("hour")).item() + 1)
    row_counts = _counts_at(hours, rows)
    event_counts = _counts_at(hours, events)
    pauses = list(_runs(row_counts == 0))

    row_counts[hours > last_event_hour] = 0  # their labels are not known yet
    for start, end in period.excluded:
        row_counts[(hours >= microseconds(start) // HOUR_US) & (hours * HOUR_US < microseconds(end))] = 0
    is_comparable = (row_counts > 0) & (event_counts.cumsum() > 0)  # it has rows, and the log has begun
    if event_counts[is_comparable].any():
        events_per_row = event_counts[is_comparable].sum() / row_counts[is_comparable].sum()
    else:  # no event came in an hour that has rows
        events_per_row = event_counts.sum() / max(1, row_counts.sum())

    for start, end in _runs(event_counts <= TRICKLE_SHARE * events_per_row * row_counts):
        rows_inside = row_counts[start:end]
        is_leading = start == 0
        if rows_inside.sum() * events_per_row < MIN_LOST_EVENTS:
            continue
        if not is_leading and _is_a_pause(start, end, pauses):
            continue

        is_outside = is_comparable.copy()
        is_outside[start:end] = False
        activity = _usual_activity(hours, row_counts * is_outside, event_counts * is_outside)[start:end]
        activity[rows_inside == 0] = 0
        if is_leading:  # the first rows' events take their time
            activity[max(0, end - usual_delay() // HOUR) :] = 0

        threshold = MIN_LOST_EVENTS
        if activity.sum() < SHORT_HOURS and is_outside.any():
            threshold *= _burstiness(event_counts[is_outside], row_counts[is_outside] * events_per_row)
        if (activity * rows_inside).sum() * events_per_row >= threshold:
            yield Silence(
                start=instant((first_hour + start) * HOUR_US),
                end=instant((first_hour + end) * HOUR_US),
                hours=float(activity.sum()),
                is_leading=is_leading,
            )


def _habitual(silences: Sequence[Silence], newest: datetime) -> list[Silence]:
    """Give the silences that count as the past of a log which is seen for the first time."""
    older = [silence for silence in silences if silence.end < newest - RECENT and not silence.is_leading]
    return older if len(older) >= MIN_HABITUAL else []


def _most_hours(silence: Silence, past: Sequence[Silence]) -> float:
    """Say how long a silence may be, and still be like those of the past. Nothing excuses a log that starts late."""
    if silence.is_leading:
        return 0
    lengths = [other.hours for other in past if not other.is_leading and silence.start - other.end <= MEMORY]
    return LIKE_PAST_FACTOR * max(lengths, default=0)


def _is_a_pause(start: int, end: int, pauses: Sequence[tuple[int, int]]) -> bool:
    """Say whether a silence overlaps a pause in the rows that is at least as long.

    A shop that is closed has no rows either, though its log may be stamped to begin the pause earlier or later.
    """
    return any(
        pause_start < end and start < pause_end and pause_end - pause_start >= end - start
        for pause_start, pause_end in pauses
    )


def _usual_activity(hours: np.ndarray, row_counts: np.ndarray, event_counts: np.ndarray) -> np.ndarray:
    """Say, from 0 to 1, how active the log is at each hour's time of day and day of the week."""
    activity = np.ones(len(hours))
    if not event_counts.any():
        return activity
    events_per_row = event_counts.sum() / row_counts.sum()
    time_of_day = hours % 24
    weekday = hours // 24 % 7
    for slot in (time_of_day, weekday):
        expected = np.bincount(slot, row_counts * events_per_row)
        relative = np.bincount(slot, event_counts) / np.maximum(expected, MIN_EXPECTED_EVENTS)
        relative[expected < MIN_EXPECTED_EVENTS] = 1
        activity *= np.minimum(1, relative[slot])
    return activity


def _burstiness(observed: np.ndarray, expected: np.ndarray) -> float:
    """Give the variance of hourly events as a multiple of what independent events would have."""
    return max(1, float(((observed - expected) ** 2).sum() / expected.sum()))


def _counts_at(hours: np.ndarray, counts: pl.DataFrame) -> np.ndarray:
    inside = counts.filter(pl.col("hour").is_between(hours[0], hours[-1]))
    return np.bincount(inside["hour"].to_numpy() - hours[0], inside["rows"].to_numpy(), minlength=len(hours))


def _runs(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """Give the start of each run of true values, and the index after its end."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
