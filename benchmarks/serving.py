"""Requests per second and latency with online features, one replica each, beside the stock and the tuned recipe."""

import argparse
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from adloom.flows.demo.tour import write_project
from adloom.infra.processes import end_processes, led_by
from adloom.infra.ray_node import free_port, node_environment

from .harness import ADLOOM, CHECKOUT, adloom, print_table, scratch
from .load import closed_loop, open_loop

PATH = "/v1/models/ctr/predict"
# The demo's, at its usual size.
USERS = 10_000
ADS = 158
CASES = [(rows, law) for rows in (1, 100) for law in ("Zipf", "uniform")]


def bodies(rows: int, law: str) -> list[bytes]:
    """Make requests whose users and ads are drawn by a law, which is "Zipf" or "uniform"."""
    random = np.random.default_rng(0)

    def draw(size: int, count: int) -> list[int]:
        shares = 1 / np.arange(1, size + 1) if law == "Zipf" else np.ones(size)
        return random.choice(size, count, replace=False, p=shares / shares.sum()).tolist()

    def body() -> dict:
        context = {"user_id": draw(USERS, 1)[0], "slot": "top", "device": "phone"}
        return {
            "context": context,
            "rows": [{"ad_id": f"a{ad + 1}", "bid": round(random.random() * 2, 2)} for ad in draw(ADS, rows)],
        }

    return [json.dumps(body()).encode() for _ in range(2000)]


@contextmanager
def server(kind: str, project: Path) -> Iterator[tuple[int, int, list[float]]]:
    """Start a server. Once it answers, give its process id, its port, and its scores for a fixed request."""
    port = free_port()
    with scratch() as home:
        command = [ADLOOM, "up", "--port", str(port)]
        environment = dict(os.environ)
        if kind != "adloom":
            command = [sys.executable, CHECKOUT / "benchmarks/peers/serving_recipe.py", kind, project, home, str(port)]
            safe = node_environment(secrets.token_hex(32), home)
            environment |= {key: value for key, value in safe.items() if kind == "tuned" or "RAY_SERVE" not in key}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": (project / f"{kind}.log").open("w")}
        process = subprocess.Popen(command, cwd=project, env=environment, start_new_session=True, **quiet)
        try:
            headers = {"content-type": "application/json"}
            body = bodies(100, "Zipf")[0]
            while process.poll() is None:
                time.sleep(1)
                with suppress(httpx.TransportError):
                    answer = httpx.post(
                        f"http://127.0.0.1:{port}{PATH}", content=body, headers=headers, trust_env=False
                    )
                    if answer.is_success:
                        time.sleep(12)  # for the rest of its start-up to leave the cores
                        yield process.pid, port, answer.json()["scores"]
                        return
            sys.exit((project / f"{kind}.log").read_text())
        finally:
            process.terminate()
            process.wait()
            end_processes(led_by(process.pid))


def overload(port: int, pid: int, seconds: float) -> list[list[str]]:
    """Requests of 1,000 rows, so that the generator can send five times the capacity from the same two cores."""
    usual = map(json.loads, bodies(100, "Zipf")[:50])
    large = [json.dumps(body | {"rows": body["rows"] * 10}).encode() for body in usual]
    capacity = closed_loop(port, PATH, large, clients=32, seconds=5).rate
    table = []
    (replica,) = [p for p in psutil.Process(pid).children(recursive=True) if ":scoring" in " ".join(p.cmdline())]
    for part in range(1, 5):
        load = open_loop(port, PATH, large, 5 * capacity, seconds / 4)
        answers = ", ".join(f"{count:,} × {status}" for status, count in sorted(load.statuses.items()))
        times = [f"{load.milliseconds(percentile):,.0f}" for percentile in (50, 99)]
        table.append(
            [
                f"{part * seconds / 4:.0f}",
                f"{sum(load.statuses.values()) / load.seconds / capacity:.1f}×",
                answers,
                *times,
                f"{replica.memory_info().rss >> 20}",
            ]
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="of each measurement")
    seconds = parser.parse_args().seconds
    capacity = {}
    latency = []
    answers = []
    flood = []
    with scratch() as project:
        write_project(project, 100_000)
        adloom(project, "run", "ctr")
        for kind in ("adloom", "stock", "tuned"):
            with server(kind, project) as (pid, port, scores):
                answers.append(scores)
                for case in CASES:
                    requests = bodies(*case)
                    alone = closed_loop(port, PATH, requests, clients=1, seconds=seconds / 2)
                    busy = closed_loop(port, PATH, requests, clients=32, seconds=seconds)
                    assert set(busy.statuses) == {200}, busy.statuses
                    capacity[kind, case] = max(busy.rate, alone.rate)
                    if kind == "adloom":
                        half = open_loop(port, PATH, requests, busy.rate / 2, seconds)
                        latency.append((alone.milliseconds(50), half.milliseconds(50), half.milliseconds(99)))
                if kind == "adloom":
                    flood = overload(port, pid, seconds=60)
    assert np.ptp(answers, axis=0).max() < 1e-5, "the three servers must give the same scores"

    table = []
    for case in CASES:
        ours, stock, tuned = (capacity[kind, case] for kind in ("adloom", "stock", "tuned"))
        table.append(
            [*case, *(f"{rate:,.0f}" for rate in (ours, stock, tuned)), f"{ours / stock:.1f}×", f"{ours / tuned:.1f}×"]
        )
    print_table(["rows", "keys", "adloom, requests/s", "stock", "tuned", "against stock", "against tuned"], table)
    table = [
        [*case, *(f"{ms:.2f}" for ms in row), f"{row[2] / row[0]:.1f}×"]
        for case, row in zip(CASES, latency, strict=True)
    ]
    print_table(
        ["rows", "keys", "one client, median ms", "half load, median ms", "half load, p99 ms", "p99 / one client"],
        table,
    )
    print_table(["until second", "of capacity", "answers", "accepted, median ms", "p99 ms", "replica, MB"], flood)


if __name__ == "__main__":
    main()
