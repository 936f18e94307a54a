"""What each page shows, from the registry and the bundles' manifests."""

from collections import defaultdict
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from ...features.settings import View
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry
from ...infra.registry.alerts import open_alerts
from ...infra.registry.replica_state import TrialState
from ...infra.registry.traffic import PERIOD, recent_counts, total
from ...infra.settings import suggest
from ...infra.workspace import Workspace
from ...trainers.manifest import Manifest, manifest_of
from ..monitoring import counts as names
from ..monitoring.counts import Traffic
from ..monitoring.health import Health
from ..settings import ServingPlan
from . import charts

Page = dict[str, Any]
SHOWN_RUNS, SHOWN_EVENTS, SHOWN_CHECKS = 60, 30, 300
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


class Pages:
    def __init__(self, workspace: Workspace, deployment: str) -> None:
        self.registry, self._deployment = Registry(workspace), deployment
        self._stored_manifest = lru_cache(64)(lambda *which: manifest_of(workspace, self.registry.version(*which)))

    def manifest(self, model: str, number: int) -> Manifest | None:
        try:
            return self._stored_manifest(model, number)
        except AdloomError:  # a page is most needed when something is broken
            return None

    def frame(self) -> Page:
        plan = ServingPlan.stored(self.registry)
        return {"plan": plan, "names": self._names(plan)}

    def overview(self) -> Page:
        plan, alerts = ServingPlan.stored(self.registry), open_alerts(self.registry)
        models = [self._summary(name) for name in self._names(plan)]
        runs = sorted((run for model in models for run in model["runs"][:10]), key=lambda run: -run.id)
        return {"models": models, "alerts": alerts, "runs": runs[:10]}

    def champion(self, model: str) -> Page:
        plan = ServingPlan.stored(self.registry)
        if model not in (known := self._names(plan)):
            raise UsageError(f'There is no model "{model[:80]}". {suggest(model[:80], known)}')
        aliases, champion = self.registry.aliases_of(model), self.registry.champion(model)
        manifest = champion and self.manifest(model, champion.number)
        return {
            "name": model,
            "aliases": aliases,
            "state": f"{aliases.champion} {aliases.rollout and aliases.rollout.challenger}",
            "champion": champion,
            "manifest": manifest,
            "own": plan.of(model),
            "task": manifest.recipe.table.task if manifest else plan.of(model).task,
        }

    def model(self, model: str) -> Page:
        page = self._summary(model)
        periods = defaultdict[datetime, list](list)
        for period, _, counts in recent_counts(self.registry, model, DAY):
            periods[period].append(counts)
        traffic = {period: Traffic.of(total(parts)) for period, parts in periods.items()}
        trials = [state.trial for state in page["replicas"] if state.trial]
        versions = self.registry.versions(model)[-SHOWN_RUNS:]
        return page | {
            "events": self.registry.events(model, SHOWN_EVENTS),
            "trial": TrialState.total(trials),
            "auc_chart": charts.auc_by_version(versions, page["runs"], page["health"].quality),
            "traffic_chart": charts.traffic(traffic, PERIOD, datetime.now(UTC)),
        }

    def run(self, number: int) -> Page:
        run = self.registry.run(number)
        version = run.version and self.registry.version(run.model, run.version)
        manifest = version and self.manifest(run.model, version.number)
        checks = sorted(run.checks or (), key=lambda check: (check["passed"], not check["unusual"]))
        steps = [{**step, "offset": step["start"] - run.started_at.timestamp()} for step in run.steps or ()]
        return self.champion(run.model) | {
            "run": run,
            "version": version,
            "trained": manifest,
            "settings": manifest and asdict(manifest.shape.architecture) | asdict(manifest.training),
            "steps": steps,
            "span": max([1e-3, *(step["offset"] + (step["seconds"] or 0) for step in steps)]),
            "notable": [check for check in checks if not check["passed"] or check["unusual"]][:SHOWN_CHECKS],
            "usual": [check for check in checks if check["passed"] and not check["unusual"]][:SHOWN_CHECKS],
            "charts": charts.of_version(manifest) if manifest else {},
        }

    def segments(self, model: str) -> Page:
        page = self.champion(model)
        if (manifest := page["manifest"]) and page["task"] == "segments":
            columns = manifest.labels, manifest.label_aucs, manifest.label_positives, manifest.thresholds
            page["segments"] = list(zip_longest(*columns))
        return page

    def features(self) -> Page:
        stored, lookups = self.registry.views(), {}
        for model in self.registry.aliases():
            counts = total(own for *_, own in recent_counts(self.registry, model, DAY))
            lookups = total([lookups, names.named(counts, names.LOOKUPS)])
        views = {name: (view, View.model_validate(view.definition), lookups.get(name)) for name, view in stored.items()}
        alerts = [alert for alert in open_alerts(self.registry) if alert.subject.startswith("view ")]
        return {"views": views, "alerts": alerts, "held": self.registry.note("held") or []}

    def _summary(self, model: str) -> Page:
        page, health = self.champion(model), Health.stored(self.registry, model)
        replicas = self.registry.replicas_of(self._deployment, model)
        number = page["aliases"].champion
        return page | {
            "runs": self.registry.runs(model, SHOWN_RUNS),
            "alerts": [alert for alert in open_alerts(self.registry) if alert.subject == model],
            "rollback": self.registry.standing_rollback(model),
            "health": health,
            "live": next((quality for quality in health.quality if quality.version == number), None),
            "traffic": Traffic.of(total(own for *_, own in recent_counts(self.registry, model, HOUR - PERIOD))),
            "replicas": replicas,
            "serving": sum(replica["champion"] == number for replica in replicas),
        }

    def _names(self, plan: ServingPlan) -> list[str]:
        return list(dict.fromkeys([*plan.models, *self.registry.aliases()]))
