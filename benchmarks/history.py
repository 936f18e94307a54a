"""The time and memory that the history of a user, an ad and their pair takes, in training and in a request."""

import argparse
import resource
import time
import timeit
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from adloom.features.encoding.frames import rows_of
from adloom.features.history.rule import HistoryRule
from adloom.features.history.tables import History
from adloom.features.settings import Fields
from adloom.features.sources.columns import LABEL, TIME
from adloom.flows.steps.history import replay_history

from .harness import print_table, scratch

IDS = ("user", "ad")
RULE = HistoryRule(tracked=(("user",), ("ad",), IDS), related=IDS, period=timedelta(days=1))


def simulate(count: int) -> pl.DataFrame:
    """Fourteen days, with a user for every ten rows and an ad for every thousand."""
    random = np.random.default_rng(0)
    columns = {
        TIME: np.linspace(0, 14 * 86_400e6, count).astype("datetime64[us]"),
        LABEL: random.random(count) < 0.1,
        "user": (random.random(count) ** 1.5 * (count // 10)).astype(int),
        "ad": (random.random(count) ** 1.5 * (count // 1000)).astype(int),
    }
    return pl.DataFrame(columns).cast(dict.fromkeys(IDS, pl.String))


def measure(count: int) -> list[str]:
    rows = simulate(count)
    with scratch() as folder:
        started = time.perf_counter()
        _, tables = replay_history(RULE, rows.lazy(), folder)
        seconds = time.perf_counter() - started
        file = folder / "history"
        tables.save(file)
        megabytes = file.stat().st_size / 1e6
        history = History(RULE, file, IDS)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    cells = [f"{count:,}", f"{seconds:.1f}", f"{peak_gb:.1f}", f"{megabytes:.0f}"]
    for size in (1, 100):
        requests = [rows_of(rows.sample(size, seed=seed), Fields(categorical=IDS)) for seed in range(200)]
        times = [timeit.timeit(partial(history.add_to, request), number=1) for request in requests]
        cells.append(f"{1e6 * np.median(times):.0f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    measure(10_000)  # compiles
    table = [measure(count) for count in sorted(parser.parse_args().rows)]
    print_table(["rows", "replay, s", "peak GB", "in the bundle, MB", "one row, µs", "100 rows, µs"], table)


if __name__ == "__main__":
    main()
