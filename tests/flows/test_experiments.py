"""`adloom train` changes nothing that production depends on."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from adloom.flows.monitoring.staleness import staleness
from adloom.flows.pipelines import quick_train
from adloom.flows.steps.run import execute_run
from adloom.infra.registry import Rollout, RunReport, tables, transitions
from adloom.infra.registry.registry import now


def notes_of(folder):
    return folder.registry.read(tables.notes.select())


@pytest.mark.parametrize("setting", ["source.window=7d", "train.seed=2", "source.where=x > -3"])
def test_other_settings_leave_the_history_of_the_checks_alone(folder, clicks, setting):
    rows = clicks(20_000)
    folder.model(rows[:17_000], timestamp="t", top={"now": "data"}, train={"epochs": 1}).train()
    before = notes_of(folder)
    folder.write("rows.parquet", rows[:17_280])
    assert folder.train(setting).outcome == "trained" and notes_of(folder) == before
    folder.write("rows.parquet", pl.concat([rows[:17_280], rows[17_280:].with_columns(pl.col("x") * 100)]))
    assert folder.train().outcome == "refused"


def test_failed_experiments_neither_raise_an_alert_nor_pass_for_a_scheduled_run(folder, clicks):
    folder.model(clicks(2000)).ship()
    shipping = folder.registry.last_attempt("m")
    for _ in range(3):
        assert folder.train("numeric=[absent]").outcome == "refused"
    assert staleness(folder.project, folder.registry, "m") is None
    assert folder.registry.last_attempt("m") == shipping


def test_an_experiment_and_a_run_do_not_hold_each_other_up(folder, clicks, until):
    folder.model(clicks(2000)).train()

    def beside_a_run(experiment):
        assert folder.promote().outcome == "promoted"
        assert folder.registry.run(experiment.record.id).outcome is None
        return quick_train(experiment)

    assert execute_run(folder.project, "m", beside_a_run).version == 2
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(folder.promote, "rollout.approval=true", "rollout.timeout=120s", "gate.margin=0.1")
        until(lambda: folder.registry.aliases_of("m").rollout == Rollout(2, "approval"))
        assert folder.train().version == 3
        transitions.approve(folder.registry, "m")
        assert report.result().outcome == "promoted"


def test_experiments_push_out_neither_shipped_versions_nor_a_failed_runs_checkpoints(folder, clicks):
    folder.model(clicks(1000), top={"retention": {"versions": 3, "age": "1d"}}, train={"epochs": 1})
    for _ in range(3):
        folder.train()
        folder.promote(force=True)
    checkpoint = folder.write(".adloom/artifacts/work/m/abc/checkpoint", "of a failed run")
    for _ in range(4):
        folder.train()
    folder.registry.write(tables.versions.update().values(created_at=now() - timedelta(days=2)))
    execute_run(folder.project, "m", lambda _: RunReport("m", None, "trained"))
    assert [version.number for version in folder.registry.versions("m") if version.removed] == [4]
    assert checkpoint.exists()
