"""Each chart as data: series with a colour from the style sheet, which `app.js` hands to Plotly."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ...infra.registry import Run, Version
from ...trainers.manifest import Manifest
from ..monitoring.counts import Traffic
from ..monitoring.health import Quality

Chart = dict[str, Any]


def auc_by_version(versions: Sequence[Version], runs: Sequence[Run], live: Sequence[Quality]) -> Chart | None:
    """A version that met no gate has no interval."""
    bounds = {run.version: (run.verdict or {}).get("bounds", {}).get("auc") for run in reversed(runs) if run.verdict}
    shipped = {run.version for run in runs if run.outcome == "promoted"}
    series = []
    for name, colour, wanted in (("Shipped", "accent", True), ("Not shipped", "muted", False)):
        own = [version for version in versions if version.auc is not None and (version.number in shipped) == wanted]
        reach = [(span[1] - span[0]) / 2 if (span := bounds.get(version.number)) else 0 for version in own]
        series.append(_series(name, colour, [v.number for v in own], [v.auc for v in own], "markers", reach=reach))
    measured = [quality for quality in live if quality.auc is not None]
    numbers, areas = [quality.version + 0.12 for quality in measured], [quality.auc for quality in measured]
    series.append(_series("Live", "good", numbers, areas, "markers", reach=[q.auc_reach for q in measured]))
    return _chart("Version", "AUC", series, whole=True)


def traffic(periods: dict[datetime, Traffic], length: timedelta, now: datetime) -> Chart | None:
    if not periods:
        return None
    first = min(min(periods), max(periods) - 11 * length)
    times = [first + index * length for index in range((now - first) // length + 1)]
    counts, x = [periods.get(time, Traffic(0, 0, None, None)) for time in times], [time.isoformat() for time in times]
    series = [_series("Answered", "accent", x, [own.requests - own.errors for own in counts], "bars")]
    series.append(_series("Failed", "bad", x, [own.errors for own in counts], "bars"))
    return _chart("", f"Requests per {length.seconds // 60} minutes", series, times=True)


def of_version(manifest: Manifest) -> dict[str, Chart | None]:
    """By title."""
    epochs, curves = [epoch for epoch in manifest.epochs if epoch["validation_loss"] < 1e9], manifest.curves
    loss = _series("Validation", "accent", [e["number"] for e in epochs], [e["validation_loss"] for e in epochs])
    charts = {"Training": _chart("Epoch", "Validation log loss", [loss], whole=True)}
    if curves:
        top = max([0, *curves["predicted"], *curves["observed"]])
        roc = _series("This version", "accent", curves["false_rate"], curves["true_rate"], "lines")
        calibration = _series("This version", "accent", curves["predicted"], curves["observed"])
        charts["ROC"] = _chart("False positive rate", "True positive rate", [roc, _diagonal("Chance", 1)])
        charts["Calibration"] = _chart("Predicted", "Observed", [calibration, _diagonal("Perfect", top)])
    return charts


def _diagonal(name: str, top: float) -> Chart:
    return _series(name, "muted", [0, top], [0, top], "lines", dashed=True)


def _series(name: str, colour: str, x: list, y: list, mode: str = "lines+markers", **options: object) -> Chart:
    return {"name": name, "colour": colour, "x": x, "y": y, "mode": mode, **options}


def _chart(x: str, y: str, series: list[Chart], **options: bool) -> Chart | None:
    filled = [own for own in series if own["x"]]
    return {"x": x, "y": y, "series": filled, **options} if filled else None
