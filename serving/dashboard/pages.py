"""Gathers what each page shows, from the registry and the bundles' manifests."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Literal

from ...features.settings import View
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Aliases, Registry, Run, Version
from ...infra.registry.alerts import open_alerts
from ...infra.registry.notes import HELD_JOBS
from ...infra.registry.records import Alert, Event, MaterializedView
from ...infra.registry.replica_state import ReplicaState, TrialState
from ...infra.registry.traffic import PERIOD, Counts, recent_counts, recent_total, total
from ...infra.settings import suggest
from ...infra.workspace import Workspace
from ...trainers.manifest import Manifest, manifest_of
from ...trainers.tasks import TASKS, Task
from ..monitoring import counts as names
from ..monitoring.counts import Traffic
from ..monitoring.freshness import Freshness, freshness_of
from ..monitoring.health import Health, Quality
from ..settings import ModelPlan, ServingPlan
from . import charts
from .scoring import Lookup

SHOWN_RUNS = 60
SHOWN_RUNS_IN_OVERVIEW = 10
SHOWN_EVENTS = 30
SHOWN_CHECKS = 300
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """What every page about a model knows of it."""

    name: str
    plan: ModelPlan
    aliases: Aliases
    champion: Version | None
    manifest: Manifest | None  # the champion's, unless it cannot be read

    @property
    def task(self) -> Task | None:
        """None if the model has left the project file and has no champion to say."""
        return self.manifest.task if self.manifest else TASKS.get(self.plan.task or "")

    @property
    def state(self) -> str:
        """What a confirmation form sends back, so that it acts only on the versions that it showed."""
        challenger = self.aliases.rollout.challenger if self.aliases.rollout else None
        return f"{self.aliases.champion} {challenger}"


@dataclass(frozen=True, kw_only=True)
class ModelSummary(ModelCard):
    """How a model is doing, as the overview and its own page show it."""

    freshness: Freshness | None  # of the champion
    runs: list[Run]  # newest first
    alerts: list[Alert]
    rollback: Event | None
    health: Health
    last_hour: Traffic
    replicas: list[ReplicaState]

    @property
    def live_quality(self) -> Quality | None:
        return self.health.quality_of(self.aliases.champion)

    @property
    def replicas_on_champion(self) -> int:
        return sum(replica.champion == self.aliases.champion for replica in self.replicas)


@dataclass(frozen=True, kw_only=True)
class ViewCard:
    stored: MaterializedView
    definition: View
    is_paused: bool
    lookups: float  # in the last day
    lookups_found: float


class Pages:
    def __init__(self, workspace: Workspace, deployment: str) -> None:
        self.registry = Registry(workspace)
        self._workspace = workspace
        self._deployment = deployment
        self._cached_manifest = lru_cache(64)(self._read_manifest)

    def manifest(self, model: str, number: int) -> Manifest | None:
        """Return a version's manifest, or None if it cannot be read. A page is most needed when something is broken."""
        try:
            return self._cached_manifest(model, number)
        except AdloomError:
            return None

    def navigation(self) -> dict[str, Any]:
        """Give the values of the header that every page has."""
        project = ServingPlan.stored(self.registry)
        return {"project": project, "model_names": self._model_names(project)}

    def model_card(self, name: str) -> ModelCard:
        project = ServingPlan.stored(self.registry)
        known = self._model_names(project)
        if name not in known:
            raise UsageError(f'There is no model "{name[:80]}". {suggest(name[:80], known)}')
        aliases = self.registry.aliases_of(name)
        champion = self.registry.version(name, aliases.champion) if aliases.champion else None
        manifest = self.manifest(name, champion.number) if champion else None
        return ModelCard(name=name, plan=project.of(name), aliases=aliases, champion=champion, manifest=manifest)

    def overview(self) -> Page:
        models = [self._summary(name) for name in self._model_names(ServingPlan.stored(self.registry))]
        runs = sorted((run for model in models for run in model.runs), key=lambda run: run.id, reverse=True)
        values = {"models": models, "alerts": open_alerts(self.registry), "runs": runs[:SHOWN_RUNS_IN_OVERVIEW]}
        return Page("overview", values)

    def model(self, name: str) -> Page:
        model = self._summary(name)
        counts_by_period = defaultdict[datetime, list[Counts]](list)
        for part in recent_counts(self.registry, name, DAY):
            counts_by_period[part.period].append(part.counts)
        traffic = {period: Traffic.of(total(parts)) for period, parts in counts_by_period.items()}
        versions = self.registry.versions(name)[-SHOWN_RUNS:]
        values = {
            "model": model,
            "events": self.registry.events(name, SHOWN_EVENTS),
            "trial": TrialState.total([replica.trial for replica in model.replicas if replica.trial]),
            "auc_chart": charts.auc_by_version(versions, model.runs, model.health.quality),
            "traffic_chart": charts.traffic(traffic, PERIOD, now=datetime.now(UTC)),
        }
        return Page("model", values)

    def confirm(self, name: str, action: Literal["approve", "rollback"]) -> Page:
        return Page("confirm", {"model": self.model_card(name), "action": action})

    def run(self, run_id: int) -> Page:
        run = self.registry.run(run_id)
        version = self.registry.version(run.model, run.version) if run.version else None
        manifest = self.manifest(run.model, version.number) if version else None
        checks = run.checks or []
        failed = [check for check in checks if not check.passed]
        unusual = [check for check in checks if check.passed and check.unusual]
        usual = [check for check in checks if check.passed and not check.unusual]
        step_ends = [step.start + (step.seconds or 0) - run.started_at.timestamp() for step in run.steps or ()]
        values = {
            "model": self.model_card(run.model),
            "run": run,
            "version": version,
            "manifest": manifest,
            "settings": asdict(manifest.shape.architecture) | asdict(manifest.training) if manifest else {},
            "timeline_seconds": max([1e-3, *step_ends]),
            "notable_checks": (failed + unusual)[:SHOWN_CHECKS],
            "usual_checks": usual[:SHOWN_CHECKS],
            "charts": charts.of_version(manifest) if manifest else {},
        }
        return Page("run", values)

    def segments(self, name: str) -> Page:
        model = self.model_card(name)
        manifest = model.manifest
        rows = []
        if manifest and manifest.task.has_named_labels:
            columns = manifest.labels, manifest.label_aucs, manifest.label_positives, manifest.thresholds
            rows = list(zip_longest(*columns))
        return Page("segments", {"model": model, "segments": rows})

    def features(self, lookup: Lookup | None) -> Page:
        last_day = total(recent_total(self.registry, model, DAY) for model in self.registry.aliases())
        lookups_by_view = names.named(last_day, names.LOOKUPS)
        held = HELD_JOBS.read(self.registry) or []
        views = {}
        for name, stored in self.registry.views().items():
            found, unknown = lookups_by_view.get(name, (0, 0))
            views[name] = ViewCard(
                stored=stored,
                definition=View.model_validate(stored.definition),
                is_paused=f"refresh/{name}" in held,
                lookups=found + unknown,
                lookups_found=found,
            )
        alerts = [alert for alert in open_alerts(self.registry) if alert.subject.startswith("view ")]
        return Page("features", {"views": views, "alerts": alerts, "lookup": lookup})

    def _summary(self, name: str) -> ModelSummary:
        card = self.model_card(name)
        return ModelSummary(
            **vars(card),
            freshness=freshness_of(self.registry, card.champion, card.plan) if card.champion else None,
            runs=self.registry.runs(name, SHOWN_RUNS),
            alerts=[alert for alert in open_alerts(self.registry) if alert.subject == name],
            rollback=self.registry.standing_rollback(name),
            health=Health.stored(self.registry, name),
            # Every period that reaches into the span is counted whole.
            last_hour=Traffic.of(recent_total(self.registry, name, HOUR - PERIOD)),
            replicas=self.registry.replicas_of(self._deployment, name),
        )

    def _model_names(self, project: ServingPlan) -> list[str]:
        """List the project file's models, and then any others that the registry still has."""
        return list(dict.fromkeys([*project.models, *self.registry.aliases()]))

    def _read_manifest(self, model: str, number: int) -> Manifest:
        return manifest_of(self._workspace, self.registry.version(model, number))
