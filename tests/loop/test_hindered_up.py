"""One `adloom up`, of a project with views alone, that is hindered as it starts and as it serves. They run in order."""

import os
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event
from types import SimpleNamespace

import httpx
import psutil
import pytest

from adloom.flows.engines.addresses import local_up
from adloom.infra.ray_node import driver_environment, free_port

PATH = "/v1/features/v"
ANSWER = {"rows": [{"a": 5}]}
RAYS_USUAL_PORTS = (8500, 52365, 30000)  # of Serve's fallback proxy, the node's agent and the first replica
# Each is stopped as it appears, for longer than Ray waits for it by default.
STALLS_S = {"dashboard/agent.py": 20, "ray::HAProxyManager": 20}
PASSWORD_LINE = "*:*:*:ads:sesame"


def process_named(owner, name):
    for process in psutil.Process(owner.pid).children(recursive=True):
        with suppress(psutil.Error):
            if any(name in word and not word.startswith("--") for word in process.cmdline()):
                return process
    return None


def await_process(owner, name, over):
    while not (process := process_named(owner, name)):
        if over.wait(0.02):
            return None
    return process


def stall(owner, name, over):
    if process := await_process(owner, name, over):
        process.suspend()
        time.sleep(STALLS_S[name])
        with suppress(psutil.NoSuchProcess):
            process.resume()
    return process


def take_chosen_ports(owner, port, over, held):
    """Try to listen on the ports that `up` has chosen, before its servers do. Give those that were to be had."""
    environment = await_process(owner, "engines.host", over).environ()
    chosen = [port, httpx.URL(environment["PREFECT_API_URL"]).port]
    chosen += [int(value) for name, value in environment.items() if name.startswith("RAY_") and name.endswith("_PORT")]
    return [number for number in chosen if number and take(number, held)]


def take(port, held):
    with suppress(OSError):
        return held.enter_context(socket.create_server(("127.0.0.1", port)))
    return None


@pytest.fixture(scope="module")
def up(new_folder):
    folder = new_folder()
    folder.write("v.csv", "id,a\n1,5\n")
    folder.configure(features={"v": {"source": "v.csv", "entity": "id", "numeric": ["a"], "refresh": "52w"}})
    home = new_folder()
    home.write(".pgpass", PASSWORD_LINE)
    environment = os.environ | {"HOME": str(home.root)}
    port = free_port()
    started = Event()
    messages = folder.root / "messages"
    with ExitStack() as held, ThreadPoolExecutor(3) as pool:
        for usual in RAYS_USUAL_PORTS:
            take(usual, held)
        log = held.enter_context(messages.open("w"))
        process = folder.start("up", "--port", port, stdout=subprocess.PIPE, stderr=log, env=environment)
        held.enter_context(process)
        held.callback(process.terminate)
        taken = pool.submit(take_chosen_ports, process, port, started, held)
        stalled = [pool.submit(stall, process, name, started) for name in STALLS_S]
        try:
            assert "Serving on" in process.stdout.readline(), messages.read_text()
        finally:
            started.set()
        yield SimpleNamespace(
            folder=folder,
            home=home.root,
            process=process,
            messages=messages,
            port=port,
            client=held.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)),
            taken=taken.result(),
            stalled=[each.result() for each in stalled],
        )


def test_it_starts_though_rays_processes_stall_and_others_want_its_ports(up):
    assert all(up.stalled)
    assert up.taken == []
    assert up.client.post(PATH, json={"keys": [1]}).json() == ANSWER


def test_the_fallback_proxy_listens_though_its_usual_port_is_taken(up, until):
    def listens():
        with suppress(psutil.Error):
            proxy = process_named(up.process, "ray::ProxyActor")
            sockets = proxy.net_connections() if proxy else []
            return port in [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]

    port = int(process_named(up.process, "engines.host").environ()["RAY_SERVE_FALLBACK_PROXY_HTTP_PORT"])
    until(listens)


def test_a_project_with_views_alone_is_ready(up):
    assert up.client.get("/readyz").json() == {"status": "ready", "models": {}, "views": ["v"]}


def test_rays_workers_have_the_users_home_and_nothing_is_written_there(up):
    addresses = local_up(up.folder.project.workspace)
    program = """
import pathlib, sys, ray
from adloom.infra.ray_node import connect
connect(*sys.argv[1:], cluster=False)
print(ray.get(ray.remote(lambda: (pathlib.Path.home() / ".pgpass").read_text()).remote()))
"""
    command = [sys.executable, "-c", program, *addresses.ready["Ray"]]
    environment = os.environ | driver_environment(addresses.token)
    assert PASSWORD_LINE in subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert [path.name for path in up.home.iterdir()] == [".pgpass"]


