"""What replicas have counted. Each adds to the same rows, so totals hold across replicas and restarts."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import zip_longest

from .clock import database_time
from .registry import Registry
from .tables import traffic

Counts = dict[str, Sequence[float]]  # a histogram, or a single number, by name
PERIOD = timedelta(minutes=5)
LIFETIME = datetime(1970, 1, 1, tzinfo=UTC)  # the period of the row that holds a version's totals


def total(parts: Iterable[Counts]) -> Counts:
    counts: Counts = {}
    for part in parts:
        for name, values in part.items():
            counts[name] = [a + b for a, b in zip_longest(counts.get(name, ()), values, fillvalue=0)]
    return counts


def add_counts(registry: Registry, model: str, version: int, counts: Counts) -> None:
    current_period = LIFETIME + (registry.time() - LIFETIME) // PERIOD * PERIOD
    with registry.engine.begin() as db:
        for period in (LIFETIME, current_period):
            key = {"model": model, "version": version, "period": period}
            # Writing first takes the row's lock, so that no other replica adds to it in between.
            claim = (
                registry.insert(traffic).values(**key, counts={}).on_conflict_do_update(index_elements=key, set_=key)
            )
            earlier = db.execute(claim.returning(traffic.c.counts)).scalar_one()
            db.execute(traffic.update().filter_by(**key).values(counts=total([earlier, counts])))


def lifetime_counts(registry: Registry, model: str, versions: Iterable[int]) -> dict[int, Counts]:
    query = traffic.select().filter_by(model=model, period=LIFETIME).where(traffic.c.version.in_(versions))
    return {row.version: row.counts for row in registry.read(query)}


def recent_counts(registry: Registry, model: str, span: timedelta) -> list[tuple[datetime, int, Counts]]:
    """The periods that reach into the last `span`, oldest first, each with a version and its counts."""
    query = traffic.select().filter_by(model=model).where(traffic.c.period > database_time(-span - PERIOD))
    return [(row.period, row.version, row.counts) for row in registry.read(query.order_by(traffic.c.period))]


def forget_counts(registry: Registry, model: str, before: datetime) -> None:
    registry.write(
        traffic.delete().filter_by(model=model).where(traffic.c.period > LIFETIME, traffic.c.period < before)
    )
