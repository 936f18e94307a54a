"""What the demo shows: two promotions, a rejection, a rollback, and a request with its answer."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...infra import progress
from ...infra.errors import AdloomError, UsageError
from ...infra.registry import Registry, RunReport, transitions
from ...infra.workspace import PROJECT_FILE
from ..engines.owner import Engines
from ..operations.rollback import roll_back
from ..orchestration.launch import run_flow
from ..project.settings import Project
from ..reports import describe
from ..service.up import serving, stay_up
from .simulator import simulate

EXAMPLE = Path(__file__).with_name(PROJECT_FILE)
USUAL_PORT = 8000
REQUESTS = {
    "/v1/models/segments/predict": {"rows": [{"user_id": 42}], "top_k": 2},
    "/v1/features/user_profile": {"keys": [42]},
    "/v1/models/ctr/predict": {
        "context": {"user_id": 42, "slot": "top", "device": "phone"},
        "rows": [{"ad_id": "a1", "bid": 0.4}, {"ad_id": "a2", "bid": 1.1}],
    },
}


def write_project(folder: Path, impressions: int) -> None:
    """Write the example project. An earlier demo is used as it stands, and any other folder must be empty."""
    marker = folder / "data" / "truth"
    if (folder / PROJECT_FILE).exists() and marker.exists():
        return
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files. Give the demo a new folder: `adloom demo DIR`.")
    with progress.step(f"Simulating {impressions:,} impressions in {folder}"):
        try:
            simulate(folder / "data", impressions)
            shutil.copyfile(EXAMPLE, folder / PROJECT_FILE)
        except BaseException:
            shutil.rmtree(folder / "data", ignore_errors=True)  # so that the next try finds the folder empty
            raise


def tour(project: Project, port: int | None, stay: bool, show: Callable[[str], None]) -> dict[str, Any]:
    with serving(project, "127.0.0.1", port or USUAL_PORT, or_any_port=port is None) as engines:
        reports = []
        is_first_time = Registry(project.workspace).champion("ctr") is None
        for name in project.model_names():
            progress.say(f"\n{name}: the whole loop", "bold")
            reports.append(run_flow(project, name, engines))
            show(describe(reports[-1]))
        if is_first_time:
            reports += _show_rejection_and_rollback(project, engines, show)

        answers = {}
        url = engines.addresses.url
        for path, body in REQUESTS.items():
            with engines.addresses.client() as client:
                response = client.post(path, json=body)
            if not response.is_success:
                raise AdloomError(f"{path} answered {response.status_code}: {response.text}")
            show(f"\ncurl -s {url}{path} -d '{json.dumps(body)}'\n{response.text}")
            answers[path] = response.json()
        show(f"\nThe example project is in {project.workspace.root}. Its data is simulated.")
        show("Its ads launch, fade and end. In that folder, `adloom backtest ctr` shows how each day was served.")
        if stay:
            stay_up(project, engines, lambda: show(f"The dashboard and the endpoints are on {url}. Ctrl-C stops."))
    return {"runs": [asdict(report) for report in reports], "answers": answers}


def _show_rejection_and_rollback(project: Project, engines: Engines, show: Callable[[str], None]) -> list[RunReport]:
    from ..pipelines import promote_stored
    from ..steps.run import execute_run

    progress.say("\nctr: someone drops the user's features by mistake", "bold")
    rejected = run_flow(project, "ctr", engines, ["features=[ad_details]", "train.epochs=3"])
    show(describe(rejected))
    progress.say("\nctr: they ship it by force, and then think better of it", "bold")
    forced = execute_run(
        project, "ctr", lambda run: promote_stored(run, engines, "latest", True, "to show a rollback"), ships=True
    )
    show(describe(forced))
    show(f"ctr: rolled back to version {roll_back(project, 'ctr', None, 'The demo shows a rollback.')}")
    transitions.set_paused(Registry(project.workspace), "ctr", False)
    return [rejected, forced]
