"""When the service is ready, and how long it waits for a body. `tests/loop` has the same behind HAProxy."""

import asyncio
import socket

import pytest
from starlette.requests import Request

from adloom.flows.steps.materialize import materialize
from adloom.serving import transport
from adloom.serving.requests import Refusal

VIEWS = {"features": {"v": {"source": "v.csv", "entity": "id", "numeric": ["a"]}}}


def test_a_project_with_views_alone_is_ready_once_one_is_online(folder, until):
    folder.write("v.csv", "id,a\n1,5\n")
    client = folder.configure(**VIEWS).serve()
    waiting = client.get("/readyz")
    assert waiting.status_code == 503 and "adloom materialize" in waiting.text
    materialize(folder.project, needed={})
    until(lambda: client.get("/readyz").status_code == 200)


def test_a_project_with_a_model_is_not_ready_on_its_views_alone(folder, clicks, until):
    folder.write("v.csv", "id,a\n1,5\n")
    client = folder.model(clicks(10), top=VIEWS).serve()
    materialize(folder.project, needed={})
    until(lambda: client.get("/v1/models").json()["views"])
    assert client.get("/readyz").status_code == 503


@pytest.mark.parametrize("path", ["/v1/models/ctr/predict", "/v1/features/user_profile", "/login"])
def test_half_a_body_gets_408_and_the_connection_is_closed(example, monkeypatch, path):
    monkeypatch.setattr(transport, "PART_S", 0.2)
    with socket.create_connection(("127.0.0.1", example.serve().base_url.port), timeout=30) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n{{".encode())
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")


def read_slowly(chunk, count, monkeypatch):
    """Read a body whose chunks come six seconds apart, on a clock that this moves."""

    async def read():
        loop = asyncio.get_running_loop()
        received = 0
        monkeypatch.setattr(loop, "time", lambda: 6 * received)

        async def receive():
            nonlocal received
            received += 1
            for _ in range(3):
                await asyncio.sleep(0)  # so that a deadline which has passed takes effect
            return {"type": "http.request", "body": chunk, "more_body": received < count}

        return await transport.body_of(Request({"type": "http"}, receive))

    return asyncio.run(read())


def test_a_large_body_may_take_longer_but_a_trickle_may_not(monkeypatch):
    assert len(read_slowly(b" " * (1 << 20), 5, monkeypatch)) == 5 << 20
    with pytest.raises(Refusal, match="stalled"):
        read_slowly(b" ", 5, monkeypatch)


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("POST", "/metrics", 405, '{"error":"Use GET."}'),
        ("GET", "/healthz/", 200, "alive"),
        ("HEAD", "/", 200, ""),
        ("PUT", "/features", 404, "no such page"),
        ("GET", "/nothing", 404, "no such page"),
        ("GET", "/static/nothing.js", 404, "no such page"),
        ("GET", "/runs/" + "9" * 30, 404, "no such page"),
        ("GET", "/static/app.js", 200, "use strict"),
    ],
)
def test_the_console_answers_programs_with_json_and_people_with_a_page(folder, method, path, status, words):
    response = folder.configure().serve().request(method, path)
    assert response.status_code == status and words in response.text


def test_without_a_key_the_console_does_not_say_which_pages_exist(folder, monkeypatch):
    monkeypatch.setenv("ADLOOM_API_KEYS", "a-key-that-can-score")
    client = folder.configure().serve()
    assert [client.get(path).status_code for path in ("/features", "/nothing", "/static/app.css")] == [401, 401, 200]
    assert client.post("/login", content=b" " * (9 << 20)).status_code == 413
