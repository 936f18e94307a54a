"""Rollouts against the real endpoints, served in this process."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from adloom.flows import pipelines
from adloom.flows.cli.runs import for_each_model
from adloom.flows.operations.status import model_status
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import AdloomError
from adloom.infra.registry import Rollout, transitions
from adloom.serving.replica.scorer import Scorer

QUICK = {"stage_time": "1s", "min_requests": 20, "canary": [50]}
PATH = "/v1/models/m/predict"


@pytest.fixture
def shipped(folder, clicks):
    """A weak champion, which sees only c. Any model that also sees x is clearly better."""
    folder.model(clicks(), categorical=["c"], rollout=QUICK, timestamp="t")
    assert folder.ship().outcome == "promoted"
    assert folder.train("numeric=[x]").version == 2
    return folder


@contextmanager
def traffic(folder, row):
    """A client that keeps asking, for a bounded time. Gives the versions that answered; none may fail."""
    answers, over = [], threading.Event()

    def ask():
        for _ in range(10_000):
            answers.append(folder.client.post(PATH, json={"rows": [row(len(answers))]}))
            if over.wait(0.004):
                break

    with ThreadPoolExecutor(1) as pool:
        asking, versions = pool.submit(ask), []
        time.sleep(0.5)  # for the replica to report that it has traffic
        try:
            yield versions
        finally:
            over.set()
        asking.result()
    assert {answer.status_code for answer in answers} == {200}
    versions += [answer.json()["version"] for answer in answers]


def usual(i):
    return {"x": np.sin(i) * 1.4, "c": f"c{i % 5}"}


def spoil(monkeypatch, change):
    """Version 2 misbehaves in the replica, but only once parity is behind it."""
    score = Scorer.score

    def spoiled(self, requests, live=False):
        scores = score(self, requests, live)
        return [change(s) for s in scores] if self.version.number == 2 and requests[0][1] == 1 else scores

    monkeypatch.setattr(Scorer, "warm", lambda self: None)
    monkeypatch.setattr(Scorer, "score", spoiled)


def test_a_better_model_goes_through_every_stage_and_a_rollback_undoes_it(shipped, until):
    with traffic(shipped, usual) as versions:
        report = shipped.promote()
        time.sleep(0.1)
        transitions.roll_back(shipped.registry, "m")
        until(lambda: shipped.client.get("/v1/models/m").json()["version"] == 1)
        time.sleep(0.1)
    assert report.outcome == "promoted" and "requests must also send: x" in report.reasons[-1]
    actions = [event.action for event in shipped.registry.events("m", 5)]
    assert actions == ["rolled_back", "promoted", "canary", "shadow", "staged"]
    assert versions[0] == versions[-1] == 1 and np.count_nonzero(np.diff(versions)) > 4  # a canary mixes them


@pytest.mark.parametrize(("step", "force"), [("validate", False), ("gate", True), ("roll_out", False)])
def test_a_rollback_outranks_a_run_at_any_step_and_the_next_run_ships(shipped, monkeypatch, step, force):
    original = getattr(pipelines, step)

    def after_a_rollback(*arguments, **options):
        transitions.roll_back(shipped.registry, "m", to=1, reason="Bids look wrong.", who="ana")
        transitions.set_paused(shipped.registry, "m", False)
        return original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pipelines, step, after_a_rollback)
        report = shipped.promote(force=force)
    assert report.outcome == "rolled_back"
    assert "ana rolled back to version 1 after this run began. Their reason: Bids look wrong." in report.reasons[0]
    assert 2 not in [event.version for event in shipped.registry.events("m", None)]
    assert shipped.promote(force=True).outcome == "promoted"


def test_a_rollback_outranks_a_command_that_is_still_starting_its_engines(shipped):
    def start_slowly_and_promote(model):
        transitions.roll_back(shipped.registry, model, to=1)
        return shipped.promote()

    assert for_each_model(shipped.project, "m", start_slowly_and_promote) == 3
    assert shipped.registry.runs("m", 1)[0].outcome == "rolled_back"
    assert for_each_model(shipped.project, "m", lambda model: shipped.promote(force=True)) == 0


def test_a_rollout_that_a_rollback_ends_names_who_did_it(shipped, until):
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(shipped.promote, "rollout.approval=true", "rollout.timeout=60s")
        until(lambda: shipped.registry.aliases_of("m").rollout == Rollout(2, "approval"))
        transitions.roll_back(shipped.registry, "m", who="the dashboard")
        assert "the dashboard rolled back to version 1" in report.result().reasons[0]


def test_without_traffic_replays_stand_in_unless_live_requests_are_required(shipped):
    stopped = shipped.promote("rollout.require_live=true", "rollout.timeout=1s")
    assert stopped.outcome == "rolled_back" and "0 of 20 requests" in stopped.reasons[0]
    assert "0 live requests, and 40 replayed" in " ".join(shipped.promote().reasons)


def test_a_stage_waits_for_live_traffic_even_if_the_commands_clock_is_ahead(shipped, monkeypatch):
    ahead = SimpleNamespace(time=lambda: time.time() + 7200, monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr("adloom.flows.rollout.stages.time", ahead)
    with traffic(shipped, usual):
        report = shipped.promote("rollout.min_requests=5", "rollout.stage_time=2s")
    assert report.outcome == "promoted" and "stood in" not in " ".join(report.reasons)


def test_a_rollout_does_not_believe_a_replicas_report_of_the_one_before(shipped, monkeypatch):
    report = shipped.versions.registry.record_replica
    monkeypatch.setattr(shipped.versions.registry, "record_replica", lambda *state: time.sleep(1) or report(*state))
    assert shipped.promote("rollout.require_live=true", "rollout.timeout=1s").outcome == "rolled_back"
    time.sleep(0.3)  # the replica has dropped the challenger, and has not yet said so
    assert shipped.promote(force=True).outcome == "promoted"


@pytest.mark.parametrize("shadow", ["true", "false"])
def test_an_input_that_live_requests_do_not_send_stops_the_rollout_and_fails_no_request(shipped, shadow):
    with traffic(shipped, lambda i: {"c": "c1"}) as versions:
        report = shipped.promote(f"rollout.shadow={shadow}")
    assert report.outcome == "rolled_back" and 'has no "x"' in report.reasons[0]
    assert set(versions) == {1}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda scores: scores * np.nan, "not numbers"),
        (lambda scores: time.sleep(0.05) or scores, "ms a request"),
        (lambda scores: scores / 10, "mean score"),
    ],
)
def test_a_challenger_that_misbehaves_on_live_requests_is_rolled_back(shipped, monkeypatch, change, words):
    spoil(monkeypatch, change)
    with traffic(shipped, usual):
        report = shipped.promote("rollout.require_live=true")
    assert report.outcome == "rolled_back" and words in report.reasons[0]
    assert shipped.registry.aliases_of("m").served == [1]


def test_scores_that_differ_over_http_stop_the_rollout_before_any_traffic(shipped, monkeypatch):
    score = Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *given, **named: [s * 0.99 for s in score(*given, **named)])
    assert "differ from its offline scores" in shipped.promote().reasons[0]


def test_a_version_that_panics_as_it_loads_does_not_cut_the_replica_off_from_the_registry(shipped, monkeypatch):
    monkeypatch.setattr("adloom.flows.rollout.stages.SETTLE_S", 20)
    with monkeypatch.context() as patch:
        patch.setattr(Scorer, "warm", lambda self: pl.Series([2**62]).cast(pl.Datetime("ms")).cast(pl.String))
        assert "did not load: Polars" in shipped.promote(force=True).reasons[0]
    assert shipped.promote(force=True).outcome == "promoted"


def test_a_version_that_fails_to_load_fails_no_request(shipped):
    (shipped.bundle_folder(2) / "weights.safetensors").write_text("cut short")
    with traffic(shipped, usual) as versions:
        assert shipped.promote().outcome == "inconclusive"
        forced = shipped.promote(force=True)
    assert forced.outcome == "rolled_back" and "did not load" in forced.reasons[0]
    assert set(versions) == {1}


@pytest.mark.parametrize("trouble", ["bundle", "input"])
def test_a_champion_that_cannot_be_scored_is_never_replaced_in_silence(shipped, clicks, trouble):
    if trouble == "bundle":
        (shipped.bundle_folder(1) / "manifest.json").unlink()
    else:
        shipped.model(clicks().drop("c"), numeric=["x"], timestamp="t")
    report = shipped.ship()
    assert report.outcome == "inconclusive" and "Version 1 cannot be scored" in report.reasons[0]
    assert "adloom promote m 3 --force" in report.reasons[-1]
    assert shipped.promote(force=True).outcome == "promoted"


def test_each_version_is_judged_on_its_own_inputs(shipped, clicks):
    assert shipped.promote().outcome == "promoted"
    report = shipped.model(clicks(), categorical=["c"], timestamp="t").ship()
    assert report.outcome == "rejected" and "significantly worse" in report.reasons[0]


def test_the_gate_uses_no_row_that_the_champion_learnt_from(shipped, clicks):
    report = shipped.model(clicks()[:3000], timestamp="t").ship()
    assert report.outcome == "inconclusive" and "never seen has 0 rows" in report.reasons[0]


def test_a_leak_is_not_promoted_and_its_column_is_named(folder, clicks):
    rows = clicks().with_columns(paid=pl.col("y") * 2.5)
    report = folder.model(rows, numeric=["x", "paid", "noise"]).ship("train.epochs=10")
    assert report.outcome == "rejected" and '"paid" explains it' in report.reasons[0]


def test_a_rollout_may_wait_for_approval_and_a_second_run_is_told_that_one_is_going(shipped, until):
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(shipped.promote, "rollout.approval=true", "rollout.timeout=60s")
        until(lambda: shipped.registry.aliases_of("m").rollout == Rollout(2, "approval"))
        with pytest.raises(AdloomError, match="Another run"):
            shipped.promote()
        assert shipped.client.get("/v1/models/m").json()["version"] == 1
        transitions.approve(shipped.registry, "m")
        assert report.result().outcome == "promoted"


def test_a_canary_keeps_each_entity_on_one_version(folder, clicks, until):
    folder.model(clicks().with_columns(user=pl.int_range(pl.len())), group="user").ship()
    transitions.begin_rollout(
        folder.registry, folder.registry.version("m", folder.train().version), folder.registry.start_run("m")
    )
    transitions.advance_rollout(folder.registry, "m", Rollout(2, "canary", 25))
    until(lambda: folder.versions.routes["m"].trial)

    def versions():
        bodies = ({"context": {"user": user}, "rows": [usual(0)]} for user in range(300))
        return [folder.client.post(PATH, json=body).json()["version"] for body in bodies]

    first = versions()
    assert first == versions() and 45 < first.count(2) < 105


def test_runs_that_ship_nothing_make_a_model_stale(shipped):
    for _ in range(3):
        assert not model_status(shipped.project, shipped.registry, "m")["stale"]
        assert shipped.promote("gate.min_auc=0.99").outcome == "rejected"
    assert model_status(shipped.project, shipped.registry, "m")["stale"]
    metrics = shipped.client.get("/metrics").text
    assert 'adloom_runs_without_promotion{model="m"} 3.0' in metrics and 'champion_age_seconds{model="m"}' in metrics


def test_editing_a_view_never_changes_what_the_champion_receives(folder, clicks):
    folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c4"], "size": [1, 9], "other": [9, 1]}))
    view = {"source": "v.parquet", "entity": "c", "numeric": ["size"]}
    folder.model(clicks(), top={"features": {"v": view}}, numeric=["x"], features=["v"]).ship()

    def scores():
        return folder.client.post(PATH, json={"rows": [{"x": 0, "c": "c0"}, {"x": 0, "c": "c4"}]}).json()["scores"]

    before = scores()
    materialize(folder.model(clicks(), top={"features": {"v": view | {"numeric": ["other"]}}}, features=["v"]).project)
    assert scores() == before
    folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c4"], "size": [9, 1], "other": [9, 1]}))
    materialize(folder.project)
    assert scores() == pytest.approx(before[::-1])  # its own definition is still kept fresh


def test_features_that_have_all_expired_online_stop_the_rollout(folder, clicks):
    rows = clicks()
    folder.write("v.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "t": rows["t"][0], "size": range(5)}))
    view = {"source": "v.parquet", "entity": "c", "timestamp": "t", "ttl": "30d", "numeric": ["size"]}
    report = folder.model(rows, top={"features": {"v": view}}, timestamp="t", features=["v"]).ship()
    assert report.outcome == "rolled_back" and "now: data" in report.reasons[0]
