"""Checks that neither a view's new data nor a new present takes the features of most of its entities."""

from datetime import datetime

import polars as pl
from pydantic import Field

from ...infra.registry import Registry
from ..settings import View
from ..sources.columns import TIME
from ..sources.snapshot import count_rows
from .checks import Check
from .records import CheckMemory

MIN_ENTITIES = 10  # for their loss to be judged
MAX_LOST_SHARE = 0.5
TURNOVER_SLACK = 0.15  # the share that may be lost beyond a view's usual turnover
REMEMBERED_REFRESHES = 7


class EntityRecord(CheckMemory):
    turnover: list[float] = Field(default_factory=list)  # at each refresh, the share of entities that others replaced


class EntityChecks:
    """Makes the check of lost entities for one view. Call `accept` once the data has passed it."""

    def __init__(self, registry: Registry, subject: str, view: View) -> None:
        self._registry = registry
        self._subject = f"entities of {subject}"
        self._view = view
        self._record = EntityRecord.load(registry, self._subject)
        self._turnover = self._record.turnover

    def checks(self, accepted: pl.LazyFrame, rows: pl.LazyFrame) -> list[Check]:
        """Compare the entities of new rows with those of the last accepted copy.

        Both are counted at the time of the accepted data, so rows that merely grow old are not lost.
        """
        view = self._view
        assert view.source
        then = accepted.select(pl.col(TIME).max()).collect().item() if view.ttl else None
        before = living_entities(accepted, view, then).collect()
        after = living_entities(rows, view, then).collect()
        if len(before) < MIN_ENTITIES:
            return []
        kept = len(before.join(after, on=view.entity, how="semi"))
        lost = len(before) - kept
        added = len(after) - kept
        if not self._record.once:
            replaced = min(lost, added)
            self._turnover = [*self._turnover, replaced / len(before)][-REMEMBERED_REFRESHES:]

        # In a view whose entities always come and go, as many may go as come.
        usual_turnover = min(max(self._record.turnover, default=0), added / len(before))
        suspects = "its keys or its times" if view.ttl else "its keys"
        check = Check(
            "share of entities lost",
            None,
            found=lost / len(before),
            least=None,
            most=max(MAX_LOST_SHARE, usual_turnover + TURNOVER_SLACK),
            explanation=(
                f"{view.source.name}: {lost:,} of the view's {len(before):,} entities would lose their features. "
                f"Is it cut short, or have {suspects} changed?"
            ),
            place=view.source.name,
            subject=self._subject,
        )
        return self._record.unwaived([check])

    def accept(self) -> None:
        """Remember the data's turnover."""
        EntityRecord(turnover=self._turnover).store(self._registry, self._subject)


def expiry_checks(
    subject: str, view: View, rows: pl.LazyFrame, *, online: int, then: datetime, present: datetime
) -> list[Check]:
    """Compare the entities that the same rows give at two presents. `online` is how many were stored at the first."""
    assert view.source

    def count_at(instant: datetime) -> int:
        return count_rows(living_entities(rows.filter(pl.col(TIME) <= instant), view, instant))

    before = min(count_at(then), online)
    if before < MIN_ENTITIES:
        return []
    after = count_at(present)
    check = Check(
        "share of entities expired",
        None,
        found=max(0, 1 - after / before),
        least=None,
        most=MAX_LOST_SHARE,
        explanation=(
            f"{view.source.name}: moving the present from {then:%F %T} to {present:%F %T} UTC would leave {after:,} of "
            f"the view's {before:,} entities online. Deliver rows for that time, or check the project's `now`."
        ),
        place=view.source.name,
        subject=subject,
    )
    return [check]


def living_entities(rows: pl.LazyFrame, view: View, instant: datetime | None) -> pl.LazyFrame:
    """Give the keys that have a row which is not past its TTL at an instant."""
    if view.ttl and instant:
        rows = rows.filter(pl.col(TIME) >= instant - view.ttl)
    return rows.select(view.entity).drop_nulls().unique()
