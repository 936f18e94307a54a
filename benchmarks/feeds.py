"""Three feeds of impressions that change from day to day. Each has a time `at`, a label `y` and raw ids."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from adloom.flows.demo.simulator import START, Market

from .harness import public_data

NAMES = ("churn", "deskdrop", "online_retail")
WINDOW_DAYS = 20  # of rows that every model is given


@dataclass(frozen=True)
class Feed:
    rows: pl.DataFrame  # in the order of time
    numeric: list[str]
    categorical: list[str]  # the user and the item come first
    end: datetime  # the midnight that ends the days that are reported
    tuning_end: datetime  # the same for the earlier days on which defaults are chosen

    def until(self, end: datetime, nights: int) -> pl.DataFrame:
        """Give the rows that the last nights before `end` need."""
        start = end - timedelta(days=nights + WINDOW_DAYS)
        return self.rows.filter(pl.col("at").is_between(start, end, closed="left"))


def named(name: str) -> Feed:
    if name == "churn":
        return churn()
    return {"deskdrop": deskdrop, "online_retail": online_retail}[name](public_data())


def churn() -> Feed:
    """Simulated: 6,000 impressions a day, and twelve new ads a day that each run for about five."""
    market = Market(users=1000, ads=0, seed=1, days=70, campaign_share=1.0)
    days = [market.impressions(day, 6000) for day in range(market.days)]
    rows = pl.concat(log.with_columns(truth=probability) for log, probability in days)
    rows = rows.rename({"shown_at": "at", "clicked": "y"}).with_columns(pl.col("user_id").cast(pl.String))
    categorical = ["user_id", "ad_id", "slot", "device"]
    return Feed(rows, ["bid"], categorical, end=START + timedelta(days=70), tuning_end=START + timedelta(days=35))


def deskdrop(data: Path) -> Feed:
    """Real positives with sampled negatives: each person's first view of an article, each with four."""
    events = pl.read_csv(data / "deskdrop/users_interactions.csv.gz", infer_schema=False)
    at = pl.from_epoch(pl.col("timestamp").cast(pl.Int64)).dt.replace_time_zone("UTC")
    views = events.filter(eventType="VIEW").select(at=at, user="personId", item="contentId")
    first_views = views.sort("at", "user", "item").unique(["user", "item"], keep="first", maintain_order=True)
    rows = _with_negatives(first_views, views, negatives=4, span=timedelta(days=7))
    end, tuning_end = datetime(2016, 8, 20, tzinfo=UTC), datetime(2016, 6, 25, tzinfo=UTC)
    return Feed(rows, [], ["user", "item"], end, tuning_end)


def online_retail(data: Path) -> Feed:
    """Real positives with sampled negatives: 30% of the invoice lines that have a customer, each with two."""
    lines = pl.read_csv(data / "online_retail/online_retail.csv.gz", infer_schema=False).drop_nulls("CustomerID")
    at = pl.col("InvoiceDate").str.to_datetime(time_zone="UTC")
    bought = lines.filter(~pl.col("InvoiceNo").str.starts_with("C"))
    bought = bought.select(at=at, user="CustomerID", item="StockCode", country="Country").sort("at", "user", "item")
    kept = bought.filter(np.random.default_rng(0).random(len(bought)) < 0.3)
    rows = _with_negatives(kept, bought, negatives=2, span=timedelta(days=30))
    end, tuning_end = datetime(2011, 10, 22, tzinfo=UTC), datetime(2011, 7, 23, tzinfo=UTC)
    return Feed(rows, [], ["user", "item", "country"], end, tuning_end)


def _with_negatives(positives: pl.DataFrame, taken: pl.DataFrame, negatives: int, span: timedelta) -> pl.DataFrame:
    """Copy each positive with other items, drawn evenly from those that someone took in the `span` before its day."""
    random = np.random.default_rng(0)
    parts = []
    for (midnight,), day in positives.group_by(pl.col("at").dt.truncate("1d"), maintain_order=True):
        recent = taken.filter(pl.col("at").is_between(midnight - span, midnight, closed="left"))
        items = recent["item"].unique().sort()
        if items.is_empty():
            continue
        parts.append(day.with_columns(y=1))
        for _ in range(negatives):
            parts.append(day.with_columns(item=items.gather(random.integers(len(items), size=len(day))), y=0))
    return pl.concat(parts).sort("at", maintain_order=True)
