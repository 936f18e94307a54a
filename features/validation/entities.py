"""Checks that neither a view's new data nor a new present takes the features of most of its entities."""

from datetime import datetime

import polars as pl
from pydantic import Field

from ...infra.registry import Registry
from ..settings import View
from ..sources.columns import TIME
from ..sources.snapshot import count_rows
from .checks import Check
from .records import Record

FEWEST_ENTITIES = 10  # for their loss to be judged
MOST_LOST = 0.5
TURNOVER_SLACK = 0.15
REMEMBERED = 7  # refreshes


class EntityRecord(Record):
    turnover: list[float] = Field(default_factory=list)  # at each refresh, the share of entities that others replaced


class Entities:
    def __init__(self, registry: Registry, subject: str, view: View) -> None:
        self.registry = registry
        self.subject = f"entities of {subject}"
        self.view = view
        self._record = EntityRecord.load(registry, self.subject)
        self._turnover = self._record.turnover

    def checks(self, accepted: pl.LazyFrame, rows: pl.LazyFrame) -> list[Check]:
        """Both are counted at the time of the accepted data, so rows that merely grow old are not lost."""
        view = self.view
        assert view.source
        then = accepted.select(pl.col(TIME).max()).collect().item() if view.ttl else None
        before = living_entities(accepted, view, then).collect()
        after = living_entities(rows, view, then).collect()
        if len(before) < FEWEST_ENTITIES:
            return []
        kept = len(before.join(after, on=view.entity, how="semi"))
        lost = len(before) - kept
        if not self._record.once:
            replaced = min(lost, len(after) - kept)
            self._turnover = [*self._turnover, replaced / len(before)][-REMEMBERED:]
        # In a view whose entities always come and go, as many may go as come.
        usual = min(max(self._record.turnover, default=0), (len(after) - kept) / len(before))
        most = max(MOST_LOST, usual + TURNOVER_SLACK)
        explanation = (
            f"{view.source.name}: {lost:,} of the view's {len(before):,} entities would lose their features. "
            f"Is it cut short, or have its keys{' or its times' if view.ttl else ''} changed?"
        )
        share = lost / len(before)
        check = Check("share of entities lost", None, share, None, most, explanation, view.source.name, self.subject)
        return self._record.unwaived([check])

    def accept(self) -> None:
        EntityRecord(turnover=self._turnover).store(self.registry, self.subject)


def expiry_checks(
    subject: str, view: View, rows: pl.LazyFrame, *, online: int, then: datetime, present: datetime
) -> list[Check]:
    """Compare the entities that the same rows give at two presents. `online` is how many were stored at the first."""
    assert view.source
    before, after = (
        count_rows(living_entities(rows.filter(pl.col(TIME) <= instant), view, instant)) for instant in (then, present)
    )
    before = min(before, online)
    if before < FEWEST_ENTITIES:
        return []
    explanation = (
        f"{view.source.name}: moving the present from {then:%F %T} to {present:%F %T} UTC would leave {after:,} of "
        f"the view's {before:,} entities online. Deliver rows for that time, or check the project's `now`."
    )
    share = max(0, 1 - after / before)
    return [Check("share of entities expired", None, share, None, MOST_LOST, explanation, view.source.name, subject)]


def living_entities(rows: pl.LazyFrame, view: View, instant: datetime | None) -> pl.LazyFrame:
    """Give the keys that have a row which is not past its TTL at an instant."""
    if view.ttl and instant:
        rows = rows.filter(pl.col(TIME) >= instant - view.ttl)
    return rows.select(view.entity).drop_nulls().unique()
