"""Runs a training job on Ray Train. On a cluster, its shards and its result travel through artifact storage."""

import pickle
import secrets
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import ray
import ray.train
from ray.exceptions import RayError
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from ..infra.errors import AdloomError
from ..infra.ray_node import on_this_node
from ..infra.storage import fetch_folder, remove_folder, store_folder
from ..infra.workspace import Workspace
from .job import TrainingJob
from .loop.fit import Epoch
from .ray_resources import choose_device_on_ray
from .ray_worker import FOLDERS, Assignment, work

RESTARTS = 3  # of the workers, each from the last checkpoint


@dataclass(frozen=True)
class Cluster:
    workspace: Workspace
    work: str  # the key under which this model's runs keep what they are using
    reserved_cpus: int  # by serving, for good


def run_job_on_ray(job: TrainingJob, output: Path, report: Callable[[Epoch], None], cluster: Cluster | None) -> None:
    """As `run_job`. Ray must be connected."""
    reserved_cpus = cluster.reserved_cpus if cluster else 0
    device = choose_device_on_ray(job.settings, reserved_cpus=reserved_cpus, can_grow=cluster is not None)
    job = replace(job, device=device)
    use_gpu = device.kind == "cuda"
    if cluster is None:
        _fit(Assignment(job, output), use_gpu, report)
        return
    workspace, key = cluster.workspace, f"{cluster.work}/{secrets.token_hex(8)}"
    try:
        for name in FOLDERS:
            if folder := getattr(job, name):
                store_folder(workspace, folder, f"{key}/{name}")
        _fit(Assignment(job, output, (workspace, key)), use_gpu, report)
        shutil.copytree(fetch_folder(workspace, f"{key}/output"), output, dirs_exist_ok=True)
    finally:
        with suppress(AdloomError):  # the model's next run removes it
            remove_folder(workspace, key)


def _fit(assignment: Assignment, use_gpu: bool, report: Callable[[Epoch], None]) -> None:
    workers, progress = assignment.job.settings.workers, Queue(actor_options=on_this_node())
    trainer = DataParallelTrainer(
        work,
        train_loop_config={"assignment": pickle.dumps(assignment), "progress": progress},
        # Its rendezvous listens on every interface, so CPU workers of one machine meet in a file instead.
        backend_config=TorchConfig() if workers > 1 and (use_gpu or assignment.stored) else None,
        # Each worker reserves one CPU and sets its own threads, so that two models can train at once.
        scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
        run_config=ray.train.RunConfig(
            name=f"ray-train-{secrets.token_hex(4)}",
            storage_path=str(assignment.output.parent),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    outcome: Future[object] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)
        progress.put(None)

    # On the main thread, `fit` would take over Ctrl-C for good, and answer it with exit status 0.
    threading.Thread(target=fit, daemon=True).start()
    ending: object = AdloomError("Training on Ray ended without a result.")
    try:
        while event := progress.get():
            if isinstance(event, dict):
                report(Epoch(**event))
            else:
                ending = event
        outcome.result()
    except (ray.train.TrainingFailedError, RayError) as error:
        raise AdloomError(f"Training failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    finally:
        progress.shutdown(force=True)
    if isinstance(ending, AdloomError):
        raise ending
