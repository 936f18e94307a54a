"""Schedules, retention, exports and the doctor."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from adloom.flows.operations.export import export_segments
from adloom.flows.operations.jobs import held_jobs, set_paused
from adloom.flows.operations.moving import move_up
from adloom.flows.project.file import load_project
from adloom.flows.project.schedule import Schedule
from adloom.flows.steps.retention import tidy_project
from adloom.flows.steps.run import execute_run
from adloom.infra.errors import UsageError
from adloom.infra.registry import RunReport, tables


def test_a_schedule_follows_its_time_zone_through_a_clock_change():
    schedule = Schedule(cron="0 3 * * *", timezone="Europe/Berlin")
    times = [schedule.next_after(datetime(2026, 10, day, 12, tzinfo=UTC)).astimezone(UTC) for day in (23, 24)]
    assert [time.hour for time in times] == [1, 2]
    assert Schedule(every="6h").next_after(datetime(2026, 10, 1, 7, tzinfo=UTC)) == datetime(
        2026, 10, 1, 12, tzinfo=UTC
    )


@pytest.mark.parametrize("schedule", ["daily", "*/2 * * * * *", "0 0 31 2 *", {"cron": "0 3 * * *", "every": "1h"}])
def test_a_schedule_that_could_be_misread_or_never_comes_is_refused(folder, clicks, schedule):
    with pytest.raises(UsageError, match=r"models\.m\.schedule"):
        _ = folder.model(clicks(10), schedule=schedule).project


def test_pause_holds_one_model_or_view_or_all(folder, clicks):
    views = {"features": {"v": {"source": "v.csv", "entity": "c", "numeric": ["a"]}}}
    project = folder.model(clicks(10), top=views).project
    for name, paused, held in (
        ("v", True, {"refresh/v"}),
        (None, True, {"refresh/v", "retrain/m"}),
        ("v", False, {"retrain/m"}),
    ):
        set_paused(project, name, paused)
        assert held_jobs(folder.registry) == held
    with pytest.raises(UsageError, match="no model or view"):
        set_paused(project, "w", True)


def test_retention_removes_old_weights_but_never_the_champion_its_rollback_target_or_the_newest(folder, clicks):
    folder.model(clicks(), top={"retention": {"versions": 2}}, rollout={"shadow": False, "canary": []})
    for seed in range(3):
        folder.train(f"train.seed={seed}", "train.epochs=1"), folder.promote(force=True)
    folder.train("train.epochs=1"), folder.train("train.epochs=1")
    assert not any(version.removed for version in folder.registry.versions("m"))  # none is old yet
    stray, recent = (folder.write(f".adloom/artifacts/bundles/m/{name}/weights", "x") for name in ("stray", "recent"))
    os.utime(stray, (0, 0))
    folder.registry.write(tables.versions.update().values(created_at=datetime.now(UTC) - timedelta(days=31)))
    folder.train("train.epochs=1")
    execute_run(folder.project, "m", lambda _: RunReport("m", None, "unchanged"), ships=True)
    assert [version.number for version in folder.registry.versions("m") if not version.removed] == [2, 3, 5, 6]
    assert [file.name for file in folder.bundle_folder(1).iterdir()] == ["manifest.json"]
    assert not stray.exists() and recent.exists() and folder.load(version=2).predict(clicks(5)).shape == (5,)
    assert "Retention" in folder.cli("predict", "m", "rows.parquet", "--version", "1", status=2).stderr
    assert "only the manifest" in folder.client.get("/runs/1").text


def test_a_long_log_is_rotated_under_the_engines_that_write_to_it(folder):
    project = folder.configure().project
    with project.workspace.log_file.open("ab", buffering=0) as log:
        log.write(b"x" * (17 << 20))
        tidy_project(project, folder.registry)
        log.write(b"next")
    assert project.workspace.log_file.read_bytes() == b"next"


@pytest.mark.parametrize("rule", ["export.top_k=2", "export.threshold=0.3", "export.threshold=fitted"])
def test_an_export_holds_every_entitys_segments_as_http_gives_them(example, tmp_path, rule):
    done = example.json("export", "segments", "--set", f"export.to='{tmp_path}/{{date}}'", "--set", rule)
    (target,) = tmp_path.iterdir()
    rows, users = pl.read_parquet(target / "segments.parquet"), pl.read_parquet(example.root / "data/users.parquet")
    assert sorted(rows["user_id"].cast(int)) == sorted(users["user_id"].unique()) and target.name == done["as_of"][:10]
    assert json.loads((target / "_SUCCESS").read_text()) | {"to": done["to"]} == done
    key, value = rule.removeprefix("export.").split("=")
    body = {"rows": rows[:200].select("user_id").to_dicts(), key: value if value == "fitted" else json.loads(value)}
    served = example.serve().post("/v1/models/segments/predict", json=body).json()["segments"]
    for ours, theirs in zip(rows[:200]["segments"].to_list(), served, strict=True):
        assert [(own["name"], pytest.approx(own["score"], abs=1e-5)) for own in ours] == [
            tuple(own.values()) for own in theirs
        ]


def test_an_export_goes_to_s3_and_one_that_fails_leaves_the_last_as_it_was(example, s3, monkeypatch):
    project = load_project(example.root, "segments", ["export.to=s3://ads/out"])
    export_segments(project, "segments")

    def listed():
        return {item["Key"]: item["ETag"] for item in s3.list_objects_v2(Bucket="ads")["Contents"]}

    before = listed()
    with pytest.raises(ZeroDivisionError):
        export_segments(project, "segments", mapper=lambda *_: 1 / 0)
    assert listed() == before and set(before) == {"out/_SUCCESS", "out/segments.parquet"}
    with pytest.raises(UsageError, match="click model"):
        export_segments(project, "ctr")


def test_the_doctor_passes_a_sound_project_and_names_each_fault_without_its_secret(example, monkeypatch, webhook):
    assert example.json("doctor", "--send-test-alert")["passed"] and len(webhook.texts) == 1
    nowhere = "127.0.0.1:1"
    for name, value in {
        "ADLOOM_DATABASE_URL": f"postgres://me:sesame@{nowhere}/ads",
        "RAY_ADDRESS": nowhere,
        "PREFECT_API_URL": f"http://{nowhere}/api",
        "PREFECT_HOME": str(example.root / ".adloom/prefect"),
        "ADLOOM_API_KEYS": "sesame",
    }.items():
        monkeypatch.setenv(name, value)
    done = example.cli("doctor", status=1)
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    for name in ("ADLOOM_DATABASE_URL", "RAY_ADDRESS", "PREFECT_API_URL", "ADLOOM_API_KEYS"):
        assert any(name in line for line in failed)
    assert "sesame" not in done.stdout + done.stderr


@pytest.mark.parametrize("order", [("DATABASE_URL", "ARTIFACTS"), ("ARTIFACTS", "DATABASE_URL")])
def test_a_project_moves_one_service_at_a_time_with_what_it_trained_in_between(
    folder, clicks, monkeypatch, tmp_path, order
):
    addresses = {"DATABASE_URL": f"sqlite:///{tmp_path}/shared.db", "ARTIFACTS": str(tmp_path / "artifacts")}
    folder.model(clicks(500))
    for name in order:
        folder.train("train.epochs=1")
        monkeypatch.setenv(f"ADLOOM_{name}", addresses[name])
        move_up(folder.project)
    shutil.rmtree(folder.root / ".adloom")
    assert [folder.load(version=number).predict(clicks(5)).shape for number in (1, 2)] == [(5,), (5,)]


def test_a_registry_that_has_gone_on_since_it_was_moved_is_not_taken_for_moved(folder, monkeypatch, tmp_path):
    embedded = folder.configure().registry
    monkeypatch.setenv("ADLOOM_DATABASE_URL", f"sqlite:///{tmp_path}/shared.db")
    embedded.start_run("m"), move_up(folder.project)
    embedded.start_run("m"), folder.registry.start_run("m")
    with pytest.raises(UsageError, match="has runs of its own"):
        move_up(folder.project)