def half_a_request(path, size):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode() + b" " * (size // 2)


CHUNKED = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n".encode()


@pytest.mark.parametrize(
    ("beginning", "count", "statuses"),
    [
        pytest.param(half_a_request(PATH, 100), 300, {b"408"}, id="half a body"),
        pytest.param(half_a_request(PATH, 200_000), 150, {b"408"}, id="half a long body"),
        pytest.param(half_a_request(PATH, 2_400_000), 140, {b"408", b"503"}, id="half a body too large to wait for"),
        pytest.param(half_a_request("/login", 2_400_000), 70, {b"408", b"503"}, id="the same, for the dashboard"),
        pytest.param(CHUNKED, 150, {b"408"}, id="one chunk"),
        pytest.param(f"POST {PATH} HTTP/1.1\r\nHost: loc".encode(), 150, {b"408"}, id="half the headers"),
    ],
)
def test_others_are_served_while_requests_stall_and_those_time_out(up, beginning, count, statuses):
    with ExitStack() as held:
        stalled = [held.enter_context(socket.create_connection(("127.0.0.1", up.port), 60)) for _ in range(count)]
        for connection in stalled:
            with suppress(ConnectionError):  # one that is refused is closed
                connection.sendall(beginning)
        assert up.client.post(PATH, json={"keys": [1]}).json() == ANSWER
        assert up.client.post(PATH, content=b'{"keys": [1]}' + b" " * 500_000).json() == ANSWER
        assert up.client.get("/readyz").status_code == 200
        assert not all(has_answer(connection) for connection in stalled)  # so the others did not wait for them
        answers = [connection.recv(4096) for connection in stalled]
    assert {answer[9:12] for answer in answers} == statuses
    if b"\r\n\r\n" in beginning:  # to headers that never end, HAProxy sends a page of its own
        assert all(b"application/json" in answer for answer in answers)


def has_answer(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_the_largest_body_is_taken_whole_or_in_chunks(up):
    body = b'{"keys": [1]}'.ljust(8 << 20)
    assert up.client.post(PATH, content=body).json() == ANSWER
    assert up.client.post(PATH, content=iter([body[:1000], body[1000:]])).json() == ANSWER
    assert up.client.post(PATH, content=body + b" ").status_code == 413


@pytest.fixture
def prefect(up):
    addresses = local_up(up.folder.project.workspace)
    login = tuple(addresses.prefect_password.split(":"))
    url = f"http://127.0.0.1:{addresses.prefect_port}/api"
    with httpx.Client(base_url=url, auth=login, trust_env=False, timeout=60) as client:
        yield client


def scheduled(prefect):
    """Give the deployments that have a schedule and a work pool, or none while the server does not work."""
    with suppress(httpx.HTTPError):
        deployments = prefect.post("/deployments/filter", json={}).raise_for_status().json()
        return [each for each in deployments if each["schedules"] and each["work_pool_name"]]
    return []


@pytest.mark.parametrize("lost", ["deployment", "schedule", "work pool"])
def test_what_is_deleted_in_prefect_is_published_again(up, prefect, until, lost):
    (deployment,) = until(lambda: scheduled(prefect))
    paths = {
        "deployment": f"/deployments/{deployment['id']}",
        "schedule": f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}",
        "work pool": f"/work_pools/{deployment['work_pool_name']}",
    }
    prefect.delete(paths[lost]).raise_for_status()
    (again,) = until(lambda: scheduled(prefect), 120)
    assert again["schedules"][0]["schedule"] == deployment["schedules"][0]["schedule"]


def test_a_schedule_that_is_switched_off_in_prefect_is_reported_and_stays_off(up, prefect, until):
    (deployment,) = until(lambda: scheduled(prefect))
    until(lambda: prefect.post(f"/deployments/{deployment['id']}/pause_deployment").is_success)
    until(lambda: "refresh/v is switched off in Prefect" in up.messages.read_text(), 120)
    assert until(lambda: scheduled(prefect))[0]["paused"]


def test_schedules_run_again_after_prefects_database_is_deleted(up, prefect, until):
    (before,) = until(lambda: scheduled(prefect))
    for file in (up.folder.root / ".adloom/prefect").glob("prefect.db*"):
        file.unlink()
    (after,) = until(lambda: [each for each in scheduled(prefect) if each["id"] != before["id"]], 300)
    up.folder.write("v.csv", "id,a\n1,6\n")
    until(lambda: prefect.post(f"/deployments/{after['id']}/create_flow_run", json={}).is_success)  # 503 while busy
    until(lambda: up.client.post(PATH, json={"keys": [1]}).json() == {"rows": [{"a": 6}]}, 300)
