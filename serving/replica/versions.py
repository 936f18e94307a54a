"""Keeps a replica's loaded versions in step with the registry."""

import gc
import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ...features.settings import View
from ...features.store.lookup import Lookups, materialized_views
from ...infra.errors import AdloomError
from ...infra.failures import explained
from ...infra.registry import Aliases, Registry, Rollout
from ...infra.workspace import Workspace
from ...trainers.bundle import bundle_of
from ..monitoring.recorder import Recorder
from ..settings import ServingPlan, ServingSettings
from .scorer import Scorer
from .trial import Trial

POLL_S = 0.2
HEARTBEAT_S = 3
SAVE_S = 2
RETRY_LOAD_S = 5
RECENT_S = 300  # a model that had a request within this has live traffic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Routes:
    """One model's versions at one moment. A request reads this once, so a swap never splits it."""

    champion: Scorer | None = None
    loaded: dict[int, Scorer] = field(default_factory=dict)
    rollout: Rollout | None = None
    trial: Trial | None = None

    @property
    def scorers(self) -> list[Scorer]:
        return [*self.loaded.values(), *filter(None, [self.champion])]


class Versions:
    def __init__(self, workspace: Workspace, deployment: str, settings: ServingSettings) -> None:
        self.workspace, self.registry = workspace, Registry(workspace)
        self.lookups = Lookups(workspace, self.registry, settings.feature_timeout_ms / 1000)
        self.recorder, self.plan = Recorder(self.registry, settings.replicas.min), ServingPlan()
        self.routes: dict[str, Routes] = {}
        self.views: dict[str, View] = {}
        self.last_live: dict[str, float] = {}  # by model, the time of the last request that was not a replay
        self._deployment, self._replica = deployment, secrets.token_hex(8)
        self._failures: dict[tuple[str, int], tuple[float, str]] = {}
        self._reported: tuple[float, dict[str, Any]] = (0, {})
        self._stopped, self._saver = (
            threading.Event(),
            threading.Thread(target=self._keep_saving, name="counts", daemon=True),
        )
        self._saving = threading.Lock()
        self.refresh()

    def follow(self) -> None:
        threading.Thread(target=self._follow, name="registry", daemon=True).start()
        self._saver.start()

    def stop(self) -> None:
        self._stopped.set()
        self._saver.join()

    def save(self) -> None:
        with self._saving:
            self.recorder.save({s.tally: s.version for routes in self.routes.values() for s in routes.scorers})

    def refresh(self) -> None:
        self.routes = {model: self._routes(model, aliases) for model, aliases in self.registry.aliases().items()}
        self.views = materialized_views(self.registry)
        self.plan = ServingPlan.stored(self.registry)
        state = {model: self._state(model, routes) for model, routes in self.routes.items()}
        if state != self._reported[1] or time.monotonic() - self._reported[0] > HEARTBEAT_S:
            self.registry.record_replica(self._replica, self._deployment, state)
            self._reported = time.monotonic(), state

    def _follow(self) -> None:
        while not self._stopped.wait(POLL_S):
            try:
                self.refresh()
            except Exception as error:
                log.warning("The loaded champions keep serving. %s", error)
                # Its lease cannot be read, so a rollout must count as over.
                self.routes = {model: Routes(routes.champion, routes.loaded) for model, routes in self.routes.items()}
                self._stopped.wait(HEARTBEAT_S)
        with suppress(AdloomError):  # so that no rollout waits for it
            self.registry.forget_replica(self._replica)

    def _keep_saving(self) -> None:
        last = False
        while not last:
            last = self._stopped.wait(SAVE_S)
            try:
                self.save()
            except Exception as error:
                log.warning("Counts and predictions are kept for later. %s", error)

    def _routes(self, model: str, aliases: Aliases) -> Routes:
        old = self.routes.get(model, Routes())
        if (ready := old.loaded.get(aliases.champion or 0)) and ready is not old.champion:
            # A rollback must not wait while the version before it loads.
            self.routes = self.routes | {model: Routes(ready, old.loaded)}
        loaded = {n: scorer for n in aliases.served if (scorer := old.loaded.get(n) or self._load(model, n))}
        self._failures = {
            key: value for key, value in self._failures.items() if key[0] != model or key[1] in aliases.served
        }
        champion = loaded.get(aliases.champion or 0) or old.champion or loaded.get(aliases.previous or 0)
        rollout, trial = aliases.rollout, None
        if champion and rollout and rollout.stage != "parity" and rollout.challenger in loaded:
            trial = old.trial if old.trial and old.rollout == rollout else Trial(champion, loaded[rollout.challenger])
        return Routes(champion, loaded, rollout, trial)

    def _load(self, model: str, number: int) -> Scorer | None:
        if time.monotonic() < self._failures.get((model, number), (0, ""))[0]:
            return None
        try:
            with explained(self.workspace.state):  # a panic would end the thread that follows the registry
                version = self.registry.version(model, number)
                scorer = Scorer(version, bundle_of(self.workspace, version), self.lookups)
                scorer.warm()
        except Exception as error:
            log.exception("Version %s of %s did not load.", number, model)
            self._failures[model, number] = time.monotonic() + RETRY_LOAD_S, str(error)
            return None
        self._failures.pop((model, number), None)
        gc.freeze()  # else each full collection walks all that loading has imported and compiled, for 35 ms
        return scorer

    def _state(self, model: str, routes: Routes) -> dict[str, Any]:
        return {
            "champion": routes.champion and routes.champion.version.number,
            "loaded": sorted(routes.loaded),
            "failures": {str(number): error for (name, number), (_, error) in self._failures.items() if name == model},
            # Decided here, because a time on this machine's clock would mean nothing on another.
            "has_traffic": time.time() - self.last_live.get(model, 0) < RECENT_S,
            "rollout": routes.rollout and vars(routes.rollout),
            "trial": routes.trial and routes.trial.state(),
        }
