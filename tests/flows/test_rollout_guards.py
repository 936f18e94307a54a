"""Each guard of a rollout, alone: it stops what it should, and lets pass what is just within its limit."""

import time
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from adloom.features.store.online import OnlineRows
from adloom.flows.rollout.guards import failed_guard
from adloom.flows.rollout.replay import Stopped
from adloom.flows.rollout.settings import RolloutSettings
from adloom.flows.rollout.stages import Stages
from adloom.infra.registry import Registry, Rollout, transitions
from adloom.infra.registry.replica_state import PairedRequest, ReplicaState, TrialState

QUICK = {"shadow": False, "canary": []}


def trial(requests=100, errors=0, live=True, seconds=(0.01, 0.01), scores=(0.1, 0.1)):
    """What one replica reports. Each pair is the champion's figure, and then the challenger's."""
    return TrialState(
        requests=requests,
        live=requests if live else 0,
        errors=errors,
        first_error="it broke" if errors else "",
        comparisons=[PairedRequest(live, *seconds, *scores)] * requests,
    )


@pytest.mark.parametrize(
    ("trials", "expected_ratio", "words"),
    [
        ([trial()], 1, None),
        ([trial(requests=2000, errors=2)], 1, None),
        ([trial(requests=1000), trial(requests=1000, errors=3)], 1, "failed 3 of 2000 requests"),
        ([trial(seconds=(0.01, 0.029))], 1, None),
        ([trial(seconds=(0.01, 0.031))], 1, "takes 31.0 ms"),
        ([trial(seconds=(0.001, 0.0059))], 1, None),
        ([trial(seconds=(0.001, 0.0061))], 1, "takes 6.1 ms"),
        ([trial(requests=9, seconds=(0.01, 1))], 1, None),
        ([trial(), trial(requests=1, seconds=(0.01, 60))], 1, None),
        ([trial(scores=(0.1, 0.149))], 1, None),
        ([trial(scores=(0.1, 0.151))], 1, "1.51 times"),
        ([trial(scores=(0.1, 0.067))], 1, None),
        ([trial(scores=(0.1, 0.066))], 1, "0.66 times"),
        ([trial(scores=(0.1, 0.2))], 2, None),
        ([trial()], 2, "2.00 times on the holdout"),
        ([trial(requests=19, scores=(0.1, 0.9))], 1, None),
        ([trial(live=False, scores=(0.1, 0.9))], 1, None),
    ],
)
def test_errors_latency_and_score_shift_stop_a_stage_just_beyond_their_limits(trials, expected_ratio, words):
    reason = failed_guard(TrialState.total(trials), RolloutSettings(), expected_ratio)
    assert reason is None if words is None else words in reason


def test_an_early_error_is_counted_against_the_requests_that_a_stage_must_see():
    settings = RolloutSettings(max_error_rate=0.1, min_requests=50)
    assert failed_guard(TrialState.total([trial(requests=5, errors=5)]), settings, 1) is None
    assert failed_guard(TrialState.total([trial(requests=6, errors=6)]), settings, 1)


@pytest.fixture
def trained(folder, clicks):
    folder.model(clicks(2000), rollout=QUICK, timestamp="t", train={"epochs": 2, "refit": False}).train()
    return folder


def before_promotion(monkeypatch, action):
    promote = Stages.promote

    def delayed(stages, *arguments, **options):
        action(stages)
        promote(stages, *arguments, **options)

    monkeypatch.setattr(Stages, "promote", delayed)


def test_a_version_that_nobody_approves_in_time_is_withdrawn(trained):
    report = trained.promote("rollout.approval=true", "rollout.timeout=1s")
    assert report.outcome == "rolled_back" and "Nobody approved it" in report.reasons[0]
    aliases = trained.registry.aliases_of("m")
    assert (aliases.champion, aliases.rollout) == (None, None)


def test_a_rollout_that_has_ended_elsewhere_is_not_reported_as_promoted(trained, monkeypatch):
    before_promotion(monkeypatch, lambda stages: transitions.withdraw(stages.registry, stages.version, "A test."))
    report = trained.promote()
    assert report.outcome == "rolled_back" and "ended early" in report.reasons[0]


def test_a_rollout_that_takes_longer_than_its_lease_keeps_it_alive(trained, monkeypatch):
    monkeypatch.setattr(transitions, "LEASE", timedelta(seconds=4))
    before_promotion(monkeypatch, lambda stages: time.sleep(4.5))
    assert trained.promote().outcome == "promoted"


def test_an_online_value_that_differs_from_the_offline_one_stops_the_rollout(folder, clicks, monkeypatch):
    folder.write("v.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": range(5)}))
    view = {"source": "v.parquet", "entity": "c", "numeric": ["size"]}
    folder.model(clicks(2000), top={"features": {"v": view}}, features=["v"]).train("train.refit=false")
    read = OnlineRows.read
    monkeypatch.setattr(OnlineRows, "read", lambda *given, **named: read(*given, **named)[::-1])
    report = folder.promote()
    assert report.outcome == "rolled_back" and 'View "v" holds' in report.reasons[0]


def test_a_version_that_ships_without_a_clear_win_leaves_its_successor_held_to_the_one_before(trained):
    assert trained.promote().outcome == "promoted"
    for _ in range(2):  # the same seed and data give the same model
        trained.train()
        assert trained.promote().outcome == "promoted"
    findings = {finding.check: finding for finding in trained.registry.runs("m", 1)[0].verdict.findings}
    assert "the last clear winner, version 1." in findings["slide"].message


@pytest.fixture
def stuck(trained, monkeypatch):
    """A rollout's stages, beside one replica that says what the test tells it to."""
    replica = {"rollout": None, "loaded": [1], "failures": {}, "has_traffic": False, "trial": trial()}
    monkeypatch.setattr(Registry, "replicas", lambda registry, deployment: [{"m": ReplicaState(**replica)}])
    monkeypatch.setattr("adloom.flows.rollout.stages.SETTLE_S", 0.5)
    registry = trained.registry
    settings = RolloutSettings(canary=(), approval=True, timeout=timedelta(seconds=2))
    stages = Stages(registry, "test", registry.version("m", 1), settings)
    return SimpleNamespace(stages=stages, replica=replica, run=registry.start_run("m"))


def test_no_rollout_begins_while_a_replica_still_reports_the_one_before(stuck):
    stuck.replica["rollout"] = Rollout(1, "parity")
    with pytest.raises(Stopped, match="left the last rollout"), stuck.stages.leased(stuck.run):
        pass


def test_no_stage_begins_before_every_replica_has_loaded_the_version(stuck):
    with pytest.raises(Stopped, match="loaded it in time"), stuck.stages.leased(stuck.run):
        pass


def test_a_stage_does_not_count_the_requests_of_the_stage_before(stuck):
    transitions.begin_rollout(stuck.stages.registry, stuck.stages.version, stuck.run)
    stuck.replica["rollout"] = Rollout(1, "parity")
    with pytest.raises(Stopped, match="followed the rollout in time"):
        stuck.stages.trial(lambda count: None, 1.0, SimpleNamespace(advance=lambda share, note: None))


def test_a_stage_stops_as_soon_as_its_rollout_has_ended(stuck):
    registry, version = stuck.stages.registry, stuck.stages.version
    transitions.begin_rollout(registry, version, stuck.run)
    stuck.replica |= {"rollout": Rollout(1, "shadow"), "trial": None}

    def replay(count):
        transitions.withdraw(registry, version, "A test.")

    with pytest.raises(Stopped, match="ended early"):
        stuck.stages.trial(replay, 1.0, SimpleNamespace(advance=lambda share, note: None))
