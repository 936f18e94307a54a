"""Checks that follow from the data accepted before: each new slice against past ones, and the whole against the last.

A slice is a day or, without a timestamp, a file. Limits lie beyond the extremes of the past, so a
feed that varies a lot may go on doing so.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import pstdev
from typing import Any

import polars as pl
from pydantic import BaseModel

from ...infra.registry import Registry
from ..sources.columns import TIME, Column
from ..sources.snapshot import FILE, thinned
from .checks import Check, amount, bounds
from .statistics import SAMPLE_ROWS, SLICE, Reference, Statistic, Values, measure, pooled, reference_of, statistics_for

FEWEST_ROWS = 30  # in a slice, for it to be judged or learnt from
FEWEST_SLICES = 5  # of history, for the newest to be judged when nothing was accepted before
HISTORY = 90  # slices
ERRORS = 4  # standard errors of slack
LEAST_VOLUME = 0.7  # of the smallest before, for a feed that is steady
VOLUME_SPREADS = 4  # or so many standard deviations of the logarithm below it, for one that is not


class Baseline(BaseModel):
    """What is remembered of a source's last accepted data."""

    settings: str = ""  # a digest of those that decide which rows there are
    reference: Reference = Reference()
    whole: Values = {}
    volumes: list[int] = []
    slices: dict[str, int] = {}  # rows
    contents: dict[str, dict[str, int]] = {}  # by slice, a hash of each column
    odd: list[str] = []  # slices accepted for one run, which say nothing of what is normal
    waived: list[tuple[str, str | None]] = []  # checks and their columns, until data next passes
    once: bool = False


@dataclass
class Drift:
    """`subject` names the baseline. `extra` statistics come from outside the source, as join coverage does."""

    registry: Registry
    subject: str
    source: str
    settings: str
    files: Sequence[str]
    steady: bool = True  # whether each day should bring about as many rows
    extra: Sequence[Statistic] = ()
    _next: Baseline = field(default_factory=Baseline)

    def checks(self, rows: pl.LazyFrame, count: int, columns: Sequence[Column]) -> list[Check]:
        old = Baseline.model_validate(self.registry.note(f"baseline/{self.subject}") or {})
        if old.settings != self.settings:
            old = Baseline(settings=self.settings, waived=old.waived, once=old.once)
        schema, timed = rows.collect_schema(), TIME in rows.collect_schema()
        rows = rows.with_columns((pl.col(TIME).dt.date() if timed else pl.col(FILE)).alias(SLICE))
        span = (pl.col(TIME).max() - pl.col(TIME).min()).dt.total_seconds() / 3600 if timed else pl.lit(0)
        extents = rows.group_by(SLICE).agg(rows=pl.len(), hours=span).sort(SLICE).collect()
        names = {key: str(key if timed else self.files[key]) for key in extents[SLICE]}
        sizes, hours = (dict(zip(names.values(), extents[column], strict=True)) for column in ("rows", "hours"))
        contents = {names[key]: own for key, own in _contents(rows, columns).items()} if len(names) > 1 else {}

        def is_unchanged(name: str) -> bool:
            before = old.contents.get(name, {})
            same = all(before.get(column, own) == own for column, own in contents.get(name, {}).items())
            return same and old.slices.get(name) == sizes[name]

        known = list(filter(is_unchanged, sizes))
        new = [name for name in sizes if name not in known]
        if not known:  # the newest is judged against the rest, if they are enough
            known, new = (new[:-1], new[-1:]) if len(new) > FEWEST_SLICES else ([], [])
        past = [name for name in known if name not in old.odd and sizes[name] >= FEWEST_ROWS][-HISTORY:]

        sample, checks = thinned(rows, SAMPLE_ROWS), []

        def measured(reference: Reference) -> tuple[list[Statistic], dict[str, Values]]:
            statistics = [*statistics_for(schema, columns, reference), *self.extra]
            return statistics, {names[key]: values for key, values in measure(rows, sample, statistics).items()}

        learnt = sample.filter(pl.col(SLICE).is_in([key for key in names if names[key] in past])) if past else sample
        reference = old.reference if old.whole else reference_of(learnt, columns)
        statistics, slices = measured(reference)
        whole = pooled(list(slices.values()), statistics)
        if old.whole:
            checks += self._compare(statistics, whole, [old.whole], self.source, "the last accepted data had")
            checks += self._volume(
                "rows", count, [v for v in old.volumes if v >= FEWEST_ROWS], self.source, "earlier accepted data"
            )
        calendar = _calendar_columns(learnt, columns) if past else set()
        by_slice = [s for s in statistics if s.column not in calendar or s.name in ("share missing", "typical size")]
        for name in new if past else ():
            place, unit = (f"{self.source}, {name}", "days") if timed else (name, "files")
            checks += self._compare(by_slice, slices[name], [slices[n] for n in past], place, f"past {unit} had")
            if old.whole and self.steady and _is_complete(rows, name, list(sizes), timed):
                for measure_of, own in (("rows", sizes), ("hours of rows", hours)):
                    checks += self._volume(measure_of, own[name], [own[n] for n in past], place, f"past {unit}")

        self._next = old.model_copy(update={"slices": sizes, "contents": contents, "waived": [], "once": False})
        if old.once:
            self._next.odd = [*old.odd, *new][-HISTORY:]
        else:
            if (fresh := reference_of(sample, columns) if old.whole or past else reference) != reference:
                statistics, slices = measured(fresh)
            self._next.reference, self._next.whole = fresh, pooled(list(slices.values()), statistics)
            self._next.volumes = [*old.volumes, count][-HISTORY:]
        return [check for check in checks if (check.check, check.column) not in old.waived]

    def accept(self) -> None:
        """Once the data has passed, it is what the next is held to."""
        self.registry.set_note(f"baseline/{self.subject}", self._next.model_dump(mode="json"))

    def _compare(
        self, statistics: Sequence[Statistic], found: Values, past: Sequence[Values], place: str, before: str
    ) -> Iterator[Check]:
        past = [values for values in past if (values["rows"] or 0) >= FEWEST_ROWS]
        for statistic in statistics if (found["rows"] or 0) >= FEWEST_ROWS else ():
            value = found[statistic.key]
            seen = [(own, values) for values in past if (own := values.get(statistic.key)) is not None]
            if value is None or not seen:
                continue
            (low, at_low), (high, at_high) = min(seen, key=lambda p: p[0]), max(seen, key=lambda p: p[0])
            # One past value has its own sampling error. The extremes of many already include it.
            below, above = (
                ERRORS * math.hypot(statistic.error(v, found), statistic.error(v, at) / len(seen))
                for v, at in ((low, at_low), (high, at_high))
            )
            # Towards zero a rate's error shrinks, so the usual one is too generous there.
            least = statistic.widened(low, -1) - below / (2 if statistic.kind in ("rate", "odds") else 1)
            most = statistic.widened(high, 1) + above
            unusual = not low - below - (low - least) / 20 <= value <= high + above + (most - high) / 20
            if statistic.name == "share missing" and value == 1 and high < 0.98:
                most = min(most, 0.999)
            if statistic.kind == "scale":
                value, least, most, low, high = (10 ** min(v, 300) for v in (value, least, most, low, high))
            about = f' of "{statistic.column}"' * bool(statistic.column)
            usual = amount(low) if low == high else bounds(low, high)
            explanation = f"{place}: the {statistic.name}{about} is {amount(value)}, where {before} {usual}."
            yield Check(
                statistic.name, statistic.column, value, max(least, 0), most, explanation, place, self.subject, unusual
            )

    def _volume(self, unit: str, found: float, past: Sequence[float], place: str, before: str) -> Iterator[Check]:
        if past and min(past) > 0:
            least = min(past) * min(LEAST_VOLUME, math.exp(-VOLUME_SPREADS * pstdev(map(math.log, past))))
            explanation = (
                f"{place}: {amount(found)} {unit}, where {before} had at least {amount(min(past))}. Is it cut short?"
            )
            unusual = not min(past) * 0.9 <= found <= max(past) * 1.3
            yield Check(unit, None, found, least, None, explanation, place, self.subject, unusual)


