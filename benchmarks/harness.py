"""What the benchmarks share: scratch projects, the two environments, and tables."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from adloom.infra.ray_node import free_port
from adloom.infra.registry import Registry
from adloom.infra.workspace import Workspace
from adloom.trainers.manifest import manifest_of

CHECKOUT = Path(__file__).parent.parent
ADLOOM = str(Path(sys.executable).with_name("adloom"))


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="adloom-bench-") as folder:
        yield Path(folder)


def write_project(folder: Path, **project: Any) -> None:
    (folder / "adloom.yaml").write_text(yaml.safe_dump(project, sort_keys=False))


def adloom(folder: Path, *arguments: str) -> Any:
    """Run a command, and give its JSON result. A verdict of the gate is a result too."""
    done = subprocess.run([ADLOOM, *arguments, "--json"], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


@contextmanager
def running_up(folder: Path) -> Iterator[int]:
    """Run `adloom up`, and yield its port once it serves."""
    port, quiet = free_port(), {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([ADLOOM, "up", "--port", str(port)], cwd=folder, **quiet) as up:
        try:
            up.stdout.readline()
            yield port
        finally:
            up.terminate()


def trained(folder: Path, command: str, *settings: str, model: str = "") -> dict[str, float]:
    """Train with a command, and give its figures. The rate counts shuffling, feeding and weight averaging."""
    (report,) = adloom(folder, command, *model.split(), *(f"--set={setting}" for setting in settings))["runs"]
    workspace = Workspace.locate(folder)
    registry = Registry(workspace)
    version = registry.version(report["model"], report["version"])
    manifest = manifest_of(workspace, version)
    steps = registry.run(version.run_id).steps or []
    before_training = takewhile(lambda step: "Training" not in step.title, steps)
    return {
        "rate": sum(epoch.rows for epoch in manifest.epochs) / sum(epoch.seconds for epoch in manifest.epochs),
        "auc": version.auc or 0,
        "ids": manifest.shape.ids,
        "preparation": sum(step.seconds for step in before_training),
        "seconds": sum(step.seconds for step in steps),
    }


def peer(script: str, *arguments: object, environment: dict[str, str] | None = None) -> Any:
    """Run a script of `peers/` in the peers' environment, and give the JSON on its last line."""
    python = CHECKOUT / ".venv-peers/bin/python"
    if not python.exists():
        sys.exit("The peers are not installed. Run `make .venv-peers/installed`.")
    command = [python, CHECKOUT / "benchmarks/peers" / script, *map(str, arguments)]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout.splitlines()[-1]
    )


def public_data() -> Path:
    if not os.environ.get("ADLOOM_DATA"):
        sys.exit("Set ADLOOM_DATA to the folder of public data sets; see docs/benchmarks.md.")
    return Path(os.environ["ADLOOM_DATA"]).absolute()


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table as Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
