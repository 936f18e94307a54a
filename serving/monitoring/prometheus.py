"""Prometheus metrics. They come from the registry, so every replica gives the same."""

from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from ...infra.registry import Registry


def exposition(registry: Registry) -> bytes:
    metrics, now = CollectorRegistry(), datetime.now(UTC)

    def gauge(name: str, about: str, label: str = "model") -> Gauge:
        return Gauge(f"adloom_{name}", about, [label], registry=metrics)

    version = gauge("champion_version", "The version that the registry names as champion.")
    age = gauge("champion_age_seconds", "Time since the champion was trained.")
    fruitless = gauge("runs_without_promotion", "Runs in a row that shipped nothing.")
    share = gauge("canary_share", "The share of requests that a challenger answers.")
    view_age = gauge("view_age_seconds", "Time since the view was materialized.", "view")
    for model, aliases in registry.aliases().items():
        fruitless.labels(model).set(registry.runs_without_promotion(model))
        share.labels(model).set(aliases.rollout.share / 100 if aliases.rollout else 0)
        if champion := registry.champion(model):
            version.labels(model).set(champion.number)
            age.labels(model).set((now - champion.created_at).total_seconds())
    for name, view in registry.views().items():
        view_age.labels(name).set((now - view.materialized_at).total_seconds())
    return generate_latest(metrics)
