"""docker-compose.yml, and its services running as separate machines. These tests share them, and run in order."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import psutil
import pytest
import redis
import yaml
from containers import CHECKOUT, Compose, private_network

from adloom.infra.registry import Registry
from adloom.infra.registry.locks import UP
from adloom.infra.storage import artifacts_of

pytestmark = pytest.mark.own_servers
PATH, BODY = "/v1/models/m/predict", {"rows": [{"x": 1, "c": "c1"}]}
FRESH = {"Connection": "close"}  # a proxy that reloads may close an idle connection just as it is reused
WORKERS = ("ray-worker", "ray-worker-2", "ray-worker-3")


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"not on PATH: {', '.join(missing)}")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """What `make .env` writes."""
    folder = tmp_path_factory.mktemp("secrets")
    subprocess.run(["make", "-f", CHECKOUT / "Makefile", ".env"], cwd=folder, check=True, capture_output=True)
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    return dict(line.split("=") for line in (folder / ".env").read_text().splitlines())


def test_the_file_is_valid_pinned_on_loopback_and_has_no_password_of_its_own(variables):
    needs("docker-compose")
    command = ["docker-compose", "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    assert b"run make .env" in subprocess.run(command, cwd=CHECKOUT, capture_output=True).stderr
    services = json.loads(subprocess.check_output(command, cwd=CHECKOUT, env=os.environ | variables))["services"]
    assert services["ray-gpu-worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    for service in services.values():
        assert re.search(r":.*\d", service["image"]) and service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for name, value in service.get("environment", {}).items():
            assert not re.search("PASSWORD|SECRET|TOKEN|KEYS|AUTH_STRING", name) or any(
                v in value for v in variables.values()
            )


def test_one_service_builds_the_image_and_none_pulls_it_or_a_withdrawn_one():
    services = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"].values()
    (builder,) = [service for service in services if "build" in service]
    others = [service for service in services if service["image"] == builder["image"] and service is not builder]
    assert others and all(service["pull_policy"] == "never" for service in others)
    assert not any(service["image"].startswith("minio/") for service in services)


def test_promtool_accepts_the_alert_rules_and_each_fires_when_it_should():
    needs("promtool")
    subprocess.run(["promtool", "check", "rules", CHECKOUT / "infra/deploy/alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@pytest.fixture(scope="module")
def stack_up(variables, new_folder, clicks, tmp_path_factory):
    needs("docker-compose", "bwrap", "ip", "nsenter", "prometheus", "postgres", "redis-server", "minio", "curl")
    if os.geteuid():
        pytest.skip("making a network of its own needs root")
    folder, rows = new_folder(), clicks(8000)
    folder.write("v.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": range(5)}))
    folder.write("rows/1.parquet", rows[:4000]), folder.write("rows/2.parquet", rows[4000:])  # two blocks to spread
    model = {"source": "rows", "label": "y", "numeric": ["x"], "categorical": ["c"], "features": ["v"]}
    model |= {"train": {"epochs": 3}, "rollout": {"stage_time": "1s"}, "monitor": {"every": "2s"}}
    view = {"source": "v.parquet", "entity": "c", "numeric": ["size"], "refresh": "52w"}
    folder.configure(serving={"replicas": 2}, features={"v": view}, models={"m": model})
    compose = Compose(
        tmp_path_factory.mktemp("compose"), variables | {"ADLOOM_PROJECT": str(folder.root), "RAY_WORKER_CPUS": "1"}
    )
    with private_network(), pytest.MonkeyPatch.context() as patched:
        for name, value in compose.config["services"]["serving"]["environment"].items():
            if name.startswith("AWS_") or name in ("ADLOOM_DATABASE_URL", "ADLOOM_ARTIFACTS", "ADLOOM_REDIS_URL"):
                patched.setenv(
                    name, re.sub(r"(?<=[@/])(postgres|redis|s3)\b", lambda m: compose.addresses[m[1]], value)
                )
        try:
            for wave in (
                ["postgres", "redis", "s3", "ray-head"],
                ["prefect", *WORKERS],
                ["serving"],
                ["prefect-worker", "prometheus"],
            ):
                for name in wave:
                    compose.start(re.sub(r"-\d$", "", name), name)
                compose.await_health(*wave)
            key = {"Authorization": f"Bearer {variables['ADLOOM_API_KEY']}"}
            with httpx.Client(
                base_url=f"http://{compose.addresses['serving']}:8000", headers=key, trust_env=False, timeout=60
            ) as client:
                yield SimpleNamespace(
                    compose=compose, folder=folder, client=client, registry=Registry(folder.project.workspace)
                )
        finally:
            for name in list(compose.running):
                compose.kill(name)


def machines_with(compose, title):
    """The Ray workers on which a process has this in its title."""

    def titles(name):
        for process in psutil.Process(compose.running[name][1]).children(recursive=True):
            try:
                yield " ".join(process.cmdline())
            except psutil.Error:
                continue

    return [
        name for name in compose.running if name.startswith("ray-worker") and any(title in own for own in titles(name))
    ]


def test_a_schedule_ships_a_model_across_the_machines_and_every_replica_serves_it(stack_up, until):
    assert httpx.post(f"{stack_up.client.base_url}{PATH}", json=BODY, trust_env=False, timeout=60).status_code == 401
    text, now = (file := stack_up.folder.root / "adloom.yaml").read_text(), time.gmtime(time.time() + 95)
    file.write_text(text + f"    schedule: '{now.tm_min} {now.tm_hour} * * *'\n")
    (run,) = until(lambda: [run for run in stack_up.registry.runs("m", 1) if run.outcome], 420)
    assert run.outcome == "promoted", run.reasons
    assert [models["m"].champion for models in stack_up.registry.replicas(UP)] == [1, 1]
    assert len(machines_with(stack_up.compose, ":scoring")) == 2
    expected = stack_up.folder.load().predict(pl.DataFrame(BODY["rows"])).tolist()
    assert all(
        stack_up.client.post(PATH, json=BODY).json()["scores"] == pytest.approx(expected, abs=1e-5) for _ in range(20)
    )
    assert not artifacts_of(stack_up.folder.project.workspace).list("work")


def test_batch_scoring_on_the_cluster_gives_the_scores_of_one_machine(stack_up):
    compose = stack_up.compose
    assert (
        compose.start("prefect-worker", "run-2", ["adloom", "predict", "m", "rows", "-o", "/tmp/out.parquet"]).wait(300)
        == 0
    ), compose.log("run-2")
    expected = stack_up.folder.load().predict(pl.read_parquet(stack_up.folder.root / "rows/*"))
    assert pl.read_parquet(compose.root / "run-2/tmp/out.parquet")["score"].to_numpy() == pytest.approx(
        expected, abs=1e-6
    )


def test_every_query_of_the_grafana_dashboard_and_every_rule_works_in_prometheus(stack_up, clicks, until):
    rows, labels = clicks(400, seed=1).iter_rows(named=True), []
    prometheus = httpx.Client(
        base_url=f"http://{stack_up.compose.addresses['prometheus']}:9090/api/v1", trust_env=False
    )
    panels = json.loads((CHECKOUT / "infra/deploy/grafana/adloom.json").read_text())["panels"]
    queries = [
        t["expr"].replace("$model", ".*").replace("$__rate_interval", "2m") for p in panels for t in p["targets"]
    ]
    for row in rows:
        answer = stack_up.client.post(PATH, json={"rows": [{"x": row["x"], "c": row["c"]}]}).json()
        labels.append({"request_id": answer["request_id"], "label": row["y"]})
    stack_up.client.post("/v1/models/m/feedback", json={"labels": labels}).raise_for_status()

    def has_numbers(query):
        stack_up.client.post(PATH, json=BODY)
        found = prometheus.get("/query", params={"query": query}).json()["data"]["result"]
        return found and all(series["value"][1] != "NaN" for series in found)

    assert len(queries) == 15 and all(until(lambda query=query: has_numbers(query), 90) for query in queries)
    rules, exposed = prometheus.get("/rules").json()["data"]["groups"][0]["rules"], stack_up.client.get("/metrics").text
    assert {rule["health"] for rule in rules} == {"ok"}
    assert all(
        re.sub("_bucket$", "", name) in exposed for rule in rules for name in re.findall(r"adloom_\w+", rule["query"])
    )


def test_an_emptied_redis_is_noticed_and_refilled(stack_up, until):
    scores = stack_up.client.post(PATH, json=BODY).json()["scores"]
    redis.Redis.from_url(os.environ["ADLOOM_REDIS_URL"]).flushall()
    assert until(lambda: stack_up.client.post(PATH, json=BODY).json().get("scores")) == pytest.approx(scores)
    assert "The online store has lost v" in stack_up.compose.log("serving")


def test_a_machine_that_dies_during_training_costs_no_work(stack_up, until):
    compose, storage = stack_up.compose, artifacts_of(stack_up.folder.project.workspace)
    settings = [
        "train.epochs=150",
        "train.patience=150",
        "train.checkpoint_seconds=0",
        "train.refit=false",
        "gate.margin=0.05",
    ]
    run = compose.start("prefect-worker", "run-3", ["adloom", "run", *(f"--set={setting}" for setting in settings)])
    until(lambda: run.poll() is not None or any(key.endswith(".pt") for key in storage.list("work")), 300)
    (victim,) = machines_with(compose, "RayTrainWorker")
    compose.kill(victim), compose.start("ray-worker", "ray-worker-4")
    assert run.wait(600) == 0 and "resumed in epoch" in compose.log("run-3"), compose.log("run-3")
    assert stack_up.client.post(PATH, json=BODY).json()["version"] == 2


def test_a_machine_that_dies_during_serving_loses_only_the_requests_that_it_held(stack_up, until):
    compose, statuses, over = stack_up.compose, [], threading.Event()

    def ask():
        while len(statuses) < 100_000 and not over.wait(0.02):
            try:
                statuses.append(stack_up.client.post(PATH, json=BODY, timeout=20, headers=FRESH).status_code)
            except httpx.TransportError:
                statuses.append(0)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(ask) for _ in range(2)]
        try:
            until(lambda: len(statuses) > 50)
            compose.kill(machines_with(compose, ":scoring")[0])
            until(lambda: len(machines_with(compose, ":scoring")) == 2, 240)
            seen = len(statuses)
            until(lambda: len(statuses) > seen + 200, 120)
        finally:
            over.set()
    assert [client.result() for client in clients] == [None, None]
    assert len(lost := [status for status in statuses if status != 200]) <= 4, lost


def test_without_the_ray_head_up_exits_so_that_it_can_be_restarted(stack_up):
    stack_up.compose.kill("ray-head")
    assert stack_up.compose.running["serving"][0].wait(300) == 1 and "The engines stopped" in stack_up.compose.log(
        "serving"
    )
