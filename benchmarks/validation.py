"""The data checks: the share of broken days that they refuse, the share of clean ones, and their speed."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl

from adloom.features.store.snapshots import ensure_snapshot
from adloom.features.validation.gx_engine import validate_frame
from adloom.flows.demo.simulator import Market
from adloom.flows.operations.acceptance import accept_run
from adloom.flows.project.file import load_project
from adloom.flows.steps.run import Run, execute_run
from adloom.flows.steps.scratch import temporary_scratch
from adloom.flows.steps.spec import ModelSpec
from adloom.flows.steps.validate import validate
from adloom.infra import progress
from adloom.infra.errors import DataRefused
from adloom.infra.registry import Registry, RunReport

from .criteo_shape import CATEGORICAL, NUMERIC, simulate
from .harness import print_table, public_data, scratch, write_project

HISTORY, WINDOW = 14, 30  # days: accepted before the first trial, and kept in the source
x, c, y, t = pl.col("x"), pl.col("c"), pl.col("y"), pl.col("t")


def half(values: object, column: pl.Expr) -> pl.Expr:
    return pl.when(pl.int_range(pl.len()) % 2 == 0).then(column).otherwise(values)


def one_row_at(time: pl.Expr) -> pl.Expr:
    return pl.when(pl.int_range(pl.len()) == 0).then(time).otherwise(t).alias("t")


DAMAGE: dict[str, Callable[[pl.DataFrame], pl.DataFrame | str]] = {
    "a column is gone": lambda day: day.drop("x"),
    "a number is all null": lambda day: day.with_columns(x=None),
    "a category is all null": lambda day: day.with_columns(c=None),
    "a number is half null": lambda day: day.with_columns(half(None, x)),
    "a unit changes, × 100": lambda day: day.with_columns(x * 100),
    "a unit changes, ÷ 10": lambda day: day.with_columns(x / 10),
    "a number is filled with zeros": lambda day: day.with_columns(x=0),
    "a number changes sign": lambda day: day.with_columns(-x),
    "text in a number": lambda day: day.with_columns(x.cast(pl.String) + " USD"),
    "categories are recoded": lambda day: day.with_columns(c="new-" + c.cast(pl.String)),
    "no positives": lambda day: day.with_columns(y=0),
    "labels are inverted": lambda day: day.with_columns(y=1 - y),
    "the day is delivered twice": lambda day: pl.concat([day, day]),
    "the file is cut in a line": lambda day: (text := day.write_csv())[: text.index("\n", len(text) // 2) + 8],
    "the file is cut at a line, to a tenth": lambda day: day.head(len(day) // 10),
    "a row is dated 2062": lambda day: day.with_columns(one_row_at(t.dt.replace(year=2062))),
    "a row is dated 60 days on": lambda day: day.with_columns(one_row_at(t + timedelta(days=60))),
}
MISSING = {"a day never arrives": 1, "two days never arrive": 2}
SILENT = "a label log is silent for 20 hours, across midnight"
LOST = "a view that has grown loses half its entities"
Trial = tuple[dict[str, list[bool]], list[bool]]  # whether each broken day was refused, by kind, and each clean one


@dataclass
class Feed:
    name: str
    days: list[pl.DataFrame]  # with the columns t, y, x and c, and others
    numeric: list[str]
    categorical: list[str]
    entity: str


def simulated() -> Feed:
    market = Market(5000, 100)
    names = {"shown_at": "t", "clicked": "y", "bid": "x", "ad_id": "c"}
    volumes = [round(3000 * (0.7 if day % 7 > 4 else 1) * (2.5 if day % 45 == 44 else 1)) for day in range(114)]
    days = [
        market.impressions(day, rows)[0].rename(names) for day, rows in enumerate(volumes)
    ]  # weekends, and holidays
    return Feed("simulator", days, ["x"], ["c", "slot", "device", "user_id"], "user_id")


def retail() -> Feed:
    """It has no label, so the label here is whether a line is of a dozen items or more."""
    rows = pl.read_csv(public_data() / "online_retail/online_retail.csv.gz", infer_schema=False)
    rows = rows.select(
        pl.col("InvoiceDate").str.to_datetime(time_zone="UTC").alias("t"),
        (pl.col("Quantity").cast(pl.Int64) >= 12).cast(pl.Int8).alias("y"),
        pl.col("UnitPrice").cast(pl.Float64).alias("x"),
        pl.col("Country").alias("c"),
        "StockCode",
        "CustomerID",
    )
    return Feed(
        "online_retail",
        [day for _, day in rows.group_by(t.dt.date(), maintain_order=True)],
        ["x"],
        ["c", "StockCode", "CustomerID"],
        "CustomerID",
    )


def check_only(run: Run) -> RunReport:
    validate(run.model, run.scratch, record=run.record, sets_baseline=run.sets_baseline)
    return RunReport("m", None, "trained")


def passes(folder: Path, remember: bool) -> bool:
    """With `remember`, the check is a recorded run, whose data sets what is normal if it passes."""
    project = load_project(folder)
    if remember:
        with progress.silenced():
            report = execute_run(project, "m", check_only)
        if report.outcome == "refused":
            print(f"A clean day was refused. {report.reasons[0]}")
        return report.outcome != "refused"
    try:
        with progress.silenced(), temporary_scratch(project.workspace) as scratch:
            return bool(validate(ModelSpec(project, "m"), scratch))
    except DataRefused:
        return False


def trial(feed: Feed, every: int) -> Trial:
    """Each day arrives clean. Every so often it first arrives with each kind of damage."""
    caught, refused = defaultdict(list), []
    with scratch() as folder:
        (folder / "data").mkdir()
        model = {
            "source": "data",
            "label": "y",
            "timestamp": "t",
            "numeric": feed.numeric,
            "categorical": feed.categorical,
        }
        write_project(folder, models={"m": model})
        for number, day in enumerate(feed.days):
            file = folder / f"data/{number:03}.csv"
            for old in sorted((folder / "data").iterdir())[:-WINDOW]:
                old.unlink()
            for name, damage in DAMAGE.items() if number > HISTORY and number % every == 0 else ():
                broken = damage(day)
                file.write_text(broken if isinstance(broken, str) else broken.write_csv())
                caught[name].append(not passes(folder, remember=False))
            for name, skipped in MISSING.items() if number > HISTORY and number % every == 0 else ():
                for later in feed.days[number + skipped :][:1]:
                    later.write_csv(file)
                    caught[name].append(not passes(folder, remember=False))
            file.unlink(missing_ok=True)
            day.write_parquet(file.with_suffix(".parquet"))  # every later trial reads it again, and Parquet is quicker
            if number >= HISTORY:
                refused.append(not passes(folder, remember=True))
                if refused[-1]:
                    accept_last_run(folder)
    return caught, refused


def accept_last_run(folder: Path) -> None:
    """Do as an operator would with a clean day that was refused. To drop it would leave a day missing."""
    project = load_project(folder)
    accept_run(project, Registry(project.workspace).runs("m", 1)[0].id, "It is clean.", once=False)
    assert passes(folder, remember=True)


def label_log_trial(feed: Feed, every: int) -> Trial:
    """The positives come in a log. Every so often it first lacks the hours from 14:00 to 10:00 on the next day."""
    caught, refused = [], []
    with scratch() as folder:
        for name in ("data", "log"):
            (folder / name).mkdir()
        label = {"source": "log", "key": "id", "timestamp": "t", "within": "1h"}
        write_project(folder, models={"m": {"source": "data", "label": label, "timestamp": "t", "numeric": ["x"]}})
        logs: dict[Path, pl.DataFrame] = {}
        for number, day in enumerate(feed.days):
            for old in list(logs)[: 1 - WINDOW]:
                del logs[old]
                old.unlink()
                (folder / "data" / old.name).unlink()
            rows = day.with_row_index("id", number * 100_000)
            rows.write_parquet(folder / f"data/{number:03}.parquet")
            logs[folder / f"log/{number:03}.parquet"] = rows.filter(y == 1).select("id", "t")
            latest = list(logs.items())[-2:]
            if number > HISTORY and number % every == 0:
                first: datetime = feed.days[number - 1]["t"][0]
                start = first.replace(hour=14, minute=0, second=0, microsecond=0)
                for file, events in latest:
                    events.filter(~t.is_between(start, start + timedelta(hours=20))).write_parquet(file)
                caught.append(not passes(folder, remember=False))
            for file, events in latest:
                events.write_parquet(file)
            if number >= HISTORY:
                refused.append(not passes(folder, remember=True))
                if refused[-1]:
                    accept_last_run(folder)
    return {SILENT: caught}, refused


def view_trial(feed: Feed, every: int) -> Trial:
    """A static view lists every entity so far. Every so often it first arrives with only half of them."""
    caught, refused = [], []
    with scratch() as folder:
        write_project(folder, features={"v": {"source": "v.parquet", "entity": feed.entity, "numeric": ["x"]}})
        project = load_project(folder)

        def is_refused(entities: pl.DataFrame) -> bool:
            entities.write_parquet(folder / "v.parquet")
            try:
                ensure_snapshot(project.workspace, "v", project.settings.features["v"], fresh=True)
            except DataRefused:
                return True
            return False

        known = feed.days[0].select(feed.entity, "x").clear()
        for number, day in enumerate(feed.days):
            known = pl.concat([known, day.select(known.columns)]).drop_nulls(feed.entity)
            known = known.unique(feed.entity, keep="first", maintain_order=True)
            if number > HISTORY and number % every == 0:
                caught.append(is_refused(known.head(len(known) // 2)))
            refused.append(is_refused(known))
    return {LOST: caught}, refused[HISTORY:]


def damage_table(every: int) -> None:
    feeds = [simulated(), retail()]
    table = []
    for kind, run in (("a model's source", trial), ("a label log", label_log_trial), ("a view", view_trial)):
        results = [run(feed, every) for feed in feeds]
        for name in results[0][0]:
            table.append([name, *(f"{sum(caught[name])} of {len(caught[name])}" for caught, _ in results)])
        table.append([f"**clean days** of {kind}", *(f"{sum(refused)} of {len(refused)}" for _, refused in results)])
    print_table(["refused", *(feed.name for feed in feeds)], table)


def speed() -> None:
    """The peer judges null rates, and ranges or value sets, on pandas. Each side reads the same Parquet file."""
    from great_expectations import expectations as stock

    with scratch() as folder:
        simulate(1_000_000, 0).write_parquet(folder / "rows.parquet")
        write_project(
            folder,
            models={"m": {"source": "rows.parquet", "label": "click", "numeric": NUMERIC, "categorical": CATEGORICAL}},
        )
        started = time.perf_counter()
        assert passes(folder, remember=True)
        ours, started = time.perf_counter() - started, time.perf_counter()
        frame = pd.read_parquet(folder / "rows.parquet")
        suite = [stock.ExpectColumnValuesToNotBeNull(column=name, mostly=0.5) for name in frame]
        suite += [stock.ExpectColumnValuesToBeBetween(column=name, min_value=0) for name in ("click", *NUMERIC)]
        suite += [stock.ExpectColumnMedianToBeBetween(column=name, min_value=0) for name in NUMERIC]
        suite += [stock.ExpectColumnUniqueValueCountToBeBetween(column=name, min_value=1) for name in CATEGORICAL]
        validate_frame(frame, suite, "BASIC")
        theirs = time.perf_counter() - started
    print_table(
        ["", "adloom", "Great Expectations on pandas", "ratio"],
        [["1M rows × 40", f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}×"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "damage"])
    parser.add_argument("--every", type=int, default=20, help="days between rounds of damage")
    arguments = parser.parse_args()
    if arguments.only != "speed":
        damage_table(arguments.every)
    if arguments.only != "damage":
        speed()


if __name__ == "__main__":
    main()
