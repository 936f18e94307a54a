"""One `adloom up` with two replicas and short schedules, left alone. These tests share it, and run in order."""

import json
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import polars as pl
import psutil
import pytest

from adloom.flows.engines.addresses import local_up
from adloom.infra.ray_node import free_port
from adloom.infra.registry.alerts import open_alerts
from adloom.infra.registry.traffic import lifetime_counts

PATH, BODY = "/v1/models/m/predict", {"rows": [{"x": 1, "c": "c1"}]}
FRESH = {"Connection": "close"}  # a proxy that reloads may close an idle connection just as it is reused


def configure(folder, schedule, refresh="1d"):
    model = {
        "source": "days",
        "label": "y",
        "timestamp": "t",
        "numeric": ["x"],
        "categorical": ["c"],
        "schedule": schedule,
        "monitor": {"max_age": "36500d"},  # the rows are old, which is no fault here
    }
    model |= {"train": {"epochs": 3}, "gate": {"margin": 0.05}, "rollout": {"canary": [50], "stage_time": "1s"}}
    view = {"source": "v.csv", "entity": "id", "numeric": ["a"], "refresh": refresh}
    folder.configure(serving={"replicas": 2}, features={"v": view}, models={"m": model})


@pytest.fixture(scope="module")
def up(new_folder, clicks, webhook_server):
    folder, port, days = new_folder(), free_port(), list(clicks(1440 * 6).iter_slices(1440))
    for number in range(4):
        folder.write(f"days/{number}.parquet", days[number])
    folder.write("v.csv", "id,a\n1,5\n")
    configure(folder, f"0 {(datetime.now(UTC).hour + 12) % 24} * * *")
    folder.registry.update_run(folder.registry.start_run("m"), started_at=datetime.now(UTC) - timedelta(days=9))
    webhook_server.texts, webhook_server.status = [], 200
    environment = os.environ | {"ADLOOM_WEBHOOK_URL": webhook_server.url}
    with (
        folder.start("up", "--port", port, stdout=subprocess.PIPE, env=environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            assert "Serving on" in process.stdout.readline()
            yield SimpleNamespace(folder=folder, client=client, days=days, texts=webhook_server.texts, process=process)
        finally:
            process.terminate()


def outcomes(up):
    return [run.outcome for run in reversed(up.folder.registry.runs("m", 100))]


def prefect(up, kind):
    addresses = local_up(up.folder.project.workspace)
    url, login = (
        f"http://127.0.0.1:{addresses.prefect_port}/api/{kind}/filter",
        tuple(addresses.prefect_password.split(":")),
    )
    return httpx.post(url, json={"sort": "NAME_ASC"}, auth=login, trust_env=False, timeout=60).json()


@contextmanager
def clients(up, count):
    """Gives each answer's status, and 0 for each connection that failed."""
    statuses, over = [], threading.Event()

    def ask():
        while len(statuses) < 100_000 and not over.wait(0.005):
            try:
                statuses.append(up.client.post(PATH, json=BODY, headers=FRESH).status_code)
            except httpx.TransportError:
                statuses.append(0)

    with ThreadPoolExecutor(count) as pool:
        asking = [pool.submit(ask) for _ in range(count)]
        try:
            yield statuses
        finally:
            over.set()
    assert [client.result() for client in asking] == [None] * count


def test_nine_days_of_downtime_cause_one_run_and_the_service_is_ready_once_it_has_shipped(up, until):
    assert up.client.get("/readyz").status_code == 503
    until(lambda: "promoted" in outcomes(up), 240)
    assert outcomes(up) == ["failed", "promoted"] and up.client.get("/readyz").json()["models"] == {"m": 1}
    until(lambda: "Promoted" in [run["state_name"] for run in prefect(up, "flow_runs")])


def test_an_edited_schedule_ships_new_data_and_then_finds_nothing_new(up, until):
    up.folder.write("days/4.parquet", up.days[4])
    configure(up.folder, {"every": "20s"})
    until(lambda: outcomes(up)[-1] == "unchanged", 300)
    assert outcomes(up)[:4] == ["failed", "promoted", "promoted", "unchanged"] and up.texts == []
    assert up.client.post(PATH, json=BODY).json()["version"] == 2


def test_a_broken_edit_is_reported_and_the_old_schedule_still_refuses_bad_data_with_an_alert(up, until):
    text = (file := up.folder.root / "adloom.yaml").read_text()
    file.write_text(text.replace("label", "lable"))
    until(lambda: up.texts)
    up.folder.write("days/5.parquet", up.days[5].with_columns(pl.col("x") * 100))
    until(lambda: len(up.texts) > 1, 200)
    assert 'Did you mean "label"' in up.texts[0] and "m, refused" in up.texts[1] and '"x"' in up.texts[1]
    assert "Needs a look" in up.client.get("/").text and up.client.post(PATH, json=BODY).json()["version"] == 2
    file.write_text(text)
    until(lambda: "broken_edit" not in [alert.kind for alert in open_alerts(up.folder.registry)])


def test_pause_holds_the_models_deployment_while_the_view_is_refreshed(up, until):
    up.folder.cli("pause", "m")
    until(lambda: [deployment["paused"] for deployment in prefect(up, "deployments")] == [True, False])
    until(lambda: outcomes(up)[-1])
    up.folder.write("v.csv", "id,a\n1,6\n")
    configure(up.folder, {"every": "20s"}, refresh="20s")
    until(lambda: up.client.post("/v1/features/v", json={"keys": [1]}).json()["rows"] == [{"a": 6}], 200)
    up.folder.cli("pause")
    paused_at = up.folder.registry.events("m", 2)[1].at
    started_since = [run for run in up.folder.registry.runs("m", 100) if run.started_at > paused_at]
    assert len(started_since) <= 1  # one that Prefect had launched by then is recorded once its process has started


def test_both_replicas_count_into_the_same_metrics(up, until):
    def counted():
        return lifetime_counts(up.folder.registry, "m", [2])[2]["status/200"][0]

    assert counted() == 2
    with clients(up, 4) as statuses:
        until(lambda: len(statuses) > 400)
    until(lambda: counted() == 2 + len(statuses))
    assert (
        f'adloom_requests_total{{model="m",status="200",version="2"}} {counted()}.0' in up.client.get("/metrics").text
    )


def test_a_flood_is_shed_with_503_and_retry_after_and_those_who_leave_harm_nobody(up):

    body = json.dumps({"rows": BODY["rows"] * 500}).encode()
    request = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    replicas = scoring_processes(up)
    flood = [socket.create_connection(("127.0.0.1", up.client.base_url.port), timeout=60) for _ in range(700)]
    for connection in flood:
        connection.sendall(request)
    for connection in flood[::7]:
        connection.close()
    heads = [connection.recv(4096).lower() for connection in flood if connection.fileno() >= 0]
    assert all(connection.close() is None for connection in flood) and scoring_processes(up) == replicas
    assert {head[9:12] for head in heads} == {b"200", b"503"}
    assert all(b"retry-after: 1" in head for head in heads if head[9:12] == b"503")
    assert up.client.post(PATH, json=BODY).status_code == 200


def scoring_processes(up):
    found = []
    for process in psutil.Process(up.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("ServeReplica:adloom:scoring" in " ".join(process.cmdline()))
    return found


def test_killing_one_of_two_replicas_loses_only_what_it_held_and_another_takes_its_place(up, until):
    victim, _ = scoring_processes(up)
    with clients(up, 4) as statuses:
        until(lambda: len(statuses) > 100)
        victim.kill()
        until(lambda: len(set(scoring_processes(up)) - {victim}) == 2, 120)
        seen = len(statuses)
        until(lambda: len(statuses) > seen + 100)
    assert len(statuses) - statuses.count(200) <= 4


def test_on_shutdown_no_request_that_was_accepted_fails(up, until):
    with clients(up, 4) as statuses:
        until(lambda: len(statuses) > 100)
        up.process.send_signal(signal.SIGTERM)
        assert up.process.wait(60) == 0
    assert set(statuses) == {200, 0}
