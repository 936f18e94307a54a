"""Training's progress and checkpoints go through Ray Train. Ray reads its variables on import, so it runs apart."""

import json
import subprocess
import sys

# It trains three times in one run, so each fit finds the checkpoints of the last, as it would those of a killed run.
PROGRAM = """
import dataclasses, hashlib, json
from adloom.flows import pipelines
from adloom.flows.engines.owner import engines_for
from adloom.flows.project.file import load_project
from adloom.flows.steps.backends import Backend
from adloom.flows.steps.run import execute_run
from adloom.infra.registry import RunReport
from adloom.trainers.bundle_files import WEIGHTS
from adloom.trainers.summary import JobSummary

def fit(job, output):
    from adloom.trainers.ray_train import run_job_on_ray

    epochs = []
    run_job_on_ray(job, output, lambda epoch: epochs.append(epoch.number), None)
    weights = hashlib.sha256((output / WEIGHTS).read_bytes()).hexdigest()
    resumed = JobSummary.read(output).resumed_in_epoch
    print(json.dumps({"epochs": epochs, "resumed": resumed, "weights": weights}), flush=True)

def fit_three_times(job, output, report):
    engines.connect_ray()
    fit(job, output)
    fit(job, output)
    (checkpoint_list,) = project.workspace.state.rglob("checkpoint_manager_snapshot.json")
    checkpoint_list.write_text("{")
    fit(dataclasses.replace(job, settings=dataclasses.replace(job.settings, workers=1)), output)

def pipeline(run):
    version = pipelines.train(run, pipelines.prepare(run, []), "data", Backend("Training", map, fit_three_times))
    return RunReport("m", version.number, "trained")

project = load_project()
with engines_for(project) as engines:
    execute_run(project, "m", pipeline)
"""


def test_two_workers_report_and_resume_and_a_damaged_list_of_checkpoints_is_dropped(folder, clicks):
    folder.model(clicks(), train={"epochs": 30, "patience": 30, "checkpoint_seconds": 0, "workers": 2, "refit": False})
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=folder.root, text=True)
    first, second, after_damage = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert first["epochs"] and first["epochs"] == sorted(first["epochs"]) and not first["resumed"]
    assert second["resumed"] and second["weights"] == first["weights"]
    assert after_damage["epochs"] and not after_damage["resumed"]
    assert not list((folder.root / ".adloom/artifacts/experiments").rglob("*/*"))
