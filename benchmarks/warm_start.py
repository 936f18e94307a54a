"""Runs that continue from the champion, beside runs from scratch: backtests of the demo's click model, simulated."""

import argparse
import time
from statistics import fmean

from adloom.flows.demo.tour import write_project

from .harness import adloom, print_table, scratch

WAYS = {"from scratch": "train.warm_start=false", "warm starts": "train.warm_start=true"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=500_000)
    parser.add_argument("--days", type=int, default=6)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    table = []
    with scratch() as folder:
        write_project(folder, options.impressions)
        for name, way in WAYS.items():
            settings = [f"--set={setting}" for setting in (way, *options.set)]
            started = time.perf_counter()
            result = adloom(folder, "backtest", "ctr", f"--days={options.days}", *settings)
            seconds = time.perf_counter() - started
            aucs = [day["auc"] for day in result["days"]]
            shipped = sum(run["outcome"] == "promoted" for run in result["runs"])
            row = [f"{fmean(aucs):.4f}", f"{aucs[-1]:.4f}", f"{shipped} of {len(result['runs'])}", f"{seconds:.0f}"]
            table.append([name, *row])
    print_table(["", "next-day AUC", "on the last day", "runs shipped", "seconds for all"], table)


if __name__ == "__main__":
    main()
