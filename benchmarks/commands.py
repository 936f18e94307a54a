"""Every command, Python call and endpoint for both tasks, on the demo's project and on one ten times its size."""

import argparse
import json
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import polars as pl

from adloom.flows.demo.tour import write_project
from adloom.serving import load_model

from .harness import adloom, print_table, running_up, scratch

SOURCES = {"ctr": "data/impressions", "segments": "data/memberships.parquet"}
COMMANDS = [
    "init data/impressions --project other",
    "validate",
    "materialize",
    "features user_profile 42",
    *(f"run {model}" for model in SOURCES),
    *(f"predict {model} {source} -o scores.parquet" for model, source in SOURCES.items()),
    *(f"evaluate {model} {source}" for model, source in SOURCES.items()),
    "export segments",
    "status",
    "doctor",
]


def time_command(project: Path, line: str) -> str:
    seconds = timeit.timeit(partial(adloom, project, *line.split()), number=1)
    return f"{seconds:.1f} s"


def time_python_calls(project: Path) -> Iterator[tuple[str, str]]:
    for name, source in SOURCES.items():
        model = load_model(name, None, project)
        rows = pl.read_parquet(project / source)
        for title, frame in (("one row", rows[:1]), ("every row", rows)):
            seconds = min(timeit.repeat(partial(model.predict, frame), number=1, repeat=3))
            yield f"Python, `predict` of {name}, {title}", f"{seconds * 1000:,.0f} ms"


def time_endpoints(project: Path, count: int) -> Iterator[tuple[str, str]]:
    """Time each endpoint, with `count` rows, keys or labels in a request."""
    rows = pl.read_parquet(project / SOURCES["ctr"]).drop("shown_at", "clicked").head(count)
    bodies = {
        "/v1/models/ctr/predict": {"rows": rows.to_dicts()},
        "/v1/models/segments/predict": {"rows": rows.select("user_id").to_dicts()},
        "/v1/features/user_profile": {"keys": rows["user_id"].to_list()},
        "/v1/models/ctr/feedback": {"labels": [{"request_id": "1" * 32, "row": i, "label": 1} for i in range(count)]},
        **dict.fromkeys(("/metrics", "/", "/models/ctr")),  # these have no body
    }
    with running_up(project) as port, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        for path, body in bodies.items():
            ask = partial(client.post, path, content=json.dumps(body)) if body else partial(client.get, path)
            seconds = min(timeit.repeat(lambda ask=ask: ask().raise_for_status(), number=1, repeat=5))
            yield f"`{'POST' if body else 'GET'} {path}`", f"{seconds * 1000:,.0f} ms"


def measure(impressions: int) -> dict[str, str]:
    with scratch() as project:
        write_project(project, impressions)
        (project / "other").mkdir()
        results = {f"`{line.partition(' data/')[0]}`": time_command(project, line) for line in COMMANDS}
        results.update(time_python_calls(project))
        results.update(time_endpoints(project, count=min(impressions // 100, 10_000)))
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, nargs="+", default=[100_000, 1_000_000])
    columns = {f"{count:,} impressions": measure(count) for count in parser.parse_args().impressions}
    names = next(iter(columns.values()))
    print_table(["", *columns], [[name, *(column[name] for column in columns.values())] for name in names])


if __name__ == "__main__":
    main()
