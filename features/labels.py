"""Labels that are not simply a column: clicks in a later log, and segments in a long table."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from ..infra.errors import DataRefused
from .settings import RESERVED_PREFIX, LabelLog, Table, View, entity_columns
from .sources.columns import INSTANT, LABEL, TIME, Column, log_key_columns, time_column
from .sources.snapshot import FILE, thinned
from .sources.stored_file import LINE
from .store.join import as_of

MAX_MEMBERSHIP_TIMES = 1000
DELAY_SAMPLE = 10_000  # events
_SHOWN = RESERVED_PREFIX + "shown"
_CAME = RESERVED_PREFIX + "came"


def log_columns(log: LabelLog) -> list[Column]:
    return [*log_key_columns(log), time_column(log.timestamp)]


def clicks_from_log(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> pl.Series:
    """Whether an event with the row's key came at or after the row, and within the limit."""
    return first_events(rows, events, log).is_not_null().cast(pl.Int8).alias(LABEL)


def first_events(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> pl.Series:
    """Give the time of the first event with each row's key, at or after the row and within the limit, or null."""
    key = [column.target for column in log_key_columns(log)]
    # With time reversed, that is an as-of join with a TTL.
    backwards = (-pl.col(TIME).to_physical()).cast(INSTANT)
    view = View.model_construct(entity=tuple(key), numeric=(_CAME,), ttl=log.within)
    timed = events.select(*key, backwards, pl.col(TIME).alias(_CAME))
    return as_of(rows.select(*key, backwards).collect(), timed, view)[_CAME]


def usual_delay(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> timedelta:
    """Give the median time from a row to its event."""
    key = [column.target for column in log_key_columns(log)]
    sample = thinned(events.select(*key, TIME), DELAY_SAMPLE)
    view = View.model_construct(entity=tuple(key), numeric=(_SHOWN,), ttl=log.within)
    shown = as_of(sample, rows.select(*key, TIME, pl.col(TIME).to_physical().alias(_SHOWN)), view)[_SHOWN]
    delay = pl.select((sample[TIME].to_physical() - shown).median()).item()
    return timedelta(microseconds=delay or 0)


def is_long(rows: pl.LazyFrame, table: Table, views: dict[str, View]) -> bool:
    """Whether rows are (entity, segment) pairs: they have an entity, and none has two segments."""
    if table.task != "segments" or not (entity_columns(views) or table.row_id):
        return False
    return rows.select(pl.col(LABEL).list.len().max()).collect().item() <= 1


def merge_memberships(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Rows that differ only in their segment are one example."""
    same = [name for name in rows.collect_schema() if name not in (LABEL, FILE, LINE)]
    segments = pl.col(LABEL).explode().drop_nulls().unique(maintain_order=True)
    return rows.group_by(same, maintain_order=True).agg(segments, pl.exclude(*same, LABEL).first())


def with_non_members(rows: pl.LazyFrame, entities: pl.LazyFrame, entity: Sequence[str], source: str) -> pl.LazyFrame:
    """Adds a row without segments for each entity that the table lacks, at each of the table's times."""
    key, everyone = list(entity), entities.select(entity).drop_nulls().unique().sort(entity)
    if TIME in rows.collect_schema():
        times = rows.select(pl.col(TIME).unique().sort()).collect()
        if len(times) > MAX_MEMBERSHIP_TIMES:
            raise DataRefused(
                f"{source} has {len(times):,} distinct times. With label_entities, each time must be a full "
                f"membership list, and there may be {MAX_MEMBERSHIP_TIMES:,}. Round the times with `derive`."
            )
        since = entities.group_by(entity).agg(_since=pl.col(TIME).min())
        everyone = (
            everyone.join(since, on=entity).join(times.lazy(), how="cross").filter(pl.col("_since") <= pl.col(TIME))
        )
        key.append(TIME)
    absent = everyone.select(key).join(rows.select(key), on=key, how="anti").sort(key)
    both = pl.concat([rows, absent], how="diagonal")
    return both.with_columns(pl.col(LABEL).fill_null([]), pl.col(FILE, LINE).fill_null(0))
