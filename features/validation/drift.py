"""Compares new data with the data that was accepted before: each new slice with past ones, and the whole with the last.

`slices` cuts the rows up, `statistics` measures them, `limits` and `volume` say how far they may move, and `baselines`
keeps the past.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time

import polars as pl

from ...infra.registry import Registry
from ..settings import Table, View
from ..sources.columns import Column
from ..sources.periods import Period, excluded_times
from .baselines import Baseline, Baselines, Shaping, hash_stored_keys
from .checks import Check, amount, bounds
from .limits import compare
from .slices import Slices, calendar_columns
from .statistics import (
    SHARE_MISSING,
    TYPICAL_SIZE,
    Measurements,
    Reference,
    Statistic,
    measure,
    pooled,
    reference_of,
    sample_of,
    statistics_for,
)
from .volume import is_unusual_volume, least_for_slice, least_for_whole

MIN_ROWS = 30  # in a slice, for it to be judged or learnt from
MIN_PAST_SLICES = 5  # for the newest slice to be judged when nothing was accepted before
HISTORY = 90  # how many past slices, or past sizes of the whole, count


@dataclass(frozen=True)
class _Roles:
    """The part that each slice plays, by name and in order."""

    new: list[str]  # are judged
    trusted: list[str]  # need no judging
    past: list[str]  # those of the trusted that show what is normal


@dataclass(frozen=True)
class _Measured:
    """The statistics that follow from one reference, with their values."""

    reference: Reference
    statistics: list[Statistic]
    by_slice: dict[str, Measurements]

    def whole(self) -> Measurements:
        return pooled(self.by_slice.values(), self.statistics)


class DriftChecks:
    """Makes the checks of drift for one model or view. Call `accept` once the data has passed them."""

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
        until: datetime | None = None,
    ) -> None:
        """`subject` names the baselines. If it has none yet, it starts from those of the subject `predecessor`.

        `files` are the names of the source's files. `extra` statistics need more than the source, as the share of rows
        that a view covers does. `until` is the time after which rows were left out.
        """
        self._registry = registry
        self._subject = subject
        self._columns = columns
        self._files = files
        self._extra = extra
        self._has_steady_volume = isinstance(owner, Table) or bool(owner.aggregate)  # as a feed of events has
        self._has_late_labels = isinstance(owner, Table) and bool(owner.label_delay or not owner.label_column)
        self._period = Period(excluded=excluded_times(owner))
        self._unfinished_day = _unfinished_day(until)
        self._shaping = Shaping.of(owner, columns)

        self._stored = Baselines.load(registry, subject)
        self._stored.name_stored_shaping(owner, self._shaping)
        nearest = self._stored.nearest(self._shaping)
        if nearest is None and predecessor:
            nearest = Baselines.load(registry, predecessor).nearest(self._shaping)
        nearest = nearest or Baseline(shaping=self._shaping, acceptances=0)
        self._earlier_shaping = nearest.shaping
        self._baseline = nearest if nearest.shaping == self._shaping else nearest.under(self._shaping)
        self._next = self._baseline

    def checks(self, rows: pl.LazyFrame, count: int) -> list[Check]:
        """Make the checks of the whole, which has `count` rows, and then those of each new slice."""
        slices = Slices.of(rows, self._columns, self._files)
        accepted = self._accepted_slices(slices)
        roles = self._assign_roles(slices, accepted)

        sample = sample_of(slices.rows, self._columns)
        past_sample = slices.only(sample, roles.past) if roles.past else sample
        measured = self._measure(slices, sample, self._baseline.reference.completed(past_sample, self._columns))

        has_same_period = self._earlier_shaping.period == self._shaping.period
        across_time = measured.statistics  # those that can be compared between different spans of time
        if roles.past or not has_same_period:
            calendar = calendar_columns(past_sample, self._columns)
            across_time = [
                statistic
                for statistic in measured.statistics
                if statistic.column not in calendar or statistic.name in (SHARE_MISSING, TYPICAL_SIZE)
            ]

        checks: list[Check] = []
        if self._baseline.whole and (has_same_period or not accepted):
            checks += self._statistic_checks(
                measured.statistics if has_same_period else across_time,
                measured.whole(),
                past=[self._baseline.whole],
                place=self._shaping.path,
                past_name="the last accepted data",
            )
        checks += self._whole_volume_checks(count)
        if roles.past:
            for name in roles.new:
                checks += self._slice_checks(name, slices, roles, measured, across_time)

        self._next = self._baseline_after(slices, roles, sample, measured, count)
        return self._stored.unwaived(checks)

    def accept(self) -> None:
        """Make the data the baseline that the next data is compared with."""
        hash_stored_keys(self._registry)
        self._stored.with_accepted(self._next).store(self._registry, self._subject)

    def _accepted_slices(self, slices: Slices) -> list[str]:
        """Name the slices that have passed before, and have not changed since."""
        baseline = self._baseline

        def is_unchanged(name: str) -> bool:
            before = baseline.contents.get(name, {})
            now = slices.contents.get(name, {})
            has_same_values = all(before[column] == now[column] for column in before.keys() & now.keys())
            return has_same_values and baseline.slices.get(name) == slices.sizes[name]

        accepted = set(filter(is_unchanged, slices.sizes))
        is_reshaped = self._earlier_shaping != self._shaping
        if is_reshaped and self._earlier_shaping.path == self._shaping.path and len(slices.sizes) > 1:
            # Other settings may change every slice, but not which of them have come since.
            accepted = accepted or set(slices.sizes) & set(baseline.slices)
            if slices.are_days and accepted:
                # A longer window reaches back beyond the first accepted day, and completes that day.
                first_day = min(baseline.slices)
                accepted |= {name for name in slices.sizes if name <= first_day}
        return [name for name in slices.sizes if name in accepted]

    def _assign_roles(self, slices: Slices, accepted: list[str]) -> _Roles:
        """Judge what has not been accepted. If nothing has, judge the newest slice by the rest, if they are enough."""
        names = list(slices.sizes)
        if accepted:
            trusted = accepted
            new = [name for name in names if name not in accepted]
        elif len(names) > MIN_PAST_SLICES:
            trusted = names[:-1]
            new = names[-1:]
        else:
            return _Roles(new=[], trusted=[], past=[])
        normal = [name for name in trusted if name not in self._baseline.odd and slices.sizes[name] >= MIN_ROWS]
        return _Roles(new=new, trusted=trusted, past=normal[-HISTORY:])

    def _measure(self, slices: Slices, sample: pl.DataFrame, reference: Reference) -> _Measured:
        statistics = [*statistics_for(slices.rows.collect_schema(), self._columns, reference), *self._extra]
        return _Measured(reference, statistics, by_slice=measure(slices, sample, statistics))

    def _statistic_checks(
        self,
        statistics: Sequence[Statistic],
        measured: Measurements,
        *,
        past: Sequence[Measurements],
        place: str,
        past_name: str,
    ) -> Iterator[Check]:
        if not _has_enough_rows(measured):
            return
        past = list(filter(_has_enough_rows, past))
        for statistic in statistics:
            comparison = compare(statistic, measured, past)
            if comparison is None:
                continue
            title = f'{statistic.name} of "{statistic.column}"' if statistic.column else statistic.name
            usual = amount(comparison.past_low)
            if comparison.past_low != comparison.past_high:
                usual = bounds(comparison.past_low, comparison.past_high)
            yield Check(
                statistic.name,
                statistic.column,
                found=comparison.value,
                least=comparison.least,
                most=comparison.most,
                explanation=f"{place}: the {title} is {amount(comparison.value)}, where {past_name} had {usual}.",
                place=place,
                subject=self._subject,
                unusual=comparison.is_unusual,
            )

    def _whole_volume_checks(self, count: int) -> Iterator[Check]:
        if volumes := self._past_volumes():
            usual = f"the last accepted data had {amount(volumes[-1])}"
            least = least_for_whole(volumes)
            yield self._volume_check("rows", count, past=volumes, least=least, place=self._shaping.path, usual=usual)

    def _slice_checks(
        self, name: str, slices: Slices, roles: _Roles, measured: _Measured, statistics: Sequence[Statistic]
    ) -> Iterator[Check]:
        """Make the checks of one new slice: of its statistics, and then of its volume."""
        place = f"{self._shaping.path}, {name}" if slices.are_days else name
        past_name = "past days" if slices.are_days else "past files"
        past = [measured.by_slice[other] for other in roles.past]
        yield from self._statistic_checks(
            statistics, measured.by_slice[name], past=past, place=place, past_name=past_name
        )

        if not (self._baseline.slices and self._has_steady_volume and slices.is_complete(name)):
            return
        peers = self._peer_days(name, roles.trusted, slices.sizes) if slices.are_days else roles.past
        for unit, volumes in (("rows", slices.sizes), ("hours of rows", slices.hours)):
            past_volumes = [volumes[peer] for peer in peers]
            if past_volumes and min(past_volumes) > 0:
                least = least_for_slice(past_volumes)
                usual = f"{past_name} lead one to expect at least {amount(least)}"
                yield self._volume_check(unit, volumes[name], past=past_volumes, least=least, place=place, usual=usual)

    def _peer_days(self, name: str, trusted: Sequence[str], sizes: dict[str, int]) -> list[str]:
        """Name the days that a day's volume is compared with: none if the settings cut it short."""
        day = date.fromisoformat(name)
        first_name = min(sizes)  # a window may begin inside it
        lacks_its_end = day == self._unfinished_day or (self._has_late_labels and name == max(sizes))
        if name == first_name or lacks_its_end or self._period.excludes_some_of(day):
            return []
        peers = []
        for other in trusted:
            other_day = date.fromisoformat(other)
            is_cut = (other == first_name and len(trusted) > 1) or self._period.excludes_some_of(other_day)
            # A tiny Sunday says what Sundays may be, and nothing of other days.
            is_informative = sizes[other] >= MIN_ROWS or other_day.weekday() == day.weekday()
            if is_informative and not is_cut and other not in self._baseline.odd:
                peers.append(other)
        # A day that is delivered late, or again, is compared with the level of its own time.
        earlier = [other for other in peers if other < name]
        return (earlier if len(earlier) >= MIN_PAST_SLICES else peers)[-HISTORY:]

    def _volume_check(
        self, unit: str, volume: float, *, past: Sequence[float], least: float, place: str, usual: str
    ) -> Check:
        return Check(
            unit,
            None,
            found=volume,
            least=least,
            most=None,
            explanation=f"{place}: {amount(volume)} {unit}, where {usual}. Is it cut short?",
            place=place,
            subject=self._subject,
            unusual=is_unusual_volume(volume, past),
        )

    def _past_volumes(self) -> list[int]:
        return [volume for volume in self._baseline.volumes if volume >= MIN_ROWS]

    def _baseline_after(
        self, slices: Slices, roles: _Roles, sample: pl.DataFrame, measured: _Measured, count: int
    ) -> Baseline:
        """Build the baseline that this data leaves if it passes."""
        before = self._baseline
        after = before.model_copy()
        after.slices = slices.sizes
        after.contents = slices.contents
        after.acceptances += 1
        if self._stored.once:  # the data says nothing of what is normal
            after.odd = [*before.odd, *roles.new][-HISTORY:]
            return after

        if before.whole or roles.past:  # so the reference came from older data
            reference = reference_of(sample, self._columns)
            if reference != measured.reference:
                measured = self._measure(slices, sample, reference)
        after.reference = measured.reference
        after.whole = measured.whole()

        volumes = self._past_volumes()
        if volumes and count < least_for_whole(volumes):
            # A fall that had to be accepted sets a new level, and is no reason to let the next one pass.
            after.volumes = [count]
        else:
            after.volumes = [*before.volumes, count][-HISTORY:]
        return after


def _unfinished_day(until: datetime | None) -> date | None:
    """Give the day that a period ends inside, or None if it has no end or ends with a day."""
    if until is None:
        return None
    until = until.astimezone(UTC)
    return until.date() if until.time() < time.max else None


def _has_enough_rows(measured: Measurements) -> bool:
    return (measured["rows"] or 0) >= MIN_ROWS
