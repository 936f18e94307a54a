"""The rollout's state machine. Its state is in the registry under a lease, so it ends if this process dies."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from ...infra import progress
from ...infra.errors import Unreachable
from ...infra.registry import Registry, Rollout, Version, transitions
from ...infra.registry.registry import INTERRUPTED
from ...infra.registry.replica_state import ReplicaState, TrialState
from .guards import failed_guard
from .replay import Stopped
from .replicas import POLL_S, await_replicas
from .settings import RolloutSettings

SETTLE_S = 300  # for replicas to follow the registry, loading included
APPROVAL_POLL_S = 0.2
REPLAY_PAUSE_S = 2  # between replays, because replicas report with a delay
RENEWALS_PER_LEASE = 5

ENDED = "The rollout ended early: its lease in the registry lapsed, or the champion changed."

Replay = Callable[[int], None]  # sends this many holdout requests


@dataclass(frozen=True)
class Stages:
    """Takes one challenger through its stages. Each method raises `Stopped` if the rollout must end.

    Inside `leased`, call `trial`, then `await_approval`, then `promote`. The first two may be left out.
    """

    registry: Registry
    deployment: str
    version: Version
    settings: RolloutSettings

    @contextmanager
    def leased(self, run_id: int) -> Iterator[None]:
        """Keep the challenger loaded on every replica inside this block, and withdraw it if the block fails."""
        try:
            self._stop_if_outranked(run_id)
            with self._staged(run_id):
                yield
        except Stopped:
            self._stop_if_outranked(run_id)  # a rollback is then the cause, whichever step noticed it
            raise

    def trial(self, replay: Replay, score_ratio: float, step: progress.StepDisplay) -> list[str]:
        """Run the shadow stage and then each canary share, and return notes for the run's report.

        `score_ratio` is the challenger's mean score over the champion's, on the holdout.
        """
        stages = [Rollout(self.version.number, "canary", share) for share in self.settings.canary]
        if self.settings.shadow:
            stages.insert(0, Rollout(self.version.number, "shadow"))
        if not stages:
            return []
        observed = []
        for number, stage in enumerate(stages, start=1):
            title = "shadow" if stage.stage == "shadow" else f"canary at {stage.share:g}%"
            step.advance(number / (len(stages) + 2), title)  # parity comes before these, and promotion after
            try:
                observed.append(self._observe(stage, replay, score_ratio))
            except Stopped as stop:
                raise Stopped(f"Stopped in {title}. {stop}") from None
        seen = TrialState.total(observed)
        replayed = seen.requests - seen.live
        stood_in = f", and {replayed:,} replayed holdout requests stood in" if replayed else ""
        return [f"The rollout saw {seen.live:,} live requests{stood_in}."]

    def await_approval(self) -> None:
        self._enter(Rollout(self.version.number, "approval"))
        progress.say(f"Waiting for `adloom approve {self.version.model}`.")
        deadline = time.monotonic() + self.settings.timeout.total_seconds()
        while not self._require_rollout().approved:
            if time.monotonic() > deadline:
                raise Stopped(f"Nobody approved it within {self.settings.timeout}.")
            time.sleep(APPROVAL_POLL_S)

    def promote(self, replaces: int | None, anchors: bool, reason: str) -> None:
        if not transitions.promote(self.registry, self.version, replaces=replaces, anchors=anchors, reason=reason):
            raise Stopped(ENDED)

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
        are_idle = await_replicas(
            self.registry, self.deployment, self.version.model, lambda state: not state.rollout, seconds=SETTLE_S
        )
        if not are_idle:
            raise Stopped("No replica reports to the registry, or not every one has left the last rollout.")
        if not transitions.begin_rollout(self.registry, self.version, run_id):
            raise Stopped(ENDED)
        ended = threading.Event()
        threading.Thread(target=self._renew_lease_until, args=(ended,), daemon=True).start()
        try:
            self._await(self._has_loaded, otherwise="Not every replica loaded it in time.")
            yield
        except BaseException as error:
            transitions.withdraw(self.registry, self.version, str(error) or INTERRUPTED)
            raise
        finally:
            ended.set()

    def _renew_lease_until(self, ended: threading.Event) -> None:
        while not ended.wait(transitions.LEASE.total_seconds() / RENEWALS_PER_LEASE):
            with suppress(Unreachable):  # the next try may come in time
                transitions.renew_lease(self.registry, self.version)

    def _observe(self, stage: Rollout, replay: Replay, score_ratio: float) -> TrialState:
        """Stay in one stage until it has lasted long enough and seen enough requests, and return what it saw."""
        settings = self.settings
        earliest_end = time.monotonic()
        self._enter(stage)
        if settings.require_live or any(state.has_traffic for state in self._replica_states()):
            earliest_end += settings.stage_time.total_seconds()
        deadline = earliest_end + (settings.timeout.total_seconds() if settings.require_live else SETTLE_S)
        next_replay = earliest_end
        while True:
            self._require_rollout()
            seen = TrialState.total([state.trial for state in self._replica_states() if state.trial])
            if reason := failed_guard(seen, settings, score_ratio):
                raise Stopped(reason)
            arrived = seen.live if settings.require_live else seen.requests
            now = time.monotonic()
            if now >= earliest_end and arrived >= settings.min_requests:
                return seen
            if now > deadline:
                raise Stopped(f"Only {arrived} of {settings.min_requests} requests arrived.")
            if now >= next_replay and not settings.require_live:
                replay(settings.min_requests - arrived)
                next_replay = time.monotonic() + REPLAY_PAUSE_S
            time.sleep(POLL_S)

    def _enter(self, stage: Rollout) -> None:
        if not transitions.advance_rollout(self.registry, self.version.model, stage):
            raise Stopped(ENDED)

        def has_entered(state: ReplicaState) -> bool:
            # An approval may come at any stage.
            return state.rollout is not None and replace(state.rollout, approved=False) == stage

        self._await(has_entered, otherwise="Not every replica followed the rollout in time.")

    def _has_loaded(self, state: ReplicaState) -> bool:
        if failure := state.failures.get(self.version.number):
            raise Stopped(f"It did not load: {failure}")
        return state.rollout is not None and self.version.number in state.loaded

    def _await(self, holds: Callable[[ReplicaState], bool], *, otherwise: str) -> None:
        in_time = await_replicas(
            self.registry, self.deployment, self.version.model, holds, seconds=SETTLE_S, meanwhile=self._require_rollout
        )
        if not in_time:
            raise Stopped(otherwise)

    def _require_rollout(self) -> Rollout:
        """Return this rollout as the registry has it, or stop if it has ended there."""
        rollout = self.registry.aliases_of(self.version.model).rollout
        if not rollout or rollout.challenger != self.version.number:
            raise Stopped(ENDED)
        return rollout

    def _replica_states(self) -> list[ReplicaState]:
        return self.registry.replicas_of(self.deployment, self.version.model)
