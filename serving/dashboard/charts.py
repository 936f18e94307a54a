"""Each chart as data, which `app.js` hands to Plotly."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from ...infra.registry import Run, Version
from ...trainers.manifest import Manifest
from ..monitoring.counts import Traffic
from ..monitoring.health import Quality

LIVE_OFFSET = 0.12  # a version's live AUC is drawn this far to the right, so that the two intervals do not overlap
FEWEST_PERIODS = 12
NO_LOSS = 1e9  # an epoch whose validation loss is this or more has none to show
_NO_TRAFFIC = Traffic(requests=0, errors=0, median_ms=None, p99_ms=None)


@dataclass(frozen=True, kw_only=True)
class Series:
    name: str
    colour: str  # a variable of the style sheet
    x: Sequence[float | str]
    y: Sequence[float | None]
    mode: Literal["lines", "markers", "lines+markers", "bars"] = "lines+markers"
    half_widths: Sequence[float] | None = None  # of error bars
    dashed: bool = False


@dataclass(frozen=True, kw_only=True)
class Chart:
    x_title: str
    y_title: str
    series: list[Series]
    x_kind: Literal["number", "integer", "time"] = "number"

    @property
    def drawn_series(self) -> list[Series]:
        """Those with any points. A chart without one is not drawn."""
        return [series for series in self.series if series.x]


def auc_by_version(versions: Sequence[Version], runs: Sequence[Run], live: Sequence[Quality]) -> Chart:
    """Chart each version's AUC on its holdout and live. `runs` is newest first."""
    # The interval is that of the version's last verdict. One that met no gate has none.
    intervals = {run.version: run.verdict.bounds.get("auc") for run in reversed(runs) if run.verdict}

    def holdout_series(name: str, colour: str, members: list[Version]) -> Series:
        bounds = [intervals.get(version.number) or (0, 0) for version in members]
        return Series(
            name=name,
            colour=colour,
            x=[version.number for version in members],
            y=[version.auc for version in members],
            mode="markers",
            half_widths=[(upper - lower) / 2 for lower, upper in bounds],
        )

    promoted = {run.version for run in runs if run.outcome == "promoted"}
    measured = [version for version in versions if version.auc is not None]
    shipped = holdout_series("Shipped", "accent", [version for version in measured if version.number in promoted])
    others = holdout_series("Not shipped", "muted", [version for version in measured if version.number not in promoted])
    live = [quality for quality in live if quality.auc is not None]
    live_series = Series(
        name="Live",
        colour="good",
        x=[quality.version + LIVE_OFFSET for quality in live],
        y=[quality.auc for quality in live],
        mode="markers",
        half_widths=[quality.auc_half_width for quality in live],
    )
    return Chart(x_title="Version", y_title="AUC", series=[shipped, others, live_series], x_kind="integer")


def traffic(periods: dict[datetime, Traffic], length: timedelta, now: datetime) -> Chart | None:
    """Chart the requests in each period up to now. `periods` is by their start, and may have gaps."""
    if not periods:
        return None
    first = min(min(periods), max(periods) - (FEWEST_PERIODS - 1) * length)
    starts = [first + index * length for index in range((now - first) // length + 1)]
    counts = [periods.get(start, _NO_TRAFFIC) for start in starts]
    x = [start.isoformat() for start in starts]
    answered = Series(name="Answered", colour="accent", x=x, y=[c.requests - c.errors for c in counts], mode="bars")
    failed = Series(name="Failed", colour="bad", x=x, y=[c.errors for c in counts], mode="bars")
    y_title = f"Requests per {length.seconds // 60} minutes"
    return Chart(x_title="", y_title=y_title, series=[answered, failed], x_kind="time")


def of_version(manifest: Manifest) -> dict[str, Chart]:
    """Chart a version's training and its curves on the holdout, by title."""
    epochs = [epoch for epoch in manifest.epochs if epoch.validation_loss < NO_LOSS]
    losses = Series(
        name="Validation",
        colour="accent",
        x=[epoch.number for epoch in epochs],
        y=[epoch.validation_loss for epoch in epochs],
    )
    charts = {"Training": Chart(x_title="Epoch", y_title="Validation log loss", series=[losses], x_kind="integer")}
    if curves := manifest.curves:
        roc = Series(name="This version", colour="accent", x=curves["false_rate"], y=curves["true_rate"], mode="lines")
        chance = _diagonal("Chance", end=1)
        charts["ROC"] = Chart(x_title="False positive rate", y_title="True positive rate", series=[roc, chance])
        calibration = Series(name="This version", colour="accent", x=curves["predicted"], y=curves["observed"])
        perfect = _diagonal("Perfect", end=max([0, *curves["predicted"], *curves["observed"]]))
        charts["Calibration"] = Chart(x_title="Predicted", y_title="Observed", series=[calibration, perfect])
    return charts


def _diagonal(name: str, end: float) -> Series:
    return Series(name=name, colour="muted", x=[0, end], y=[0, end], mode="lines", dashed=True)
