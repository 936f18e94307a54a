"""Keeps a replica's loaded versions in step with the registry, and reports back what it has loaded."""

import gc
import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from ...features.settings import View
from ...features.store.lookup import Lookups, materialized_views
from ...infra.errors import AdloomError
from ...infra.failures import explained
from ...infra.registry import Aliases, Registry, Rollout
from ...infra.registry.replica_state import ReplicaState
from ...infra.workspace import Workspace
from ...trainers.bundle import bundle_of
from ..monitoring.recorder import Recorder
from ..settings import ServingPlan, ServingSettings
from .scorer import Scorer
from .trial import Trial

POLL_S = 0.2
HEARTBEAT_S = 3  # a replica reports this often, even if nothing has changed
SAVE_S = 2
RETRY_LOAD_S = 5
RECENT_S = 300  # a model that had a request within this has live traffic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Routes:
    """One model's versions at one moment. A request reads this once, so a swap never splits it."""

    champion: Scorer | None = None  # an earlier version stands in if the champion does not load
    loaded: dict[int, Scorer] = field(default_factory=dict)
    rollout: Rollout | None = None
    trial: Trial | None = None

    @property
    def scorers(self) -> list[Scorer]:
        """Every version that can answer. One that stands in for the champion may not be among `loaded`."""
        scorers = list(self.loaded.values())
        return [*scorers, self.champion] if self.champion else scorers


@dataclass(frozen=True)
class _LoadFailure:
    message: str
    retry_at: float  # on the monotonic clock


class Versions:
    """All that one replica has loaded. Requests only read it, and two background threads keep it current."""

    def __init__(self, workspace: Workspace, deployment: str, settings: ServingSettings) -> None:
        self.workspace = workspace
        self.registry = Registry(workspace)
        self.lookups = Lookups(workspace, self.registry, settings.feature_timeout_ms / 1000)
        self.recorder = Recorder(self.registry, replicas=settings.replicas.min)
        self.plan = ServingPlan()
        self.routes: dict[str, Routes] = {}  # by model
        self.views: dict[str, View] = {}
        self.last_live: dict[str, float] = {}  # by model, the time of the last request that was not a replay
        self._deployment = deployment
        self._replica_id = secrets.token_hex(8)
        self._failures: dict[str, dict[int, _LoadFailure]] = {}  # by model and version
        self._last_report: dict[str, ReplicaState] = {}
        self._reported_at = 0.0
        self._stopped = threading.Event()
        self._saver = threading.Thread(target=self._keep_saving, name="counts", daemon=True)
        self._save_lock = threading.Lock()
        self.refresh()

    def follow(self) -> None:
        """Start the threads that follow the registry and save the counts."""
        threading.Thread(target=self._keep_refreshing, name="registry", daemon=True).start()
        self._saver.start()

    def stop(self) -> None:
        """Stop both threads, and wait until the last counts are saved."""
        self._stopped.set()
        self._saver.join()

    def save(self) -> None:
        """Write the counts and the logged predictions to the registry."""
        with self._save_lock:
            scorers = [scorer for routes in self.routes.values() for scorer in routes.scorers]
            self.recorder.save({scorer.tally: scorer.version for scorer in scorers})

    def refresh(self) -> None:
        """Load and drop versions as the registry's aliases say, and report the result."""
        self.routes = {model: self._new_routes(model, aliases) for model, aliases in self.registry.aliases().items()}
        self.views = materialized_views(self.registry)
        self.plan = ServingPlan.stored(self.registry)
        report = {model: self._state(model, routes) for model, routes in self.routes.items()}
        if report != self._last_report or time.monotonic() - self._reported_at > HEARTBEAT_S:
            self.registry.record_replica(self._replica_id, self._deployment, report)
            self._last_report = report
            self._reported_at = time.monotonic()

    def _keep_refreshing(self) -> None:
        while not self._stopped.wait(POLL_S):
            try:
                self.refresh()
            except Exception as error:
                log.warning("The loaded champions keep serving. %s", error)
                # Its lease cannot be read, so a rollout must count as over.
                self.routes = {model: Routes(routes.champion, routes.loaded) for model, routes in self.routes.items()}
                self._stopped.wait(HEARTBEAT_S)
        with suppress(AdloomError):  # so that no rollout waits for this replica
            self.registry.forget_replica(self._replica_id)

    def _keep_saving(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopped.wait(SAVE_S)
            try:
                self.save()
            except Exception as error:
                log.warning("Counts and predictions are kept for later. %s", error)

    def _new_routes(self, model: str, aliases: Aliases) -> Routes:
        current = self.routes.get(model, Routes())
        already_loaded = current.loaded.get(aliases.champion or 0)
        if already_loaded and already_loaded is not current.champion:
            # Switch at once, because a rollback must not wait while the version before it loads.
            self.routes = self.routes | {model: Routes(already_loaded, current.loaded)}

        loaded = self._load_all(model, aliases.served, current.loaded)
        champion = loaded.get(aliases.champion or 0) or current.champion or loaded.get(aliases.previous or 0)
        rollout = aliases.rollout
        trial = None
        if champion and rollout and rollout.stage != "parity" and rollout.challenger in loaded:
            is_same_stage = current.trial and current.rollout == rollout
            trial = current.trial if is_same_stage else Trial(champion, loaded[rollout.challenger])
        return Routes(champion=champion, loaded=loaded, rollout=rollout, trial=trial)

    def _load_all(self, model: str, numbers: list[int], at_hand: dict[int, Scorer]) -> dict[int, Scorer]:
        """Return those of the versions that load, and remember why the others do not."""
        earlier_failures = self._failures.get(model, {})
        loaded = {}
        failures = {}
        for number in numbers:
            if number in at_hand:
                loaded[number] = at_hand[number]
            elif number in earlier_failures and time.monotonic() < earlier_failures[number].retry_at:
                failures[number] = earlier_failures[number]
            else:
                try:
                    loaded[number] = self._load(model, number)
                except Exception as error:
                    log.exception("Version %s of %s did not load.", number, model)
                    failures[number] = _LoadFailure(str(error), retry_at=time.monotonic() + RETRY_LOAD_S)
        self._failures[model] = failures
        return loaded

    def _load(self, model: str, number: int) -> Scorer:
        with explained(self.workspace.state):  # a panic would end the thread that follows the registry
            version = self.registry.version(model, number)
            scorer = Scorer(version, bundle_of(self.workspace, version), self.lookups)
            scorer.warm()
        gc.freeze()  # else each full collection walks all that loading has imported and compiled, for 35 ms
        return scorer

    def _state(self, model: str, routes: Routes) -> ReplicaState:
        return ReplicaState(
            champion=routes.champion.version.number if routes.champion else None,
            loaded=sorted(routes.loaded),
            failures={number: failure.message for number, failure in self._failures[model].items()},
            # Decided here, because a time on this machine's clock would mean nothing on another.
            has_traffic=time.time() - self.last_live.get(model, 0) < RECENT_S,
            rollout=routes.rollout,
            trial=routes.trial.state() if routes.trial else None,
        )