def _contents(rows: pl.LazyFrame, columns: Sequence[Column]) -> dict[Any, dict[str, int]]:
    """Polars' hash may differ in another release. Every slice then counts as new, once."""
    sums = ((pl.col(column.target).hash() % (1 << 24)).sum() for column in columns)
    return {row.pop(SLICE): row for row in rows.group_by(SLICE).agg(sums).collect().iter_rows(named=True)}


def _calendar_columns(sample: pl.DataFrame, columns: Sequence[Column]) -> set[str]:
    """Those that hardly vary inside a slice, such as the month. A new value of one is no fault."""
    distinct = sample.group_by(SLICE).agg(pl.col(c.target).n_unique() for c in columns if not c.nested).drop(SLICE)
    calendar = {name for name in distinct.columns if (distinct[name] == 1).sum() > 0.8 * len(distinct)}
    return {column.name for column in columns if column.target in calendar}


def _is_complete(rows: pl.LazyFrame, name: str, names: Sequence[str], timed: bool) -> bool:
    """A window cuts into the first day. The last may still be filling, unless it is over and came in its own files."""
    if not timed or name not in (names[0], names[-1]):
        return True
    if name == names[0] or name >= str(datetime.now(UTC).date()):
        return False
    days = rows.group_by(FILE).agg(first=pl.col(SLICE).min().cast(pl.String), last=pl.col(SLICE).max().cast(pl.String))
    return (days.filter(pl.col("last") == name).collect()["first"] == name).all()


def waive(registry: Registry, checks: Sequence[Check], once: bool) -> None:
    """Let these failed checks pass the next time. Unless `once`, that data then sets what is normal."""
    for subject in {check.subject for check in checks if check.subject}:
        baseline = Baseline.model_validate(registry.note(f"baseline/{subject}") or {})
        baseline.waived += [(check.check, check.column) for check in checks if check.subject == subject]
        baseline.once = once
        registry.set_note(f"baseline/{subject}", baseline.model_dump(mode="json"))
