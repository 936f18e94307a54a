"""Labels that are not simply a column: clicks in a later log, and segments in a long table."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from ..infra.errors import DataRefused
from .point_in_time.join import AsOfIndex
from .settings import RESERVED_PREFIX, LabelLog, Table, View, entity_columns
from .sources.columns import LABEL, TIME, Column, log_key_columns, time_column
from .sources.file_formats.stored_file import LINE
from .sources.snapshot import FILE, evenly_spaced_rows
from .values.times import INSTANT

MAX_MEMBERSHIP_TIMES = 1000
DELAY_SAMPLE = 10_000  # events
_ROW_TIME = RESERVED_PREFIX + "row_time"
_EVENT_TIME = RESERVED_PREFIX + "event_time"
_FIRST_SEEN = RESERVED_PREFIX + "first_seen"


def log_columns(log: LabelLog) -> list[Column]:
    """List the columns that are read from a label log: its key and its time."""
    return [*log_key_columns(log), time_column(log.timestamp)]


def clicks_from_log(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> pl.Series:
    """Label each row 1 if an event with its key came at or after it, within the log's limit, and otherwise 0."""
    return first_events(rows, events, log).is_not_null().cast(pl.Int8).alias(LABEL)


def first_events(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> pl.Series:
    """Give the time of the first event with each row's key, at or after the row and within the limit, or null."""
    key = [column.target for column in log_key_columns(log)]
    # With time reversed, that is an as-of join with a TTL.
    reversed_time = (-pl.col(TIME).to_physical()).cast(INSTANT)
    reversed_events = events.select(*key, reversed_time, pl.col(TIME).alias(_EVENT_TIME)).drop_nulls(key)
    index = AsOfIndex(reversed_events.collect(), entity=key, columns=[_EVENT_TIME], ttl=log.within)
    return index.look_up(rows.select(*key, reversed_time).collect())[_EVENT_TIME]


def usual_delay(rows: pl.LazyFrame, events: pl.LazyFrame, log: LabelLog) -> timedelta:
    """Give the median time from a row to its event."""
    key = [column.target for column in log_key_columns(log)]
    sample = evenly_spaced_rows(events.select(*key, TIME), DELAY_SAMPLE)
    timed_rows = rows.select(*key, TIME, pl.col(TIME).to_physical().alias(_ROW_TIME)).drop_nulls(key)
    index = AsOfIndex(timed_rows.collect(), entity=key, columns=[_ROW_TIME], ttl=log.within)
    delays = sample[TIME].to_physical() - index.look_up(sample)[_ROW_TIME]
    return timedelta(microseconds=pl.select(delays.median()).item() or 0)


def is_long(rows: pl.LazyFrame, table: Table, views: dict[str, View]) -> bool:
    """Say whether rows are (entity, segment) pairs: they have an entity, and none has two segments."""
    if rows.collect_schema().get(LABEL) != pl.List or not (entity_columns(views) or table.row_id):
        return False
    return rows.select(pl.col(LABEL).list.len().max()).collect().item() <= 1


def merge_memberships(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Merge the rows that differ only in their segment into one example, which has all their segments."""
    identity = [name for name in rows.collect_schema() if name not in (LABEL, FILE, LINE)]
    segments = pl.col(LABEL).explode().drop_nulls().unique(maintain_order=True)
    return rows.group_by(identity, maintain_order=True).agg(segments, pl.exclude(*identity, LABEL).first())


def with_non_members(rows: pl.LazyFrame, entities: pl.LazyFrame, entity: Sequence[str], source: str) -> pl.LazyFrame:
    """Add a row without segments for each entity that the rows lack, at each of their times.

    `entities` are the rows of the view that `label_entities` names, and `entity` is its key.
    """
    key = list(entity)
    everyone = entities.select(entity).drop_nulls().unique().sort(entity)
    if TIME in rows.collect_schema():
        times = rows.select(pl.col(TIME).unique().sort()).collect()
        if len(times) > MAX_MEMBERSHIP_TIMES:
            raise DataRefused(
                f"{source} has {len(times):,} distinct times. With label_entities, each time must be a full "
                f"membership list, and there may be {MAX_MEMBERSHIP_TIMES:,}. Round the times with `derive`."
            )
        first_seen = entities.group_by(entity).agg(pl.col(TIME).min().alias(_FIRST_SEEN))
        everyone = everyone.join(first_seen, on=entity).join(times.lazy(), how="cross")
        everyone = everyone.filter(pl.col(_FIRST_SEEN) <= pl.col(TIME))
        key.append(TIME)
    non_members = everyone.select(key).join(rows.select(key), on=key, how="anti").sort(key)
    combined = pl.concat([rows, non_members], how="diagonal")
    return combined.with_columns(pl.col(LABEL).fill_null([]), pl.col(FILE, LINE).fill_null(0))
