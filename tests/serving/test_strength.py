"""Keys, other sites, a feature store that hangs, and the OpenAPI document."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from adloom.flows.project.plan import plan_of
from adloom.infra.errors import UsageError
from adloom.serving.access import Access
from adloom.serving.replica.batching import Batcher
from adloom.serving.requests import PredictRequest

SCORING, ADMIN = "a-key-that-can-score", "a-key-that-administers"
PREDICT, BODY = "/v1/models/m/predict", {"rows": [{"x": 1, "c": "c1"}]}
QUICK = {"shadow": False, "canary": []}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("scoring", "admin", "host", "words"),
    [
        ("", "", "0.0.0.0", "Listening on 0.0.0.0"),
        ("", ADMIN, "127.0.0.1", "needs a key"),
        ("short", "", "127.0.0.1", "16 or more"),
        (SCORING, SCORING, "127.0.0.1", "in both"),
    ],
)
def test_unsafe_keys_and_an_open_port_without_one_are_refused(monkeypatch, scoring, admin, host, words):
    monkeypatch.setenv("ADLOOM_API_KEYS", scoring), monkeypatch.setenv("ADLOOM_ADMIN_KEYS", admin)
    with pytest.raises(UsageError, match=words):
        Access.from_environment("own", host)


def test_up_refuses_to_listen_beyond_loopback_without_a_key(folder):
    assert "ADLOOM_API_KEYS" in folder.configure().cli("up", "--host", "0.0.0.0", status=2).stderr


def test_each_key_does_its_own_work_and_no_other(folder, clicks, monkeypatch):
    (
        monkeypatch.setenv("ADLOOM_API_KEYS", f"another-key-to-score, {SCORING}"),
        monkeypatch.setenv("ADLOOM_ADMIN_KEYS", ADMIN),
    )
    folder.model(clicks(), rollout=QUICK).ship()
    folder.train("train.seed=1"), folder.promote(force=True)
    client, keys = folder.client, ["", "a-key-that-is-wrong", SCORING, ADMIN]

    def statuses(method, path, **options):
        return [client.request(method, path, headers=bearer(key) if key else {}, **options).status_code for key in keys]

    assert statuses("POST", PREDICT, json=BODY) == statuses("GET", "/v1/models") == [401, 401, 200, 403]
    for path in ("/", "/models/m", "/runs/1", "/features", "/metrics", "/openapi.json"):
        assert statuses("GET", path) == [401, 401, 200, 200]
    assert statuses("GET", "/healthz") == statuses("GET", "/readyz") == [200] * 4
    assert statuses("POST", "/models/m/rollback", data={"state": "2 None"}) == [401, 401, 403, 303]
    assert folder.registry.aliases_of("m").champion == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        {"Origin": "http://rebound.example", "Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
    ],
)
def test_a_page_of_another_site_can_change_and_read_nothing(example, headers):
    for path in ("/models/ctr/rollback", "/models/ctr/approve", "/v1/models/ctr/feedback", "/v1/features/user_profile"):
        assert example.serve().post(path, headers=headers, content="{}").status_code == 403
    assert example.serve().get("/features", headers={"Host": "rebound.example"}).status_code == 403


def test_a_feature_store_that_hangs_fails_requests_or_is_done_without_as_the_model_says(
    redis_server, folder, clicks, until
):
    folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c1"], "size": [1, 2]}))
    top = {"features": {"v": {"source": "v.parquet", "entity": "c", "numeric": ["size"]}}}
    folder.model(clicks(), top=top, features=["v"]).ship()
    usual = folder.client.post(PREDICT, json=BODY).json()
    unknown = folder.client.post(PREDICT, json={"rows": [BODY["rows"][0] | {"size": None}]}).json()
    redis_server.send_signal(signal.SIGSTOP)
    first, second = (folder.client.post(PREDICT, json=BODY) for _ in range(2))
    assert first.status_code == second.status_code == 503 and "just missed its deadline" in second.text
    plan_of(folder.model(clicks(), top=top, features=["v"], without_features="score").project).store(folder.registry)
    answer = until(lambda: (response := folder.client.post(PREDICT, json=BODY)).is_success and response.json())
    assert (answer["without_features"], answer["scores"]) == (
        ["v"],
        unknown["scores"],
    ) and "without_features" not in usual
    redis_server.send_signal(signal.SIGCONT)
    until(lambda: folder.client.post(PREDICT, json=BODY).json() | {"request_id": 0} == usual | {"request_id": 0})


def test_the_work_of_a_client_that_has_left_is_dropped(example):
    example.serve()
    scorer = example.versions.routes["segments"].champion
    columns, before = scorer.read(PredictRequest([{"user_id": 1}])), scorer.tally.spread.scores.sum()

    async def three_of_which_two_leave():
        batcher = Batcher()
        *left, stayed = [batcher.score(scorer, columns, 1, live=True) for _ in range(3)]
        assert all(future.cancel() for future in left)
        return await stayed

    assert asyncio.run(three_of_which_two_leave()).size == scorer.tally.spread.scores.sum() - before


def test_schemathesis_finds_no_server_error_and_no_answer_that_the_document_does_not_describe(example, tmp_path):
    client = example.serve()
    inputs = client.get("/openapi.json").json()["paths"]["/v1/models/ctr/predict"]["post"]["requestBody"]
    assert {"bid", "ad_id", "user_id", "age"} <= set(
        inputs["content"]["application/json"]["schema"]["properties"]["context"]["properties"]
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{client.base_url}/openapi.json",
        "--checks",
        checks,
    ]
    command += [
        "--max-examples=25",
        "--seed=0",
        "--phases=fuzzing",
        "--generation-database=none",
        "--suppress-health-check=all",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Tested: 12" in done.stdout, done.stdout
