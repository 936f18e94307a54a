"""Runs a training job on Ray Train. On a cluster, its shards and its result travel through artifact storage."""

import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import ray
import ray.train
from ray.exceptions import RayError
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from ..infra.errors import AdloomError, Unreachable, UsageError
from ..infra.ray_node import on_this_node
from ..infra.storage import fetch_folder, remove_folder, store_folder
from ..infra.workspace import Workspace
from .job import Job, run_job
from .loop.fit import Epoch

SMALL_BATCH = 1024
RESTARTS = 3  # of the workers, each from the last checkpoint
_FOLDERS = ("training", "validation", "start")


@dataclass(frozen=True)
class Cluster:
    workspace: Workspace
    work: str  # the key under which this model's runs keep what they are using
    reserved_cpus: int  # by serving, for good


def run_job_on_ray(job: Job, output: Path, report: Callable[[Epoch], None], cluster: Cluster | None) -> None:
    """As `run_job`. Ray must be connected."""
    use_gpu = _uses_gpu(job, cluster.reserved_cpus if cluster else 0)
    if cluster is None:
        _fit({"job": job, "output": output}, use_gpu, output.parent, report)
        return
    workspace, key = cluster.workspace, f"{cluster.work}/{secrets.token_hex(8)}"
    try:
        for name in _FOLDERS:
            if folder := getattr(job, name):
                store_folder(workspace, folder, f"{key}/{name}")
        _fit({"job": job, "workspace": workspace, "key": key}, use_gpu, output.parent, report)
        shutil.copytree(fetch_folder(workspace, f"{key}/output"), output, dirs_exist_ok=True)
    finally:
        with suppress(AdloomError):  # the model's next run removes it
            remove_folder(workspace, key)


def _fit(config: dict, use_gpu: bool, scratch: Path, report: Callable[[Epoch], None]) -> None:
    workers, progress = config["job"].settings.workers, Queue(actor_options=on_this_node())
    trainer = DataParallelTrainer(
        _work,
        train_loop_config=config | {"progress": progress},
        # One worker needs no process group, whose rendezvous would listen on every interface.
        backend_config=TorchConfig() if workers > 1 else None,
        # Each worker reserves one CPU and sets its own threads, so that two models can train at once.
        scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
        run_config=ray.train.RunConfig(
            name=f"ray-train-{secrets.token_hex(4)}",
            storage_path=str(scratch),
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
    try:
        while event := progress.get():
            if isinstance(event, AdloomError):
                raise event
            report(event)
        outcome.result()
    except (ray.train.TrainingFailedError, RayError) as error:
        raise AdloomError(f"Training failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    finally:
        progress.shutdown(force=True)


def _uses_gpu(job: Job, reserved: int) -> bool:
    """Ray would wait for ever for what it does not have."""
    workers, device, cluster = job.settings.workers, job.settings.device, ray.cluster_resources()
    cpus, gpus = int(cluster.get("CPU", 0)), int(cluster.get("GPU", 0))
    use_gpu = device == "cuda" or (device == "auto" and gpus > 0)
    if workers > (gpus if use_gpu else cpus - reserved):
        serving = f", of which serving may take {reserved}," * bool(reserved)
        raise UsageError(
            f"train asks for {workers} {'GPU' if use_gpu else 'CPU'} worker(s), and Ray has {cpus} CPUs{serving} and "
            f"{gpus} GPUs. Change train.workers or train.device."
        )
    return use_gpu


def _work(config: dict) -> None:
    import torch

    job, context = config["job"], ray.train.get_context()
    node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    cpus = int(node["Resources"].get("CPU", 1)) // context.get_local_world_size()
    # Small batches gain little from more threads, and those stall each other many times over if serving takes a core.
    torch.set_num_threads(max(1, cpus) if job.settings.batch_size > SMALL_BATCH else 1)
    if torch.cuda.is_available() and job.settings.device != "cpu":
        torch.cuda.set_device(ray.train.torch.get_device())  # pyright: ignore[reportAttributeAccessIssue]
    first = context.get_world_rank() == 0
    try:
        with _on_this_worker(config, first) as (job, output):
            run_job(job, output, config["progress"].put if first else lambda _: None)
    except Unreachable:
        raise
    except AdloomError as error:  # a restart would only meet it again
        config["progress"].put(error)


@contextmanager
def _on_this_worker(config: dict, first: bool) -> Iterator[tuple[Job, Path]]:
    job = config["job"]
    with tempfile.TemporaryDirectory() as scratch:
        if "key" not in config:
            yield job, config["output"] if first else Path(scratch)
            return
        key, workspace = config["key"], replace(config["workspace"], state=Path(scratch))
        folders = {name: fetch_folder(workspace, f"{key}/{name}") for name in _FOLDERS if getattr(job, name)}
        yield replace(job, **folders), (output := Path(scratch) / "output")
        if first:
            store_folder(workspace, output, f"{key}/output")
