"""The whole loop, on real Prefect, Ray Train and Ray Serve. These tests share one demo, and run in order."""

import io
import ipaddress
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import psutil
import pytest

from adloom.flows.engines.addresses import local_up
from adloom.flows.engines.owner import Engines
from adloom.flows.operations.rollback import roll_back
from adloom.flows.pipelines import promote_stored
from adloom.flows.steps.run import execute_run
from adloom.infra.ray_node import free_port
from adloom.trainers.bundle import Bundle

TRACE = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "trace=connect,sendto,sendmsg,bind",
    "-e",
    "signal=none",
    "-s",
    "0",
]


def living(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def demo(new_folder):
    folder, port, trace = new_folder(), free_port(), new_folder().root / "trace"
    prefix = [*TRACE, "-o", str(trace)] if shutil.which("strace") else []
    process = folder.start("demo", ".", "--port", port, "--impressions", 50_000, prefix=prefix, stdout=subprocess.PIPE)
    output = ""
    while "Ctrl-C stops" not in output:
        line = process.stdout.readline()
        assert line, output
        output += line
    program = psutil.Process(process.pid).children()[0] if prefix else psutil.Process(process.pid)
    with process, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        yield SimpleNamespace(
            folder=folder, output=output, client=client, process=process, program=program, trace=trace
        )
        if living([program]):
            program.terminate()


def listening_hosts(demo):
    sockets = [s for process in living(demo.program.children(recursive=True)) for s in process.net_connections()]
    return {ipaddress.ip_address(s.laddr.ip.removeprefix("::ffff:")) for s in sockets if s.status == psutil.CONN_LISTEN}


def champion(demo):
    served = demo.client.get("/v1/models/ctr").json()["version"]
    assert served == demo.folder.registry.aliases_of("ctr").champion
    return served


def test_it_ships_both_models_and_shows_a_rejection_and_a_rollback(demo):
    for words in (
        "ctr: version 1 promoted",
        "segments: version 1 promoted",
        "version 2 rejected",
        "rolled back to version 1",
    ):
        assert words in demo.output
    assert demo.client.get("/readyz").json()["models"] == {"ctr": 1, "segments": 1}


def test_the_requests_that_it_prints_give_the_answers_that_it_prints(demo):
    shown = re.findall(r"^curl (.*)\n(.*)$", demo.output, re.MULTILINE)
    assert len(shown) == 3
    for command, answer in shown:
        _, url, _, body = shlex.split(command)
        assert demo.client.post(url, content=body).json() | {"request_id": 0} == json.loads(answer) | {"request_id": 0}


def test_up_and_predict_give_the_same_scores(demo):
    rows = pl.read_parquet(demo.folder.root / "data/impressions/2026-06-14.parquet").head(500).drop("shown_at")
    demo.folder.write("new.csv", rows)
    batch = pl.read_csv(io.StringIO(demo.folder.cli("predict", "ctr", "new.csv").stdout))["score"].to_list()
    served = demo.client.post("/v1/models/ctr/predict", json={"rows": rows.to_dicts()}).json()["scores"]
    assert served == pytest.approx(batch, abs=1e-5)


def test_the_same_data_and_settings_train_nothing(demo):
    assert [run["outcome"] for run in demo.folder.json("run")["runs"]] == ["unchanged", "unchanged"]


def test_the_dashboard_is_at_the_root_and_prefect_has_each_runs_steps_and_reports(demo, until):
    assert "Rolled back" in demo.client.get("/").text
    up = local_up(demo.folder.project.workspace)
    login = tuple(up.prefect_password.split(":"))
    with httpx.Client(base_url=f"http://127.0.0.1:{up.prefect_port}/api", auth=login, trust_env=False) as prefect:

        def listed(kind, key):
            return {each[key] for each in prefect.post(f"/{kind}/filter", json={}).json()}

        assert {name.split()[0] for name in listed("deployments", "name")} == {
            "ctr",
            "segments",
            "user_profile",
            "ad_details",
        }
        assert {"ctr-data-checks", "ctr-gate", "segments-gate"} <= listed("artifacts", "key")
        until(lambda: {"validate", "fit", "gate", "roll out"} <= listed("task_runs", "name"))
        assert prefect.post("/flows/filter", json={}, auth=("adloom", "guess")).status_code == 401


def test_a_rejected_run_repeats_its_verdict_without_training(demo):
    worse = ["--set", "features=[ad_details]", "--set", "train.epochs=3"]
    (run,) = demo.folder.json("run", "ctr", *worse, status=3)["runs"]
    assert (run["version"], run["outcome"]) == (2, "rejected") and "nothing was trained" in " ".join(run["reasons"])


def test_a_file_that_lacks_a_column_is_refused_with_exit_4(demo):
    rows = pl.read_parquet(demo.folder.root / "data/impressions/2026-06-14.parquet")
    bad = demo.folder.write("data/impressions/2026-06-15.parquet", rows.drop("bid"))
    printed = demo.folder.cli("run", "ctr", status=4).stdout
    bad.unlink()
    assert '2026-06-15.parquet: no column "bid"' in printed and champion(demo) == 1


def test_after_kill_9_in_a_canary_traffic_returns_to_the_champion(demo, until):
    registry, asked = demo.folder.registry, ["gate.margin=0.2", "train.seed=1", "rollout.require_live=true"]
    asked += ["rollout.shadow=false", "rollout.canary=[100]", "rollout.stage_time=5m"]
    body = {"rows": [{"user_id": 1, "ad_id": "a1", "slot": "top", "device": "phone", "bid": 1}]}

    def answering():
        return demo.client.post("/v1/models/ctr/predict", json=body).json()["version"]

    with demo.folder.start("run", "ctr", *(f"--set={setting}" for setting in asked)) as run:
        until(lambda: run.poll() is not None or registry.aliases_of("ctr").rollout, 300)
        until(lambda: answering() == 3)
        run.kill()
    assert demo.folder.json("status")["models"]["ctr"]["runs"][0]["outcome"] == "failed"
    until(lambda: answering() == 1)
    assert champion(demo) == 1


def test_a_worse_model_from_two_workers_is_rejected_with_exit_3(demo):
    worse = ["--set", "features=[ad_details]", "--set", "train.workers=2", "--set", "train.epochs=4"]
    with ThreadPoolExecutor(1) as pool:
        running, hosts = pool.submit(demo.folder.json, "run", "ctr", *worse, status=3), set()
        while not wait([running], timeout=1).done:
            with suppress(psutil.NoSuchProcess):
                hosts |= listening_hosts(demo)
    (run,) = running.result()["runs"]
    assert hosts and all(host.is_loopback for host in hosts)
    assert run["outcome"] == "rejected" and "significantly worse" in run["reasons"][0] and champion(demo) == 1
    (alone,) = demo.folder.json("train", "ctr", *worse)["runs"]
    assert run["metrics"]["auc"] == pytest.approx(alone["metrics"]["auc"], abs=0.005)


def test_twenty_promotions_and_rollbacks_under_load_lose_no_request_and_each_answer_names_its_version(demo):
    project, registry, answers, over = demo.folder.project, demo.folder.registry, [], threading.Event()
    row = {"user_id": 1, "ad_id": "a1", "slot": "top", "device": "phone", "bid": 1.0}
    expected = {n: demo.folder.load("ctr", n).predict(pl.DataFrame([row]))[0] for n in (1, 2, 3)}
    (demo.folder.bundle_folder(4, "ctr") / "weights.safetensors").write_text("corrupt")
    broken = Bundle.load(shutil.move(demo.folder.bundle_folder(5, "ctr"), demo.folder.root / "moved"))
    broken.network.bias.fill_(float("nan"))
    broken.save(demo.folder.bundle_folder(5, "ctr"))
    engines = Engines(project.workspace, local_up(project.workspace))

    def ask():
        while len(answers) < 100_000 and not over.wait(0.005):
            answers.append(demo.client.post("/v1/models/ctr/predict", json={"rows": [row]}))

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(ask) for _ in range(2)]
        try:
            for number in [2, 3] * 5 + [4, 5]:
                report = execute_run(
                    project,
                    "ctr",
                    partial(promote_stored, engines=engines, which=number, force=True, reason="load"),
                    ships=True,
                )
                assert report.outcome == ("promoted" if number < 4 else "rolled_back")
                if number < 4:
                    roll_back(project, "ctr", None, "load")
        finally:
            over.set()
        assert [client.result() for client in clients] == [None, None]
    assert {answer.status_code for answer in answers} == {200} and registry.aliases_of("ctr").champion == 1
    seen = [(answer.json()["version"], answer.json()["scores"][0]) for answer in answers]
    assert {version for version, _ in seen} == {1, 2, 3}
    assert all(score == pytest.approx(expected[version], abs=1e-5) for version, score in seen)


