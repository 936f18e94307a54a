"""Starts adloom many times in a row beside busy processes, and counts the starts that fail. The data is simulated.

    python -m benchmarks.starts                          # `adloom up`, 20 times, beside four busy processes
    python -m benchmarks.starts --command run --busy 12

A start of `up` is timed until it says that it serves, and must then answer a prediction. `run` and `demo` are timed to
their end. They succeed only if Ray Serve has answered their own requests.
"""

import argparse
import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import IO

import httpx
import numpy as np
import polars as pl

from .harness import ADLOOM, adloom, print_table, scratch, write_project

LONGEST_START_S = 1800
# Outside the range that the system gives to outgoing connections, like a port that an operator would choose.
PORT = 18_000
# It spins until its input closes, so that it ends with this program, however that ends.
SPIN = "import select, sys\nwhile not select.select([sys.stdin], [], [], 0)[0]: sum(range(1_000_000))"


class FailedStart(Exception):
    """A start that did not end in an answer."""


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            running.enter_context(subprocess.Popen([sys.executable, "-c", SPIN], stdin=subprocess.PIPE))
        yield


def write_clicks(folder: Path) -> None:
    random = np.random.default_rng(0)
    bids = random.normal(size=4000)
    clicks = random.random(4000) < 1 / (1 + np.exp(1 - 2 * bids))
    pl.DataFrame({"bid": bids, "click": clicks.astype(np.int8)}).write_parquet(folder / "clicks.parquet")
    model = {"source": "clicks.parquet", "label": "click", "numeric": ["bid"], "train": {"epochs": 3}}
    write_project(folder, models={"ctr": model})


@contextmanager
def started(folder: Path, log: IO[str], *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """Run a command until the block ends, or until it has taken too long."""
    with subprocess.Popen([ADLOOM, *arguments], cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        limit = threading.Timer(LONGEST_START_S, process.kill)
        limit.start()
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
            limit.cancel()


def start_up(folder: Path, log: IO[str], port: int) -> float:
    """Give the seconds until it served."""
    began = time.perf_counter()
    with started(folder, log, "up", "--port", str(port)) as up:
        if "Serving on" not in up.stdout.readline():
            raise FailedStart(f"It ended with status {up.wait()}.")
        seconds = time.perf_counter() - began
        url = f"http://127.0.0.1:{port}/v1/models/ctr/predict"
        try:
            answer = httpx.post(url, json={"rows": [{"bid": -1}, {"bid": 1}]}, trust_env=False, timeout=60)
            low, high = answer.raise_for_status().json()["scores"]
        except httpx.HTTPError as error:
            raise FailedStart(f"The prediction failed: {error}") from error
        if not 0 < low < high < 1:
            raise FailedStart(f"The scores are wrong: {answer.text}")
    return seconds


def start_run(folder: Path, log: IO[str], command: str) -> float:
    """Give the seconds of a whole `run` or `demo`, which begins with no state."""
    for state in (".adloom", "demo"):
        shutil.rmtree(folder / state, ignore_errors=True)
    options = ["--exit", "--impressions", "50000"] if command == "demo" else []
    began = time.perf_counter()
    with started(folder, log, command, *options, "--json") as process:
        output = process.stdout.read()
        if process.wait() or json.loads(output)["runs"][0]["outcome"] != "promoted":
            raise FailedStart(f"It ended with status {process.returncode}: {output}")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--command", choices=["up", "run", "demo"], default="up")
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--busy", type=int, default=4, help="how many busy processes run beside it")
    parser.add_argument("--port", type=int, default=PORT, help="for `up`")
    arguments = parser.parse_args()
    times = []
    with scratch() as folder:
        write_clicks(folder)
        if arguments.command == "up":
            adloom(folder, "run")
        with busy_processes(arguments.busy):
            for number in range(1, arguments.starts + 1):
                with (folder / "start.log").open("w+") as log:
                    try:
                        if arguments.command == "up":
                            times.append(start_up(folder, log, arguments.port))
                        else:
                            times.append(start_run(folder, log, arguments.command))
                        print(f"Start {number}: {times[-1]:.0f} s", flush=True)
                    except FailedStart as error:
                        log.seek(0)
                        print(f"Start {number} failed. {error}\n{log.read()}", flush=True)
    failures = arguments.starts - len(times)
    seconds = [f"{summary(times):.0f}" if times else "" for summary in (min, median, max)]
    print_table(
        ["command", "busy processes", "starts", "failed", "fastest, s", "median, s", "slowest, s"],
        [[f"`adloom {arguments.command}`", arguments.busy, arguments.starts, failures, *seconds]],
    )
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
