"""Results in words."""

from datetime import UTC, datetime

from ..infra.registry import Metrics, RunReport

_HEADLINE = {"auc": "AUC", "macro_auc": "macro AUC", "precision_at_1": "precision at 1", "logloss": "log loss"}


def headline(metrics: Metrics) -> str:
    return ", ".join(f"{title} {figure(metrics[name])}" for name, title in _HEADLINE.items() if name in metrics)


def figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def describe(report: RunReport) -> str:
    subject = f"version {report.version} " if report.version and report.outcome != "unchanged" else ""
    metrics = f" ({headline(report.metrics)})" if report.metrics else ""
    return "\n  ".join([f"{report.model}: {subject}{report.outcome.replace('_', ' ')}{metrics}", *report.reasons])


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if count := int(seconds // size):
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"
