"""A backtest as a table, as JSON, and as a page with a plot."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure

from ...infra.formatting import figure
from ...infra.progress import aligned
from ..pages import as_image, plot_style, write_page
from .backtest import Backtest
from .days import Day
from .runs import ReplayedRun


def describe_backtest(backtest: Backtest) -> str:
    reasons = [f"{run.at:%F %R}, {run.report.outcome}: {run.report.reasons[0]}" for run in _held_back(backtest.runs)]
    return "\n".join([*aligned(_table(backtest)), *reasons, _summary(backtest)])


def as_json(backtest: Backtest) -> dict[str, Any]:
    metric = backtest.task.main_metric
    days = [
        {"day": f"{day.start:%F}", "versions": day.versions, "rows": 0, metric: None} | day.metrics
        for day in backtest.days
    ]
    runs = [
        {
            "at": run.at.isoformat(),
            "outcome": run.report.outcome,
            "champion": run.champion,
            "reasons": run.report.reasons,
        }
        for run in backtest.runs
    ]
    return {"model": backtest.model, "metric": metric, "mean": backtest.mean(metric), "days": days, "runs": runs}


def write_report(path: Path, backtest: Backtest) -> None:
    with plot_style():
        image = as_image(_plot(backtest))
    write_page(
        path,
        "backtest.html",
        title=f"Backtest of {backtest.model}",
        summary=_summary(backtest),
        image=image,
        table=_table(backtest),
        held_back=_held_back(backtest.runs),
    )


def _held_back(runs: list[ReplayedRun]) -> list[ReplayedRun]:
    return [run for run in runs if run.report.outcome not in ("promoted", "unchanged")]


def _summary(backtest: Backtest) -> str:
    shipped = sum(run.report.outcome == "promoted" for run in backtest.runs)
    mean = figure(backtest.mean(backtest.task.main_metric))
    title = backtest.task.main_metric_title
    return f"{title} is {mean}, as the mean of the days. Runs that shipped: {shipped} of {len(backtest.runs)}."


def _table(backtest: Backtest) -> list[list[str]]:
    metrics = {"rows": "rows", backtest.task.main_metric: backtest.task.main_metric_title, "logloss": "log loss"}
    if backtest.mean("calibration") is not None:
        metrics["calibration"] = "calibration"
    table = [["day", "runs", "version", *metrics.values()]]
    for day in backtest.days:
        cells = [figure(day.metrics[name]) if name in day.metrics else "" for name in metrics]
        table.append([f"{day.start:%F}", _outcomes(day), _versions(day), *cells])
    return table


def _outcomes(day: Day) -> str:
    counts = Counter(run.report.outcome for run in day.runs)
    return ", ".join(outcome if len(day.runs) == 1 else f"{count} {outcome}" for outcome, count in counts.items())


def _versions(day: Day) -> str:
    if len(day.versions) > 1:
        return f"{day.versions[0]} to {day.versions[-1]}"
    return str(day.versions[0]) if day.versions else "none"


def _plot(backtest: Backtest) -> Figure:
    dates = np.array([day.start.date() for day in backtest.days], "datetime64[D]")
    scores = np.array([day.metrics.get(backtest.task.main_metric) for day in backtest.days], float)
    was_held_back = np.array([bool(_held_back(day.runs)) for day in backtest.days])
    plot = Figure((10, 3.2), layout="constrained")
    axes = plot.subplots()
    axes.plot(dates, scores, "o-", label="served")
    if was_held_back.any():
        axes.plot(
            dates[was_held_back], scores[was_held_back], "x", color="C3", markersize=12, label="a run did not ship"
        )
        axes.legend(frameon=False)
    axes.xaxis.set_major_locator(DayLocator(interval=1 + len(dates) // 10))
    axes.xaxis.set_major_formatter(DateFormatter("%b %d"))
    axes.set(ylabel=backtest.task.main_metric_title)
    return plot
