"""What replicas have counted. Each adds to the same rows, so totals hold across replicas and restarts."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from typing import NamedTuple

from .clock import database_time
from .registry import Registry
from .tables import traffic

Counts = dict[str, Sequence[float]]  # a histogram, or a single number, by name
PERIOD = timedelta(minutes=5)
LIFETIME = datetime(1970, 1, 1, tzinfo=UTC)  # the period of the row that holds a version's totals


class PeriodCounts(NamedTuple):
    period: datetime  # its start
    version: int
    counts: Counts


def total(parts: Iterable[Counts]) -> Counts:
    """Add up counts, name by name and bin by bin."""
    counts: Counts = {}
    for part in parts:
        for name, values in part.items():
            counts[name] = [a + b for a, b in zip_longest(counts.get(name, ()), values, fillvalue=0)]
    return counts


def add_counts(registry: Registry, model: str, version: int, counts: Counts) -> None:
    """Add to a version's totals, and to its counts of the current period."""
    current_period = LIFETIME + (registry.time() - LIFETIME) // PERIOD * PERIOD
    with registry.engine.begin() as db:
        for period in (LIFETIME, current_period):
            key = {"model": model, "version": version, "period": period}
            # Writing first takes the row's lock, so that no other replica adds to it in between.
            insert = registry.insert(traffic).values(**key, counts={})
            claim = insert.on_conflict_do_update(index_elements=key, set_=key)
            earlier = db.execute(claim.returning(traffic.c.counts)).scalar_one()
            db.execute(traffic.update().filter_by(**key).values(counts=total([earlier, counts])))


def lifetime_counts(registry: Registry, model: str, versions: Iterable[int]) -> dict[int, Counts]:
    """Return the totals of some versions, by number."""
    query = traffic.select().filter_by(model=model, period=LIFETIME).where(traffic.c.version.in_(versions))
    return {row.version: row.counts for row in registry.read(query)}


def recent_counts(registry: Registry, model: str, span: timedelta) -> list[PeriodCounts]:
    """Return each version's counts in the periods that reach into the last `span`, oldest first."""
    query = traffic.select().filter_by(model=model).where(traffic.c.period > database_time(-span - PERIOD))
    return [
        PeriodCounts(row.period, row.version, row.counts) for row in registry.read(query.order_by(traffic.c.period))
    ]


def recent_total(registry: Registry, model: str, span: timedelta, version: int | None = None) -> Counts:
    """Add up a model's counts over the last `span`: those of one version, or by default of all."""
    return total(part.counts for part in recent_counts(registry, model, span) if version in (None, part.version))


def forget_counts(registry: Registry, model: str, before: datetime) -> None:
    """Delete the periods before a time. The totals stay."""
    registry.write(
        traffic.delete().filter_by(model=model).where(traffic.c.period > LIFETIME, traffic.c.period < before)
    )
