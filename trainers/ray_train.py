"""Runs a training job on Ray Train. On a cluster, its shards and its result travel through artifact storage."""

import json
import pickle
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import ray
import ray.train
from ray.exceptions import RayActorError, RayError
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ..infra.errors import AdloomError
from ..infra.storage import FolderStorage, fetch_folder, remove_folder, store_folder
from ..infra.workspace import Workspace
from .job import TrainingJob
from .ray_resources import choose_device_on_ray
from .ray_worker import DONE, FOLDERS, Assignment, EpochLog, StoredFolders, work
from .summary import Epoch

RESTARTS = 3  # of the workers, each from the last checkpoint
LOOK_FOR_EPOCHS_S = 0.2


@dataclass(frozen=True)
class Cluster:
    """What training needs to know when Ray is a cluster, and not adloom's own."""

    workspace: Workspace
    work: str  # the key under which this model's runs keep what they are using
    reserved_cpus: int  # by serving, for good


def run_job_on_ray(job: TrainingJob, output: Path, report: Callable[[Epoch], None], cluster: Cluster | None) -> None:
    """Do what `run_job` does, on Ray Train's workers. Ray must be connected.

    `report` hears of at most about one epoch a second.
    """
    reserved_cpus = cluster.reserved_cpus if cluster else 0
    device = choose_device_on_ray(job.settings, reserved_cpus=reserved_cpus, can_grow=cluster is not None)
    job = replace(job, device=device)
    if cluster is None:
        _fit(job, output, report, stored=None)
        return
    workspace = cluster.workspace
    key = f"{cluster.work}/{secrets.token_hex(8)}"
    try:
        for name in FOLDERS:
            if folder := getattr(job, name):
                store_folder(workspace, folder, f"{key}/{name}")
        _fit(job, output, report, stored=StoredFolders(workspace=workspace, key=key))
        shutil.copytree(fetch_folder(workspace, f"{key}/output"), output, dirs_exist_ok=True)
    finally:
        with suppress(AdloomError):  # the model's next run removes it
            remove_folder(workspace, key)


def _fit(job: TrainingJob, output: Path, report: Callable[[Epoch], None], *, stored: StoredFolders | None) -> None:
    lasting_folder = _lasting_run_folder(job)
    run_folder = lasting_folder or output.with_name(f"ray-train-{secrets.token_hex(4)}")
    assignment = Assignment(job=job, output=output, ray_keeps_checkpoints=lasting_folder is not None, stored=stored)
    try:
        try:
            result = _run_trainer(assignment, run_folder, report)
        except RayActorError as error:
            if not (error.actor_init_failed and run_folder.exists()):
                raise
            # Ray's controller does not start if a killed run has left its list of checkpoints half written.
            shutil.rmtree(run_folder)
            result = _run_trainer(assignment, run_folder, report)
    except (ray.train.TrainingFailedError, RayError) as error:
        last_line = str(error).strip().splitlines()[-1]
        raise AdloomError(f"Training failed on Ray: {last_line}") from error
    if isinstance(result.return_value, AdloomError):
        raise result.return_value
    if result.return_value != DONE:
        raise AdloomError("Training on Ray ended without a result.")


def _lasting_run_folder(job: TrainingJob) -> Path | None:
    """Give the folder in which Ray Train keeps this job's checkpoints, and finds those of a run that was killed.

    There is none on S3, where the job's own `Checkpoints` do that. Ray Train would reach S3 through Arrow's client
    (`infra.storage` says why adloom does not), and would end the training when S3 is down.
    """
    checkpoints = job.checkpoints
    if checkpoints and isinstance(checkpoints.storage, FolderStorage):
        return checkpoints.storage.folder / checkpoints.folder
    return None


def _run_trainer(assignment: Assignment, run_folder: Path, report: Callable[[Epoch], None]) -> ray.train.Result:
    """Train, and meanwhile pass each epoch that the workers report on to `report`."""
    with tempfile.NamedTemporaryFile("r", dir=assignment.output.parent, suffix=".jsonl") as epoch_log:
        trainer = _make_trainer(assignment, run_folder, EpochLog(Path(epoch_log.name)))
        # On the main thread, `fit` would take over Ctrl-C for good, and answer it with exit status 0.
        fitting = _in_background(trainer.fit)
        unread = ""
        while not fitting.done():
            wait([fitting], timeout=LOOK_FOR_EPOCHS_S)
            *lines, unread = (unread + epoch_log.read()).split("\n")
            for line in lines:
                report(Epoch(**json.loads(line)))
    return fitting.result()


def _make_trainer(assignment: Assignment, run_folder: Path, epoch_log: EpochLog) -> DataParallelTrainer:
    job = assignment.job
    use_gpu = job.device is not None and job.device.kind == "cuda"
    # The rendezvous of Ray's `TorchTrainer` listens on every interface, so CPU workers of one machine meet in a file.
    meet_over_network = job.settings.workers > 1 and (use_gpu or assignment.stored is not None)
    return DataParallelTrainer(
        work,
        train_loop_config={"assignment": pickle.dumps(assignment)},
        backend_config=TorchConfig() if meet_over_network else None,
        # Each worker reserves one CPU and sets its own threads, so that two models can train at once.
        scaling_config=ray.train.ScalingConfig(num_workers=job.settings.workers, use_gpu=use_gpu),
        run_config=ray.train.RunConfig(
            storage_path=str(run_folder.parent),
            name=run_folder.name,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
            callbacks=[epoch_log],
        ),
    )


def _in_background(fit: Callable[[], ray.train.Result]) -> Future[ray.train.Result]:
    """Call `fit` on a daemon thread. An executor's thread would hold up the exit after Ctrl-C."""
    outcome: Future[ray.train.Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
