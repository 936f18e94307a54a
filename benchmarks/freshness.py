"""Next-day AUC of adloom, with its defaults and its gate, beside three peers that are retrained every night."""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl

from . import feeds
from .feeds import WINDOW_DAYS, Feed
from .harness import adloom, peer, print_table, scratch, write_project

PEERS = ("Vowpal Wabbit", "CatBoost", "LightGBM on history")


def backtest(folder: Path, feed: Feed, rows: pl.DataFrame, nights: int, settings: list[str]) -> dict:
    for (day,), day_rows in rows.group_by(pl.col("at").dt.date()):
        (folder / "data").mkdir(exist_ok=True)
        day_rows.write_parquet(folder / f"data/{day}.parquet")
    model = {
        "source": {"path": "data/", "window": f"{WINDOW_DAYS}d"},
        "label": "y",
        "timestamp": "at",
        "numeric": feed.numeric,
        "categorical": feed.categorical,
    }
    write_project(folder, now="data", models={"m": model})
    return adloom(folder, "backtest", "m", f"--days={nights}", *(f"--set={setting}" for setting in settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feeds", nargs="*", default=feeds.NAMES)
    parser.add_argument("--nights", type=int, default=14)
    parser.add_argument("--tuning", action="store_true", help="Use the earlier days, on which defaults are chosen.")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    table = []
    for name in options.feeds:
        feed = feeds.named(name)
        rows = feed.until(feed.tuning_end if options.tuning else feed.end, options.nights)
        with scratch() as folder:
            result = backtest(folder, feed, rows, options.nights, options.set)
            rows.write_parquet(folder / "rows.parquet")
            arguments = options.nights, WINDOW_DAYS, ",".join(feed.numeric), ",".join(feed.categorical)
            theirs = {} if options.no_peers else peer("next_day.py", folder / "rows.parquet", *arguments)

        # A day with rows that adloom did not serve counts as chance.
        days = [day for day in result["days"] if day["day"] in set(rows["at"].dt.strftime("%F"))]
        ours = {day["day"]: day["auc"] or 0.5 for day in days}
        means = [fmean(ours.values()), *(fmean(aucs[day] for day in ours) for aucs in theirs.values())]
        cells = [f"{mean:.4f}" for mean in means] + [""] * (1 + len(PEERS) - len(means))
        lead = ""
        if theirs:
            best = max(theirs.values(), key=lambda aucs: fmean(aucs.values()))
            leads = [auc - best[day] for day, auc in ours.items()]
            lead = f"{fmean(leads):+.4f} ± {np.std(leads, ddof=1) / len(leads) ** 0.5:.4f}"
        shipped = sum(run["outcome"] == "promoted" for run in result["runs"])
        table.append([name, *cells, lead, f"{shipped} of {len(result['runs'])}"])
        print(name, {day: round(auc, 4) for day, auc in ours.items()})
        for run in result["runs"]:
            if run["outcome"] != "promoted":
                print(f"{name}, {run['at'][:10]}, {run['outcome']}: {' '.join(run['reasons'])}", flush=True)
    print_table(["feed", "adloom", *PEERS, "lead over the best", "nights shipped"], table)


if __name__ == "__main__":
    main()
