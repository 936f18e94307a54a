"""The rollout's state machine. Its state is in the registry under a lease, so it ends if this process dies."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Registry, Rollout, Version, transitions
from .guards import Observations, failed_guard
from .replay import Stopped
from .settings import RolloutSettings

POLL_S = 0.05
SETTLE_S = 300  # for replicas to follow the registry, loading included

ENDED = "The rollout ended early: its lease in the registry lapsed, or the champion changed."


@dataclass(frozen=True)
class Stages:
    registry: Registry
    deployment: str
    version: Version
    settings: RolloutSettings

    @contextmanager
    def leased(self, run_id: int) -> Iterator[None]:
        """The challenger is loaded on every replica inside this block, and withdrawn if the block fails."""
        try:
            self._stop_if_outranked(run_id)
            with self._staged(run_id):
                yield
        except Stopped:
            self._stop_if_outranked(run_id)  # a rollback is then the cause, whichever step noticed it
            raise

    def _stop_if_outranked(self, run_id: int) -> None:
        if rollback := transitions.outranking_rollback(self.registry, self.version.model, run_id):
            why = f" Their reason: {rollback.reason}" if rollback.reason else ""
            raise Stopped(
                f"Version {self.version.number} was not shipped, because {rollback.who} rolled back "
                f"to version {rollback.version} after this run began.{why}"
            )

    @contextmanager
    def _staged(self, run_id: int) -> Iterator[None]:
        # A report of an earlier rollout of this version would say that it is loaded, just as it is being dropped.
        if not await_replicas(self.registry, self.deployment, self.version.model, lambda s: not s["rollout"], SETTLE_S):
            raise Stopped("No replica reports to the registry, or not every one has left the last rollout.")
        if not transitions.begin_rollout(self.registry, self.version, run_id):
            raise Stopped(ENDED)
        over = threading.Event()

        def renew() -> None:
            while not over.wait(transitions.LEASE.total_seconds() / 5):
                with suppress(Unreachable):  # the next try may come in time
                    transitions.renew_lease(self.registry, self.version)

        threading.Thread(target=renew, daemon=True).start()
        try:
            self._await(self._has_loaded, "Not every replica loaded it in time.")
            yield
        except BaseException as error:
            transitions.withdraw(self.registry, self.version, str(error) or "The run was interrupted.")
            raise
        finally:
            over.set()

    def trial(self, replay: Callable[[int], None], score_ratio: float, step: progress.StepDisplay) -> list[str]:
        """Shadow, then each canary share. `replay` sends some holdout requests. Gives notes for the report."""
        number, settings = self.version.number, self.settings
        rollouts = [Rollout(number, "shadow")] * settings.shadow
        rollouts += [Rollout(number, "canary", share) for share in settings.canary]
        live = replayed = 0
        for index, rollout in enumerate(rollouts):
            title = "shadow" if rollout.stage == "shadow" else f"canary at {rollout.share:g}%"
            step.advance((index + 1) / (len(rollouts) + 2), title)
            try:
                seen = self._stage(rollout, replay, score_ratio)
            except Stopped as stop:
                raise Stopped(f"Stopped in {title}. {stop}") from None
            live, replayed = live + seen.live, replayed + seen.requests - seen.live
        stood_in = f", and {replayed:,} replayed holdout requests stood in" if replayed else ""
        return [f"The rollout saw {live:,} live requests{stood_in}."] if rollouts else []

    def await_approval(self) -> None:
        self._enter(Rollout(self.version.number, "approval"))
        progress.say(f"Waiting for `adloom approve {self.version.model}`.")
        deadline = time.monotonic() + self.settings.timeout.total_seconds()
        while not self._current().approved:
            if time.monotonic() > deadline:
                raise Stopped(f"Nobody approved it within {self.settings.timeout}.")
            time.sleep(POLL_S * 4)

    def promote(self, replaces: int | None, anchors: bool, reason: str) -> None:
        if not transitions.promote(self.registry, self.version, replaces=replaces, anchors=anchors, reason=reason):
            raise Stopped(ENDED)

    def _stage(self, rollout: Rollout, replay: Callable[[int], None], score_ratio: float) -> Observations:
        settings, started = self.settings, time.monotonic()
        self._enter(rollout)
        has_traffic = any(state["has_traffic"] for state in self._states())
        earliest = started + (settings.stage_time.total_seconds() if has_traffic or settings.require_live else 0)
        replayed_at = -float("inf")
        while True:
            self._current()
            seen = Observations.over([state["trial"] for state in self._states() if state["trial"]])
            if reason := failed_guard(seen, settings, score_ratio):
                raise Stopped(reason)
            short = settings.min_requests - (seen.live if settings.require_live else seen.requests)
            if (now := time.monotonic()) >= earliest:
                if short <= 0:
                    return seen
                if now > earliest + (settings.timeout.total_seconds() if settings.require_live else SETTLE_S):
                    raise Stopped(f"Only {settings.min_requests - short} of {settings.min_requests} requests arrived.")
                if not settings.require_live and now > replayed_at + 2:  # replicas report with a delay
                    replay(short)
                    replayed_at = time.monotonic()
            time.sleep(POLL_S)

    def _enter(self, rollout: Rollout) -> None:
        if not transitions.advance_rollout(self.registry, self.version.model, rollout):
            raise Stopped(ENDED)
        wanted = rollout.challenger, rollout.stage, rollout.share

        def follows(state: dict[str, Any]) -> bool:
            return bool(state["rollout"]) and tuple(state["rollout"].values())[:3] == wanted

        self._await(follows, "Not every replica followed the rollout in time.")

    def _has_loaded(self, state: dict[str, Any]) -> bool:
        if failure := state["failures"].get(str(self.version.number)):
            raise Stopped(f"It did not load: {failure}")
        return bool(state["rollout"]) and self.version.number in state["loaded"]

    def _await(self, holds: Callable[[dict[str, Any]], bool], otherwise: str) -> None:
        if not await_replicas(self.registry, self.deployment, self.version.model, holds, SETTLE_S, self._current):
            raise Stopped(otherwise)

    def _current(self) -> Rollout:
        rollout = self.registry.aliases_of(self.version.model).rollout
        if not rollout or rollout.challenger != self.version.number:
            raise Stopped(ENDED)
        return rollout

    def _states(self) -> Sequence[dict[str, Any]]:
        return self.registry.replicas_of(self.deployment, self.version.model)


def await_replicas(
    registry: Registry,
    deployment: str,
    model: str,
    holds: Callable[[dict[str, Any]], bool],
    seconds: float,
    meanwhile: Callable[[], object] = lambda: None,
) -> bool:
    """Whether something came to hold, in time, of what every replica reports about a model."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        meanwhile()
        states = [models.get(model) for models in registry.replicas(deployment)]
        if states and all(state and holds(state) for state in states):
            return True
        time.sleep(POLL_S)
    return False
