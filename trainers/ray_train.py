"""Runs a training job on Ray Train."""

import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import ray
import ray.train
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue

from ..infra.errors import AdloomError, UsageError
from .job import Job, run_job
from .loop.fit import Epoch

SMALL_BATCH = 1024


def run_job_on_ray(job: Job, output: Path, report: Callable[[Epoch], None]) -> None:
    """As `run_job`. Ray must be connected."""
    workers = job.settings.workers
    cpus, use_gpu = _resources(job)
    progress = Queue(actor_options={"num_cpus": 0})
    trainer = DataParallelTrainer(
        _work,
        train_loop_config={"job": job, "progress": progress, "threads": cpus},
        # One worker needs no process group, whose rendezvous would listen on every interface.
        backend_config=TorchConfig() if workers > 1 else None,
        # Each worker reserves one CPU and sets its own threads, so that two models can train at once.
        scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
        run_config=ray.train.RunConfig(name="ray-train", storage_path=str(output.parent)),
    )
    outcome: Future[ray.train.Result] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    # On the main thread, `fit` would take over Ctrl-C for good, and answer it with exit status 0.
    threading.Thread(target=fit, daemon=True).start()
    try:
        while not outcome.done():
            with suppress(Empty):
                report(progress.get(timeout=0.2))
        checkpoint = outcome.result().checkpoint
    except ray.train.TrainingFailedError as error:
        raise AdloomError(f"Training failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    finally:
        progress.shutdown(force=True)
    assert checkpoint is not None
    with checkpoint.as_directory() as folder:
        shutil.move(folder, output)


def _resources(job: Job) -> tuple[int, bool]:
    """Threads per worker, and whether each gets a GPU. Ray would wait for ever for what it does not have."""
    workers, device, cluster = job.settings.workers, job.settings.device, ray.cluster_resources()
    cpus, gpus = int(cluster.get("CPU", 0)), int(cluster.get("GPU", 0))
    use_gpu = device == "cuda" or (device == "auto" and gpus > 0)
    if workers > (gpus if use_gpu else cpus):
        raise UsageError(
            f"train asks for {workers} {'GPU' if use_gpu else 'CPU'} worker(s), and Ray has {cpus} CPUs and "
            f"{gpus} GPUs. Change train.workers or train.device."
        )
    # Small batches gain little from more threads, and those stall each other many times over if serving takes a core.
    return max(1, cpus // workers) if (job.settings.batch_size or 0) > SMALL_BATCH else 1, use_gpu


def _work(config: dict) -> None:
    import torch

    torch.set_num_threads(config["threads"])
    if torch.cuda.is_available() and config["job"].settings.device != "cpu":
        torch.cuda.set_device(ray.train.torch.get_device())  # pyright: ignore[reportAttributeAccessIssue]
    first = ray.train.get_context().get_world_rank() == 0
    with tempfile.TemporaryDirectory() as folder:
        run_job(config["job"], Path(folder), config["progress"].put if first else lambda _: None)
        ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if first else None)
