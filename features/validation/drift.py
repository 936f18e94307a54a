"""Checks that follow from the data accepted before: each new slice against past ones, and the whole against the last.

A slice is a day or, without a timestamp, a file. Limits lie beyond the extremes of the past, so a
feed that varies a lot may go on doing so.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any

import polars as pl

from ...infra.registry import Registry
from ..settings import Table, View
from ..sources.columns import TIME, Column
from ..sources.periods import Period, excluded_times
from ..sources.snapshot import FILE
from .baselines import Baseline, Baselines, Shaping, hash_stored_keys
from .checks import Check, amount, bounds
from .statistics import SLICE, Reference, Statistic, Values, measure, pooled, reference_of, sample_of, statistics_for
from .volume import least_for_slice, least_for_whole

FEWEST_ROWS = 30  # in a slice, for it to be judged or learnt from
FEWEST_SLICES = 5  # of history, for the newest to be judged when nothing was accepted before
HISTORY = 90  # slices
ERRORS = 4  # standard errors of slack


class Drift:
    """Judges the rows of one model or view, and remembers them if they pass."""

    def __init__(
        self,
        registry: Registry,
        subject: str,
        owner: Table | View,
        columns: Sequence[Column],
        *,
        files: Sequence[str],
        extra: Sequence[Statistic] = (),
        predecessor: str | None = None,
    ) -> None:
        """`subject` names the baselines. If it has none yet, it starts from those of its `predecessor`.

        `extra` statistics come from outside the source, as join coverage does.
        """
        self.registry = registry
        self.subject = subject
        self.columns = columns
        self.files = files
        self.extra = extra
        self.is_steady = isinstance(owner, Table) or bool(owner.aggregate)  # each day should bring about as many rows
        self.has_late_labels = isinstance(owner, Table) and bool(owner.label_delay or not owner.label_column)
        self.period = Period(excluded=excluded_times(owner))
        self.shaping = Shaping.of(owner, columns)
        self.stored = Baselines.load(registry, subject)
        self.stored.name_stored_shaping(owner, self.shaping)
        nearest = self.stored.nearest(self.shaping)
        if nearest is None and predecessor:
            nearest = Baselines.load(registry, predecessor).nearest(self.shaping)
        self.nearest = nearest or Baseline(shaping=self.shaping, acceptances=0)
        self.is_reshaped = self.nearest.shaping != self.shaping
        self.old = self.nearest.under(self.shaping) if self.is_reshaped else self.nearest
        self._next = self.old

    def checks(self, rows: pl.LazyFrame, count: int) -> list[Check]:
        old, columns, source = self.old, self.columns, self.shaping.path
        schema, timed = rows.collect_schema(), TIME in rows.collect_schema()
        rows = rows.with_columns((pl.col(TIME).dt.date() if timed else pl.col(FILE)).alias(SLICE))
        span = (pl.col(TIME).max() - pl.col(TIME).min()).dt.total_seconds() / 3600 if timed else pl.lit(0)
        extents = rows.group_by(SLICE).agg(rows=pl.len(), hours=span).sort(SLICE).collect()
        names = {key: str(key if timed else self.files[key]) for key in extents[SLICE]}
        sizes, hours = (dict(zip(names.values(), extents[column], strict=True)) for column in ("rows", "hours"))
        contents = {names[key]: own for key, own in _contents(rows, columns).items()} if len(names) > 1 else {}

        known = self._accepted_slices(sizes, contents, timed)
        new = [name for name in sizes if name not in known]
        has_same_period = self.nearest.shaping.period == self.shaping.period
        judges_whole = bool(old.whole) and (has_same_period or not known)
        if not known:  # the newest is judged against the rest, if they are enough
            known, new = (new[:-1], new[-1:]) if len(new) > FEWEST_SLICES else ([], [])
        past = [name for name in known if name not in old.odd and sizes[name] >= FEWEST_ROWS][-HISTORY:]

        sample, checks = sample_of(rows, columns), []

        def measured(reference: Reference) -> tuple[list[Statistic], dict[str, Values]]:
            statistics = [*statistics_for(schema, columns, reference), *self.extra]
            return statistics, {names[key]: values for key, values in measure(rows, sample, statistics).items()}

        learnt = sample.filter(pl.col(SLICE).is_in([key for key in names if names[key] in past])) if past else sample
        reference = old.reference.completed(learnt, columns)
        statistics, slices = measured(reference)
        calendar = _calendar_columns(learnt, columns) if past or not has_same_period else set()
        by_slice = [s for s in statistics if s.column not in calendar or s.name in ("share missing", "typical size")]
        if judges_whole:
            whole = pooled(list(slices.values()), statistics)
            comparable = statistics if has_same_period else by_slice
            checks += self._compare(comparable, whole, [old.whole], source, "the last accepted data had")
        if volumes := [volume for volume in old.volumes if volume >= FEWEST_ROWS]:
            usual = f"the last accepted data had {amount(volumes[-1])}"
            checks.append(self._volume("rows", count, volumes, least_for_whole(volumes), source, usual))
        for name in new if past else ():
            place, unit = (f"{source}, {name}", "days") if timed else (name, "files")
            checks += self._compare(by_slice, slices[name], [slices[n] for n in past], place, f"past {unit} had")
            if not (old.slices and self.is_steady and _is_complete(rows, name, list(sizes), timed)):
                continue
            peers = self._days_like(name, known, sizes) if timed else past
            for measure_of, own in (("rows", sizes), ("hours of rows", hours)):
                amounts = [own[peer] for peer in peers]
                if amounts and min(amounts) > 0:
                    least = least_for_slice(amounts)
                    usual = f"past {unit} lead one to expect at least {amount(least)}"
                    checks.append(self._volume(measure_of, own[name], amounts, least, place, usual))

        self._next = old.model_copy(update={"slices": sizes, "contents": contents, "acceptances": old.acceptances + 1})
        if self.stored.once:
            self._next.odd = [*old.odd, *new][-HISTORY:]
        else:
            if (fresh := reference_of(sample, columns) if old.whole or past else reference) != reference:
                statistics, slices = measured(fresh)
            self._next.reference, self._next.whole = fresh, pooled(list(slices.values()), statistics)
            # A fall that had to be accepted sets a new level, and is no reason to let the next one pass.
            starts_anew = bool(volumes) and count < least_for_whole(volumes)
            self._next.volumes = [count] if starts_anew else [*old.volumes, count][-HISTORY:]
        return self.stored.unwaived(checks)

    def accept(self) -> None:
        """Once the data has passed, it is what the next is held to."""
        hash_stored_keys(self.registry)
        self.stored.with_accepted(self._next).store(self.registry, self.subject)

    def _days_like(self, name: str, known: Sequence[str], sizes: dict[str, int]) -> list[str]:
        """Name the days whose volume a day is held to. There are none if a window, `exclude` or a delay cuts it."""
        first, day = min(sizes), date.fromisoformat(name)
        if name == first or (name == max(sizes) and self.has_late_labels) or self.period.excludes_some_of(day):
            return []
        peers = []
        for other in known:
            other_day = date.fromisoformat(other)
            is_cut = (other == first and len(known) > 1) or self.period.excludes_some_of(other_day)
            # A tiny Sunday says what Sundays may be, and nothing of other days.
            is_telling = sizes[other] >= FEWEST_ROWS or other_day.weekday() == day.weekday()
            if is_telling and not is_cut and other not in self.old.odd:
                peers.append(other)
        # A day that is delivered late, or again, is held to the level of its own time.
        earlier = [other for other in peers if other < name]
        return (earlier if len(earlier) >= FEWEST_SLICES else peers)[-HISTORY:]

    def _accepted_slices(self, sizes: dict[str, int], contents: dict[str, dict[str, int]], timed: bool) -> list[str]:
        """Name the slices that need no judging, and that the others are held to."""
        old = self.old

        def is_unchanged(name: str) -> bool:
            before = old.contents.get(name, {})
            same = all(before.get(column, own) == own for column, own in contents.get(name, {}).items())
            return same and old.slices.get(name) == sizes[name]

        known = set(filter(is_unchanged, sizes))
        if self.is_reshaped and self.nearest.shaping.path == self.shaping.path and len(sizes) > 1:
            # Other settings may change every slice, but not which of them have come since.
            known = known or set(sizes) & set(old.slices)
            if timed and known:  # a longer window reaches back beyond the first accepted day, and completes that
                first = min(old.slices)
                known |= {name for name in sizes if name <= first}
        return [name for name in sizes if name in known]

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

    def _volume(self, unit: str, found: float, past: Sequence[float], least: float, place: str, usual: str) -> Check:
        explanation = f"{place}: {amount(found)} {unit}, where {usual}. Is it cut short?"
        unusual = not min(past) * 0.9 <= found <= max(past) * 1.3
        return Check(unit, None, found, least, None, explanation, place, self.subject, unusual)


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
    """The last day may still be filling, unless it is over and came in its own files."""
    if not timed or name != names[-1]:
        return True
    if name >= str(datetime.now(UTC).date()):
        return False
    days = rows.group_by(FILE).agg(first=pl.col(SLICE).min().cast(pl.String), last=pl.col(SLICE).max().cast(pl.String))
    return (days.filter(pl.col("last") == name).collect()["first"] == name).all()
