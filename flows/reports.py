"""Results in words."""

from ..infra.formatting import figure
from ..infra.registry import Metrics, RunReport

_HEADLINE = {"auc": "AUC", "macro_auc": "macro AUC", "precision_at_1": "precision at 1", "logloss": "log loss"}


def headline(metrics: Metrics) -> str:
    return ", ".join(f"{title} {figure(metrics[name])}" for name, title in _HEADLINE.items() if name in metrics)


def describe(report: RunReport) -> str:
    subject = f"version {report.version} " if report.version and report.outcome != "unchanged" else ""
    metrics = f" ({headline(report.metrics)})" if report.metrics else ""
    return "\n  ".join([f"{report.model}: {subject}{report.outcome.replace('_', ' ')}{metrics}", *report.reasons])
