"""Judges a view's new rows, and keeps its last refusal for `adloom accept`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import polars as pl

from ...infra.errors import DataRefused
from ...infra.registry import Note, Registry
from ..labels import usual_delay
from ..settings import LabelLog, View
from ..sources.columns import CREATED, TIME, known_at, log_key_columns, view_columns
from ..sources.periods import Period, census_of_rows
from ..sources.reading import SourceFile
from ..validation.checks import Check, CheckResult, refusal
from ..validation.content import judge_content
from ..validation.entities import EntityChecks
from ..validation.silences import SilenceChecks, events_by_hour
from ..validation.times import TimeColumnChecks, age_check
from .online import view_id

_REFUSAL = Note("refusal", list[Check])  # the checks that a view failed when it was last judged


@dataclass(frozen=True)
class LoggedEvents:
    """The well-formed events of a label log that a view counts."""

    log: LabelLog
    files: Sequence[SourceFile]
    rows: pl.LazyFrame


@dataclass(frozen=True)
class ViewData:
    """The well-formed rows that were just read for a view."""

    files: Sequence[SourceFile]
    rows: pl.LazyFrame
    logs: dict[str, LoggedEvents]  # by the label that each supplies


@dataclass(frozen=True)
class ViewHistory:
    """What new rows are compared with, besides the view's own baseline."""

    rows: pl.LazyFrame | None  # the last accepted copy
    predecessor: View | None  # the definition that is online, if this one is an edit of it


def view_subject(name: str, view: View) -> str:
    """Name what the checks remember of one definition of a view."""
    return f"view {view_id(name, view)}"


def judge_view(
    registry: Registry, name: str, view: View, data: ViewData, history: ViewHistory, present: datetime | None
) -> list[CheckResult]:
    """Judge a view's new data, which becomes its baseline if it passes. With a `present`, `max_age` applies too."""
    from ..validation.expectations import judge

    assert view.source
    time_columns = _time_columns(registry, view, data)
    strays = [check for times in time_columns for check in times.stray_checks(present)]
    if strays:
        return judge(strays)  # the other checks would only repeat this fault in other words

    silences = []
    if view.timestamp:
        event_times = time_columns[0]
        checks = event_times.day_checks()
        if present and view.source.max_age:
            newest = data.rows.select(pl.max(TIME)).collect().item()
            checks.append(age_check(view.source, view.timestamp, newest, present))
        for events in data.logs.values():
            log_silences = SilenceChecks(registry, f"view {name}", view.source, view.timestamp, events.log)
            checks += _silence_checks(log_silences, data.rows, event_times.census, events)
            silences.append(log_silences)
    else:
        checks = [_unique_keys_check(data.rows, view, view.source.name)]

    subject = view_subject(name, view)
    entities = EntityChecks(registry, subject, view)
    if history.rows is not None:
        checks += entities.checks(history.rows, data.rows)

    results = judge_content(
        registry,
        subject,
        view,
        data.files,
        data.rows,
        view_columns(view),
        keep=True,
        checks=checks,
        predecessor=view_subject(name, history.predecessor) if history.predecessor else None,
    )
    if not refusal(results):
        for passed in (*time_columns, *silences, entities):
            passed.accept()
    return results


def predecessor_of(registry: Registry, name: str, view: View) -> View | None:
    """Give the view's last materialized definition, if that is another one of the same kind of rows."""
    materialized = registry.views().get(name)
    if not materialized:
        return None
    other = View.model_validate(materialized.definition)
    has_same_rows = other.entity == view.entity and other.timestamp == view.timestamp
    is_same_kind = bool(other.aggregate) == bool(view.aggregate)
    if other.source and has_same_rows and is_same_kind and other.digest() != view.digest():
        return other
    return None


def record_results(registry: Registry, name: str, view: View, results: Sequence[CheckResult]) -> None:
    """Keep the failed checks as the view's last refusal. If none has failed, that clears it."""
    record_refusal(registry, name, view, [result.check for result in results if not result.passed])


def record_refusal(registry: Registry, name: str, view: View, failed: Sequence[Check]) -> None:
    _REFUSAL.about(view_subject(name, view)).write(registry, list(failed))


def last_refusal(registry: Registry, name: str, view: View) -> list[Check]:
    """Give the checks that the view failed when it was last judged."""
    return _REFUSAL.about(view_subject(name, view)).read(registry) or []


def refuse_view(name: str, results: Sequence[CheckResult]) -> None:
    """Raise if any check has failed, and name the way out if all that did can be waived."""
    reason = refusal(results)
    if not reason:
        return
    if all(result.passed or result.check.subject for result in results):
        reason += f'\nIf the change is intended: adloom accept {name} --reason "..."'
    raise DataRefused(reason)


def _time_columns(registry: Registry, view: View, data: ViewData) -> list[TimeColumnChecks]:
    """Prepare the checks of every column of times: the view's timestamp first, and those of its label logs last."""
    assert view.source
    timestamps = {TIME: view.timestamp, CREATED: view.created}
    timestamps |= {known_at(column): label.known_at for column, label in view.labels.items()}
    time_columns = [
        TimeColumnChecks(
            registry,
            view.source,
            timestamp,
            data.files,
            census=census_of_rows(data.rows, column),
            is_feed=bool(view.aggregate),
            can_exclude=column == TIME,
        )
        for column, timestamp in timestamps.items()
        if timestamp
    ]
    for events in data.logs.values():
        census = census_of_rows(events.rows)
        time_columns.append(TimeColumnChecks(registry, events.log.source, events.log.timestamp, events.files, census))
    return time_columns


def _silence_checks(
    silences: SilenceChecks, rows: pl.LazyFrame, census: pl.DataFrame, events: LoggedEvents
) -> list[Check]:
    log = events.log
    hourly_events = events_by_hour(events.rows, [column.target for column in log_key_columns(log)])
    delay = partial(usual_delay, rows, events.rows, log)
    return silences.checks(census, hourly_events, Period(excluded=log.source.exclude), delay)


def _unique_keys_check(rows: pl.LazyFrame, view: View, source: str) -> Check:
    keys = rows.select(view.entity).drop_nulls().collect()
    repeated = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    columns = ", ".join(view.entity)
    example = ", ".join(repeated.row(0)) if len(repeated) else ""
    explanation = (
        f"{source}: {columns} is not unique ({len(repeated):,} keys repeat, first {example}). "
        "Keep one row per key, or give the view a timestamp."
    )
    return Check(
        "repeated keys", columns, found=len(repeated), least=None, most=0, explanation=explanation, place=source
    )
