"""A project on the shared services: moving there, two machines, and each server stopped in the middle of work."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from stack_servers import Server, answers_at

from adloom.flows.monitoring.checkup import check_up
from adloom.flows.operations.rollback import roll_back
from adloom.flows.pipelines import quick_train
from adloom.flows.steps.run import execute_run
from adloom.infra.errors import AdloomError, Busy
from adloom.infra.ray_node import free_port
from adloom.infra.registry import RunReport
from adloom.infra.registry.traffic import lifetime_counts
from adloom.infra.storage import artifacts_of

PATH, BODY = "/v1/models/m/predict", {"rows": [{"x": 1, "c": "c1"}]}
SHARED = ("ADLOOM_DATABASE_URL", "ADLOOM_ARTIFACTS", "ADLOOM_REDIS_URL")


@pytest.fixture
def project(folder, clicks):
    folder.write("v.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": range(5)}))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "numeric": ["size"]}}}
    return folder.model(clicks(), top=views, features=["v"], rollout={"shadow": False, "canary": []})


@pytest.fixture
def second_machine(project, new_folder):
    other = new_folder()
    shutil.copytree(project.root, other.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".adloom"))
    return other


def test_moving_up_copies_the_whole_history_and_work_goes_on_from_there(project, clicks):
    def history(registry):
        return (
            registry.runs("m", 99),
            registry.versions("m"),
            registry.aliases(),
            registry.events("m", None),
            registry.identity,
        )

    with pytest.MonkeyPatch.context() as embedded:
        for name in SHARED:
            embedded.delenv(name)
        project.ship(), project.train("train.seed=1"), project.promote(force=True)
        project.client.post(PATH, json=BODY), project.close()
        before, scores = history(project.registry), project.load(version=1).predict(clicks(50))
    assert "adloom move" in project.cli("doctor", status=1).stdout
    assert project.json("move")["bundles"] == 2 and project.json("doctor")["passed"]
    assert project.json("move")["rows"] == 0
    shutil.rmtree(project.root / ".adloom")
    assert history(project.registry) == before and lifetime_counts(project.registry, "m", [2])[2]["rows"] == [1]
    assert project.load(version=1).predict(clicks(50)).tolist() == scores.tolist()
    assert project.train().version == 3 and roll_back(project.project, "m", None, "") == 1


def test_the_documented_backup_restores_into_an_empty_database(project, servers, monkeypatch, tmp_path):
    project.ship(), project.close()
    before, old, new = (
        project.registry.versions("m"),
        os.environ["ADLOOM_DATABASE_URL"],
        f"{servers.urls.postgres}/restored",
    )
    (dump := tmp_path / "registry.dump").write_bytes(subprocess.check_output(["pg_dump", "--format=custom", old]))
    subprocess.run(["psql", old, "-c", "CREATE DATABASE restored"], check=True)
    subprocess.run(["pg_restore", "--no-owner", "--dbname", new, dump], check=True)
    monkeypatch.setenv("ADLOOM_DATABASE_URL", new), shutil.rmtree(project.root / ".adloom")
    assert (
        project.registry.versions("m") == before and project.json("doctor")["passed"] and project.train().version == 2
    )


def test_two_machines_cannot_run_one_model_and_a_killed_holder_frees_it_at_once(project, second_machine, until):
    with project.start("train", "--set=train.epochs=99999", "--set=train.patience=99999") as first:
        until(lambda: second_machine.registry.runs("m", 1))
        assert second_machine.json("status")["models"]["m"]["runs"][0]["outcome"] == "running"
        with pytest.raises(Busy, match="Another run"):
            second_machine.train()
        first.kill()
    until(lambda: not second_machine.registry.locks.is_held("experiment-m"), 5)
    with project.registry.locks.hold("run-m"), pytest.raises(Busy, match="Another run"):
        second_machine.promote()
    assert second_machine.train().outcome == "trained"


def test_a_run_whose_lock_went_with_a_restart_of_postgres_cannot_register_after_a_later_one(
    project, second_machine, servers
):
    def overtaken(run):
        servers.postgres.stop(), servers.postgres.start()
        assert execute_run(second_machine.project, "m", lambda _: RunReport("m", None, "unchanged")).outcome
        return quick_train(run)

    with pytest.raises(AdloomError, match="lost its lock"):
        execute_run(project.project, "m", overtaken)
    assert project.registry.versions("m") == []


def test_serving_goes_on_while_postgres_and_s3_are_down_and_its_counts_arrive_afterwards(project, servers, until):
    project.ship()
    scores = project.client.post(PATH, json=BODY).json()["scores"]
    servers.postgres.stop(), servers.s3.stop()
    answers = [project.client.post(PATH, json=BODY).json() for _ in range(300)]
    assert all(answer["scores"] == scores for answer in answers) and project.client.get("/readyz").status_code == 200
    labels = {"labels": [{"request_id": answer["request_id"], "label": i % 2} for i, answer in enumerate(answers)]}
    for response in (project.client.get("/"), project.client.post("/v1/models/m/feedback", json=labels)):
        assert response.status_code == 503 and "sesame" not in response.text
    servers.postgres.start(), servers.s3.start()
    assert project.client.post("/v1/models/m/feedback", json=labels).json()["logged"] == 300
    assert lifetime_counts(project.saved(), "m", [1])[1]["status/200"] == [301]
    assert check_up(project.project, project.registry, "m").quality[0].rows == 300
    project.train("train.seed=1")
    assert project.promote(force=True).outcome == "promoted"


def test_storage_pages_through_many_keys_and_moves_a_large_file_in_parts(project, stack, tmp_path):
    storage = artifacts_of(project.project.workspace)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: stack.put_object(Bucket="ads", Key=f"artifacts/many/{i}", Body=b""), range(1001)))
    (large := tmp_path / "large").write_bytes(os.urandom(20 << 20))
    storage.put(large, "many-not/large"), storage.get("many-not/large", tmp_path / "copy")
    assert len(storage.list("many")) == 1001 and (tmp_path / "copy").read_bytes() == large.read_bytes()
    assert "-" in stack.head_object(Bucket="ads", Key="artifacts/many-not/large")["ETag"]


@pytest.fixture(scope="module")
def prefect_server(tmp_path_factory):
    port, home = free_port(), str(tmp_path_factory.mktemp("prefect"))
    quiet = {"PREFECT_HOME": home, "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
    command = [Path(sys.executable).with_name("prefect"), "--no-prompt", "server", "start", "--no-ui", "--port", port]
    server = Server(command, answers_at(f"http://127.0.0.1:{port}/api/health"), quiet)
    server.start()
    yield quiet | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    server.stop()


def run_with_outage(project, environment, server, once_at, comes_back):
    """`adloom run`, during which a server stops. Gives its exit status, its report and its story."""
    pipes, progress = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}, ""
    with project.start("run", "--json", env=os.environ | environment, **pipes) as run:
        for line in run.stderr:
            progress += line
            if once_at in line:
                server.stop()
            if "Trying again" in line and comes_back:
                server.start()
        report = json.load(run.stdout)["runs"][0]
    server.start()
    assert "Traceback" not in progress and "sesame" not in progress
    return run.returncode, report, progress


def test_a_run_retries_an_outage_then_fails_clearly_with_nothing_half_registered(
    project, servers, prefect_server, webhook
):
    status, report, progress = run_with_outage(project, prefect_server, servers.s3, "✓ Training", comes_back=False)
    assert (status, report["outcome"], progress.count("Trying again")) == (1, "failed", 3)
    assert "S3 does not answer" in report["reasons"][0] and "S3 does not answer" in webhook.texts[0]
    assert project.registry.versions("m") == [] and project.registry.runs("m", 1)[0].outcome == "failed"


def test_a_run_outlasts_a_restart_of_postgres_and_ships(project, servers, prefect_server):
    status, report, progress = run_with_outage(project, prefect_server, servers.postgres, "✓ Training", comes_back=True)
    assert (status, report["outcome"], report["version"]) == (0, "promoted", 1) and "Trying again" in progress
