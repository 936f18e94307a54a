"""How long a person waits for each command, on the demo's project with 20,000 impressions."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from adloom.flows.demo.tour import REQUESTS, write_project
from adloom.infra.registry import Registry, transitions
from adloom.infra.workspace import Workspace

from .harness import ADLOOM, adloom, print_table, running_up, scratch

PATH = "/v1/models/ctr/predict"
LENIENT = "--set=gate={margin: 0.2}"  # so that the run goes through a whole rollout


def seconds(action: Callable[[], object]) -> str:
    started = time.perf_counter()
    action()
    return f"{time.perf_counter() - started:.2f}"


def roll_back(project: Path, port: int) -> None:
    """Roll back in the registry, and return at the first answer of the earlier version."""
    number = transitions.roll_back(Registry(Workspace.locate(project)), "ctr")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        answers = (client.post(PATH, json=REQUESTS[PATH]).raise_for_status().json() for _ in range(5000))
        assert any(answer["version"] == number for answer in answers)


def main() -> None:
    with scratch() as project, scratch() as other:
        write_project(project, 20_000)
        command = partial(adloom, project)
        times = {
            "`--help`": seconds(partial(subprocess.run, [ADLOOM, "--help"], capture_output=True)),
            "`run`, from nothing": seconds(partial(command, "run", "ctr", LENIENT)),
            "`status`": seconds(partial(command, "status")),
            "`train`": seconds(partial(command, "train", "ctr")),
            "`predict`": seconds(partial(command, "predict", "ctr", "data/impressions", "-o", "scores.csv")),
        }
        with running_up(project) as port:
            times["`run`, with `up` running"] = seconds(partial(command, "run", "ctr", LENIENT, "--set=train.seed=1"))
            times["a rollback reaches the replica"] = seconds(partial(roll_back, project, port))
        times["`demo --exit`, with 100,000 impressions"] = seconds(partial(adloom, other, "demo", "--exit"))
    print_table(["", "seconds"], list(times.items()))


if __name__ == "__main__":
    main()
