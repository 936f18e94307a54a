"""Judges a view's new rows, and keeps its last refusal for `adloom accept`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial

import polars as pl

from ...infra.errors import DataRefused
from ...infra.registry import Registry
from ..labels import usual_delay
from ..settings import LabelLog, View
from ..sources.columns import CREATED, TIME, known_at, log_key_columns, view_columns
from ..sources.periods import Period, census_of_rows
from ..sources.reading import SourceFile
from ..validation.checks import Check, CheckResult, refusal
from ..validation.content import judge_content
from ..validation.entities import Entities
from ..validation.silences import Silences, events_by_hour
from ..validation.times import Times, age_check
from .online import view_id


@dataclass(frozen=True)
class Earlier:
    """What new rows are held to, besides the view's own baseline."""

    rows: pl.LazyFrame | None  # the last accepted copy
    predecessor: View | None  # the definition that is online, if this one is an edit of it


@dataclass(frozen=True)
class LoggedEvents:
    """The well-formed events of a label log that a view counts."""

    log: LabelLog
    files: Sequence[SourceFile]
    rows: pl.LazyFrame


def view_subject(name: str, view: View) -> str:
    return f"view {view_id(name, view)}"


def judge_view(
    registry: Registry,
    name: str,
    view: View,
    files: Sequence[SourceFile],
    rows: pl.LazyFrame,
    *,
    logs: Sequence[LoggedEvents],
    earlier: Earlier,
    present: datetime | None,
) -> list[CheckResult]:
    """Judge well-formed rows. If they pass, they are what the next are held to."""
    from ..validation.expectations import judge

    assert view.source
    subject, is_feed = view_subject(name, view), bool(view.aggregate)
    stamps = [(view.timestamp, TIME), (view.created, CREATED)]
    stamps += [(label.known_at, known_at(column)) for column, label in view.labels.items()]
    times = [
        Times(registry, view.source, timestamp, files, census_of_rows(rows, column), is_feed, column == TIME)
        for timestamp, column in stamps
        if timestamp
    ]
    times += [Times(registry, own.log.source, own.log.timestamp, own.files, census_of_rows(own.rows)) for own in logs]
    if results := judge([check for own in times for check in own.stray_checks(present)]):
        return results  # the other checks would only repeat this fault in other words

    checks = times[0].day_checks() if times else [_unique_keys(rows, view, view.source.name)]
    if present and view.timestamp and view.source.max_age:
        checks.append(age_check(view.source, view.timestamp, rows.select(pl.max(TIME)).collect().item(), present))
    silences = []
    for own in logs:
        assert view.timestamp
        silences.append(Silences(registry, f"view {name}", view.source, view.timestamp, own.log))
        events = events_by_hour(own.rows, [column.target for column in log_key_columns(own.log)])
        delay = partial(usual_delay, rows, own.rows, own.log)
        checks += silences[-1].checks(times[0].census, events, Period(excluded=own.log.source.exclude), delay)
    entities = Entities(registry, subject, view)
    if earlier.rows is not None:
        checks += entities.checks(earlier.rows, rows)
    predecessor = earlier.predecessor and view_subject(name, earlier.predecessor)
    results = judge_content(
        registry, subject, view, files, rows, view_columns(view), keep=True, checks=checks, predecessor=predecessor
    )
    if not refusal(results):
        for passed in (*times, *silences, entities):
            passed.accept()
    return results


def predecessor_of(registry: Registry, name: str, view: View) -> View | None:
    """Give the view's last materialized definition, if that is another one of the same kind of rows."""
    materialized = registry.views().get(name)
    if not materialized:
        return None
    other = View.model_validate(materialized.definition)
    has_same_rows = (other.entity, other.timestamp) == (view.entity, view.timestamp)
    is_alike = has_same_rows and bool(other.aggregate) == bool(view.aggregate)
    return other if other.source and is_alike and other.digest() != view.digest() else None


def record_results(registry: Registry, name: str, view: View, results: Sequence[CheckResult]) -> None:
    record_refusal(registry, name, view, [result.check for result in results if not result.passed])


def record_refusal(registry: Registry, name: str, view: View, failed: Sequence[Check]) -> None:
    registry.set_note(f"refusal/{view_subject(name, view)}", [asdict(check) for check in failed])


def last_refusal(registry: Registry, name: str, view: View) -> list[Check]:
    """Give the checks that the view failed when it was last judged."""
    return [Check(**check) for check in registry.note(f"refusal/{view_subject(name, view)}") or ()]


def refuse_view(name: str, results: Sequence[CheckResult]) -> None:
    """Raise if any check has failed, and name the way out if all that did can be waived."""
    if reason := refusal(results):
        if all(result.passed or result.check.subject for result in results):
            reason += f'\nIf the change is intended: adloom accept {name} --reason "..."'
        raise DataRefused(reason)


def _unique_keys(rows: pl.LazyFrame, view: View, source: str) -> Check:
    keys = rows.select(view.entity).drop_nulls().collect()
    repeated = keys.filter(keys.is_duplicated()).unique(maintain_order=True)
    explanation = (
        f"{source}: {', '.join(view.entity)} is not unique ({len(repeated):,} keys repeat, first "
        f"{', '.join(repeated.row(0)) if len(repeated) else ''}). Keep one row per key, or give the view a timestamp."
    )
    return Check("repeated keys", ", ".join(view.entity), len(repeated), None, 0, explanation, source)
