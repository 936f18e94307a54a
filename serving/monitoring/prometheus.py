"""Prometheus metrics. They come from the registry, so one scrape covers every replica."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric

from ...infra.registry import Registry
from ...infra.registry.alerts import open_alerts
from ...infra.registry.traffic import Counts, lifetime_counts
from ...trainers.manifest import Manifest
from ...trainers.profile import MISSING, SCORE_EDGES, UNSEEN
from ..settings import ServingPlan
from . import counts as names
from .freshness import Freshness, freshness_of
from .health import Health

Labels = dict[str, Any]

_FAMILIES = {
    "counter": {
        "requests": "Answers to predict requests, by status.",
        "rows": "Rows scored.",
        "requests_without_features": "Requests that were scored while the feature store did not answer.",
        "saturated_requests": "Requests that found over 32 others in their replica. From 128, the proxy refuses.",
        "values": "Values of an input or feature that were scored.",
        "missing_values": "Those that were missing.",
        "unseen_values": "Those that training never saw, or too rarely.",
        "lookups": "Entities looked up in a view.",
        "unknown_entities": "Those that it does not hold.",
    },
    "histogram": {"request_seconds": "Time inside a replica, of requests answered with 200.", "score": "Scores."},
    "gauge": {
        "champion_version": "The version that the registry names as champion.",
        "champion_age_seconds": "Age of the newest row that the champion has learnt, or else of its training.",
        "champion_max_age_seconds": "The age beyond which it is stale: max_age + label delay + holdout span.",
        "champion_training_age_seconds": "Time since the champion was trained.",
        "runs_without_promotion": "Runs in a row that shipped nothing.",
        "canary_share": "The share of requests that a challenger answers.",
        "replicas": "Replicas that serve the champion.",
        "input_drift": "Population stability index of a field, against the champion's holdout.",
        "score_drift": "The same, of its scores.",
        "live_auc": "AUC on logged predictions that have feedback.",
        "live_calibration": "Predicted positives over true ones, on the same.",
        "view_age_seconds": "Time since the view was materialized.",
        "alert": "1 while an alert is open.",
    },
}


class Samples:
    """The samples of one scrape, as a collector for prometheus_client."""

    def __init__(self) -> None:
        self._metrics = {
            name: Metric(f"adloom_{name}", help_text, kind)
            for kind, families in _FAMILIES.items()
            for name, help_text in families.items()
        }

    def add(self, name: str, value: float | None, suffix: str = "", **labels: object) -> None:
        """Add a sample, unless its value is None."""
        if value is None:
            return
        metric = self._metrics[name]
        if metric.type == "counter":
            suffix = "_total"
        metric.add_sample(metric.name + suffix, {key: str(label) for key, label in labels.items()}, value)

    def add_histogram(
        self, name: str, edges: Sequence[float], bins: Sequence[float], total: float, labels: Labels
    ) -> None:
        for edge, below in zip([*edges, "+Inf"], accumulate(bins), strict=True):
            self.add(name, below, "_bucket", **labels, le=edge)
        self.add(name, sum(bins), "_count", **labels)
        self.add(name, total, "_sum", **labels)

    def collect(self) -> list[Metric]:
        return list(self._metrics.values())


def exposition(registry: Registry, deployment: str, manifest: Callable[[str, int], Manifest | None]) -> bytes:
    """Return the text of /metrics. `manifest` gives that of a model's version, if it can be read."""
    samples = Samples()
    now = datetime.now(UTC)
    project = ServingPlan.stored(registry)
    for model, aliases in registry.aliases().items():
        samples.add("runs_without_promotion", registry.runs_without_promotion(model), model=model)
        samples.add("canary_share", aliases.rollout.share / 100 if aliases.rollout else 0, model=model)
        if champion := registry.champion(model):
            replicas = registry.replicas_of(deployment, model)
            samples.add("replicas", sum(replica.champion == champion.number for replica in replicas), model=model)
            samples.add("champion_version", champion.number, model=model)
            _add_freshness(samples, freshness_of(registry, champion, project.of(model)), model)
        for number, counts in lifetime_counts(registry, model, aliases.served).items():
            _add_traffic(samples, counts, manifest(model, number), {"model": model, "version": number})
        _add_health(samples, Health.stored(registry, model), model)
    for name, view in registry.views().items():
        samples.add("view_age_seconds", (now - view.materialized_at).total_seconds(), view=name)
    for subject, kind in {(alert.subject, alert.kind) for alert in open_alerts(registry)}:
        samples.add("alert", 1, subject=subject, kind=kind)
    collector = CollectorRegistry()
    collector.register(samples)  # pyright: ignore[reportArgumentType]
    return generate_latest(collector)


def _add_traffic(samples: Samples, counts: Counts, manifest: Manifest | None, labels: Labels) -> None:
    # An error's series must exist before the first one, or `rate` would miss it.
    statuses = {"500": [0], "503": [0]} | names.named(counts, names.STATUS)
    for status, (count,) in statuses.items():
        samples.add("requests", count, **labels, status=status)
    samples.add("rows", counts[names.ROWS][0], **labels)
    samples.add("requests_without_features", counts[names.WITHOUT_FEATURES][0], **labels)
    samples.add("saturated_requests", counts[names.SATURATED][0], **labels)
    samples.add_histogram(
        "request_seconds", names.LATENCY_EDGES, counts[names.LATENCY], counts[names.LATENCY_SUM][0], labels
    )
    samples.add_histogram("score", SCORE_EDGES.tolist(), counts[names.SCORES], counts[names.SCORE_SUM][0], labels)
    for field, bins in names.named(counts, names.FIELD).items():
        samples.add("values", sum(bins), **labels, field=field)
        samples.add("missing_values", bins[MISSING], **labels, field=field)
        if manifest and field not in manifest.recipe.fields.numeric:
            samples.add("unseen_values", bins[UNSEEN], **labels, field=field)
    for view, (found, unknown) in names.named(counts, names.LOOKUPS).items():
        samples.add("lookups", found + unknown, **labels, view=view)
        samples.add("unknown_entities", unknown, **labels, view=view)


def _add_freshness(samples: Samples, freshness: Freshness, model: str) -> None:
    samples.add("champion_age_seconds", freshness.age.total_seconds(), model=model)
    samples.add("champion_training_age_seconds", freshness.training_age.total_seconds(), model=model)
    if freshness.limit:
        samples.add("champion_max_age_seconds", freshness.limit.total_seconds(), model=model)


def _add_health(samples: Samples, health: Health, model: str) -> None:
    samples.add("score_drift", health.score_drift, model=model)
    for field in health.drift:
        samples.add("input_drift", field.index, model=model, field=field.name)
    for quality in health.quality:
        samples.add("live_auc", quality.auc, model=model, version=quality.version)
        samples.add("live_calibration", quality.calibration, model=model, version=quality.version)
