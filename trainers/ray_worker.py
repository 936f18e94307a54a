"""What Ray Train runs for adloom: `work` on each worker, and `EpochLog` in its controller.

The controller imports this module too, so torch loads only inside the functions that a worker calls.
"""

import json
import pickle
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from ..infra.errors import AdloomError
from ..infra.garbage_collection import collect_less_often
from ..infra.storage import fetch_folder, store_folder
from ..infra.workspace import Workspace

if TYPE_CHECKING:
    from .job import TrainingJob

DONE = "done"
SMALL_BATCH = 1024  # rows. Up to this size, a worker trains on one thread
FOLDERS = ("training", "validation", "start", "newest")  # the fields of a job that name a folder


@dataclass(frozen=True)
class StoredFolders:
    """Where in artifact storage a job's folders and its output are, for workers on other machines."""

    workspace: Workspace
    key: str


@dataclass(frozen=True)
class Assignment:
    """All that a worker is told."""

    job: "TrainingJob"
    output: Path  # on the driver's machine
    ray_keeps_checkpoints: bool  # otherwise the job's own `Checkpoints` do
    stored: StoredFolders | None = None  # None when the workers are on the driver's machine


class EpochLog(ray.train.UserCallback):
    """Appends each reported epoch to a file, as a line of JSON, for the driver to show.

    Ray Train calls it in its controller, which is another process on the driver's machine.
    """

    def __init__(self, file: Path) -> None:
        self.file = file

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        epoch = metrics[0]  # every worker reports the same
        if epoch:  # a checkpoint may come before the first epoch has ended
            with suppress(OSError), self.file.open("a") as log:  # a progress bar is no reason to stop training
                print(json.dumps(epoch), file=log)


def work(config: dict[str, bytes]) -> AdloomError | str:
    """Train as one of the workers. `config` holds a pickled `Assignment`, which only a worker can unpickle cheaply.

    Returns `DONE`, or an expected failure. If that were raised, Ray would restart the workers to meet it again.
    """
    collect_less_often()
    from .job import run_job
    from .ray_reports import RayCheckpoints, Reporter

    assignment: Assignment = pickle.loads(config["assignment"])
    _set_up_torch(assignment)
    reporter = Reporter()
    try:
        with _local_folders(assignment) as (job, output):
            if job.checkpoints and assignment.ray_keeps_checkpoints:
                job = replace(job, checkpoints=RayCheckpoints(job.checkpoints, reporter))
            run_job(job, output, reporter.epoch_ended)
    except AdloomError as error:
        return error
    return DONE


def _set_up_torch(assignment: Assignment) -> None:
    """Choose this worker's threads and its card, and connect it to the other workers."""
    import torch

    job = assignment.job
    context = ray.train.get_context()
    # Small batches gain little from more threads, and those stall each other many times over if serving takes a core.
    is_small = job.settings.batch_size <= SMALL_BATCH
    torch.set_num_threads(1 if is_small else max(1, _cpus_of_this_node() // context.get_local_world_size()))
    if job.device and job.device.kind == "cuda":
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    worker_count = context.get_world_size()
    if worker_count > 1 and not torch.distributed.is_initialized():
        name = broadcast_from_rank_zero(f"rendezvous-{secrets.token_hex(8)}")
        store = torch.distributed.FileStore(str(assignment.output.with_name(name)), worker_count)
        torch.distributed.init_process_group(
            "gloo", store=store, rank=context.get_world_rank(), world_size=worker_count
        )


def _cpus_of_this_node() -> int:
    node_id = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
    return int(node["Resources"].get("CPU", 1))


@contextmanager
def _local_folders(assignment: Assignment) -> Iterator[tuple["TrainingJob", Path]]:
    """Give the job with its folders on this machine, and where to write. Only the first worker's output is kept."""
    job = assignment.job
    stored = assignment.stored
    is_first = ray.train.get_context().get_world_rank() == 0
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output"
        if stored is None:
            yield job, assignment.output if is_first else output
            return
        workspace = replace(stored.workspace, state=Path(scratch))
        folders = {name: fetch_folder(workspace, f"{stored.key}/{name}") for name in FOLDERS if getattr(job, name)}
        yield replace(job, **folders), output
        if is_first:
            store_folder(workspace, output, f"{stored.key}/output")