def test_the_flow_works_as_a_subflow_of_a_users_own(demo):
    record = json.loads((demo.folder.root / ".adloom/up.json").read_text())
    code = (
        "import os; os.environ.update(DO_NOT_TRACK='1', PREFECT_HOME='prefect-home',"
        f"PREFECT_API_URL='http://127.0.0.1:{record['prefect_port']}/api',"
        f"PREFECT_API_AUTH_STRING='{record['prefect_password']}')\n"
        "from adloom.flows import retrain; from prefect import flow\n"
        "print(flow(lambda: retrain('segments').outcome, name='mine')())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=demo.folder.root, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.strip() == "unchanged" and "subflow run" in done.stderr


def test_a_second_up_and_a_taken_port_are_explained(demo, folder):
    assert "already running" in demo.folder.cli("up", "--port", free_port(), status=1).stderr
    assert "--port" in folder.configure().cli("up", "--port", demo.client.base_url.port, status=2).stderr


def test_everything_listens_on_loopback(demo):
    assert (hosts := listening_hosts(demo)) and all(host.is_loopback for host in hosts)


def test_ctrl_c_leaves_no_process_behind(demo):
    processes = living(demo.program.children(recursive=True))
    assert {"raylet", "haproxy"} <= {process.name() for process in processes} or sys.platform != "linux"
    demo.program.send_signal(signal.SIGINT)
    assert demo.process.wait(30) == 0
    assert living(processes) == []


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_it_connected_to_nothing_outside_loopback_but_the_resolver(demo):
    resolvers = re.findall(r"nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text())
    calls = re.findall(r'(connect|sendto|sendmsg)\(.*port=htons\((\d+)\).*?"([0-9a-f.:]+)"', demo.trace.read_text())
    assert len(calls) > 50
    outside = {
        (host, port) for _, port, host in calls if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    }
    assert outside <= {(host, "53") for host in resolvers}
