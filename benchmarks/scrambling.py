"""What one day with scrambled labels or ids costs on the days after it, with the data checks and the gate on."""

import argparse
from datetime import timedelta
from statistics import fmean

import polars as pl

from . import feeds
from .freshness import backtest
from .harness import print_table, scratch

NIGHTS = 4  # the first of their days is the one that is scrambled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feeds", nargs="*", default=feeds.NAMES)
    table = []
    for name in parser.parse_args().feeds:
        feed = feeds.named(name)
        clean = feed.until(feed.end, NIGHTS)
        is_scrambled = pl.col("at").dt.date() == (feed.end - timedelta(days=NIGHTS)).date()
        for damage, column in (("none", None), ("labels", "y"), ("ids", feed.categorical[1])):
            rows = clean
            if column:
                shuffled = pl.col(column).shuffle(seed=0).over(is_scrambled)
                rows = clean.with_columns(pl.when(is_scrambled).then(shuffled).otherwise(column).alias(column))
            with scratch() as folder:
                result = backtest(folder, feed, rows, NIGHTS, settings=[])
            outcomes = ", ".join(run["outcome"] for run in result["runs"][1:])
            table.append([name, damage, outcomes, f"{fmean(day['auc'] for day in result['days'][1:]):.4f}"])
    print_table(["feed", "scrambled", "the next three runs", "AUC of those three days"], table)


if __name__ == "__main__":
    main()
