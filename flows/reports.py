"""Results in words."""

from ..infra.formatting import figure
from ..infra.registry import Metrics, RunReport

_HEADLINE = {"auc": "AUC", "macro_auc": "macro AUC", "precision_at_1": "precision at 1", "logloss": "log loss"}


def headline(metrics: Metrics) -> str:
    return ", ".join(f"{title} {figure(metrics[name])}" for name, title in _HEADLINE.items() if name in metrics)


def describe(report: RunReport) -> str:
    """Give a run's outcome on one line, and each reason on a line below it."""
    outcome = report.outcome.replace("_", " ")
    if report.version and report.outcome != "unchanged":
        outcome = f"version {report.version} {outcome}"
    if report.metrics:
        outcome += f" ({headline(report.metrics)})"
    return "\n  ".join([f"{report.model}: {outcome}", *report.reasons])
