"""Finds the hours in which rows came but no positive label did, which would make all those rows negatives."""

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
from .missing_days import HABIT, LIKE, MEMORY, RECENT
from .records import Record
from .times import JUDGED, times_subject

HOUR = timedelta(hours=1)
FEWEST_LOST_EVENTS = 15  # fewer may be absent by chance
SHORT_HOURS = 4  # in a log whose events come in bursts, a shorter silence must have lost more
TRICKLE = 0.02  # of an hour's expected events, which is as good as none


@dataclass(frozen=True)
class Silence:
    start: datetime
    end: datetime  # not included
    hours: float  # those in which the log is usually quieter count for less
    is_leading: bool = False  # before the log's first event


class SilenceRecord(Record):
    is_known: bool = False  # whether the log has passed before
    # Those that have passed. One that was accepted once has no hours, so it excuses no other.
    silences: list[Silence] = Field(default_factory=list)


class Silences:
    """Judges the events of a label log, or else the positives among a source's rows, against those rows."""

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
        """`rows` and `events` count their "rows" by "hour". The rows are also those outside the `period`."""
        if events.is_empty():  # the check of classes says so
            return []
        record = self._record
        within = self.log.within if self.log else timedelta(0)
        silences = list(find_silences(rows, events, period, usual_delay))
        newest = instant(events.select(pl.col("hour").max()).item() * HOUR_US)

        def matters(silence: Silence) -> bool:
            return period.overlaps(silence.start - within, silence.end)

        past = [*record.silences, *(silence for silence in silences if not matters(silence))]
        older = [silence for silence in silences if silence.end < newest - RECENT and not silence.is_leading]
        if not record.is_known and len(older) >= HABIT:
            past += older
        checks, passed = [], []
        for silence in filter(matters, silences):
            if not any(known.start <= silence.start and silence.end <= known.end for known in record.silences):
                like = [other.hours for other in past if not other.is_leading and silence.start - other.end <= MEMORY]
                check = self._check(silence, 0 if silence.is_leading else LIKE * max(like, default=0))
                checks.append(check)
                passed.append(replace(silence, hours=0) if record.once and record.waives(check) else silence)
        kept = [silence for silence in (*record.silences, *passed) if newest - silence.end <= JUDGED]
        self._next = SilenceRecord(is_known=True, silences=kept)
        return record.unwaived(checks)

    def accept(self) -> None:
        self._next.store(self.registry, self.subject)

    def _check(self, silence: Silence, most: float) -> Check:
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
        return Check("silent hours", span, silence.hours, None, most, explanation, self.path, self.subject)


def events_by_hour(events: pl.LazyFrame, key: Sequence[str] = ()) -> pl.DataFrame:
    """Count events, or their keys: one key's events come in bursts, and only the first of them decides a label."""
    count = pl.struct(key).n_unique() if key else pl.len()
    return events.group_by(hour=pl.col(TIME).to_physical() // HOUR_US).agg(rows=count).collect()


def find_silences(
    rows: pl.DataFrame, events: pl.DataFrame, period: Period, usual_delay: Callable[[], timedelta]
) -> Iterator[Silence]:
    """Give the runs of hours without events in which the rows, and the log's own rhythm, promised some."""
    last_event = events.select(pl.max("hour")).item()
    both = pl.concat([rows.select("hour"), events.select("hour")])
    first = max(both.select(pl.min("hour")).item(), last_event - JUDGED // HOUR)
    hours = np.arange(first, both.select(pl.max("hour")).item() + 1)
    shown = _by_hour(rows, hours)
    logged = _by_hour(events, hours)
    pauses = list(_runs(shown == 0))
    shown[hours > last_event] = 0  # their labels are not known yet
    for start, end in period.excluded:
        shown[(hours >= microseconds(start) // HOUR_US) & (hours * HOUR_US < microseconds(end))] = 0
    compared = (shown > 0) & (logged.cumsum() > 0)
    if logged[compared].any():
        rate = logged[compared].sum() / shown[compared].sum()
    else:  # no event came in an hour that has rows
        rate = logged.sum() / max(1, shown.sum())
    for start, end in _runs(logged <= TRICKLE * rate * shown):
        if shown[start:end].sum() * rate < FEWEST_LOST_EVENTS:
            continue
        is_leading = start == 0
        # A shop that is closed has no rows either, though its log may be stamped to begin the pause earlier or later.
        if not is_leading and any(a < end and start < b and b - a >= end - start for a, b in pauses):
            continue
        elsewhere = compared.copy()
        elsewhere[start:end] = False
        activity = _activity(hours, shown * elsewhere, logged * elsewhere)[start:end] * (shown[start:end] > 0)
        if is_leading:  # the first rows' events take their time
            activity[max(0, end - usual_delay() // HOUR) :] = 0
        fewest = FEWEST_LOST_EVENTS
        if activity.sum() < SHORT_HOURS and elsewhere.any():
            fewest *= _burstiness(logged[elsewhere], shown[elsewhere] * rate)
        if (activity * shown[start:end]).sum() * rate >= fewest:
            times = [instant(int(first + index) * HOUR_US) for index in (start, end)]
            yield Silence(times[0], times[1], float(activity.sum()), is_leading)


def _activity(hours: np.ndarray, shown: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Say, from 0 to 1, how active the log is at each hour's time of day and day of the week."""
    activity = np.ones(len(hours))
    if not logged.any():
        return activity
    rate = logged.sum() / shown.sum()
    for kind in (hours % 24, hours // 24 % 7):
        expected = np.bincount(kind, shown * rate)
        is_measured = expected >= 3  # below that, a quiet time cannot be told from chance
        relative = np.where(is_measured, np.bincount(kind, logged) / np.maximum(expected, 3), 1)
        activity *= np.minimum(1, relative[kind])
    return activity


def _burstiness(logged: np.ndarray, expected: np.ndarray) -> float:
    """Give the variance of hourly events as a multiple of what independent events would have."""
    return max(1, float(((logged - expected) ** 2).sum() / expected.sum()))


def _by_hour(counts: pl.DataFrame, hours: np.ndarray) -> np.ndarray:
    inside = counts.filter(pl.col("hour").is_between(hours[0], hours[-1]))
    return np.bincount(inside["hour"].to_numpy() - hours[0], inside["rows"].to_numpy(), minlength=len(hours))


def _runs(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """Give the start of each run of true values, and the index after its end."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
