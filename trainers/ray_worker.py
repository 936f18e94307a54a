"""What a Ray Train worker runs. Ray's controller imports this module too, so torch loads only inside `work`."""

import pickle
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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

SMALL_BATCH = 1024
DONE = "done"
FOLDERS = ("training", "validation", "start")  # of a job


@dataclass(frozen=True)
class Assignment:
    job: "TrainingJob"
    output: Path
    stored: tuple[Workspace, str] | None = None  # on a cluster, the key under which the job's folders and output are


def work(config: dict[str, Any]) -> None:
    """`config` holds a pickled `Assignment`, and a queue for each epoch's figures, and then DONE or an error."""
    collect_less_often()
    import torch

    from .job import run_job

    assignment, progress, context = pickle.loads(config["assignment"]), config["progress"], ray.train.get_context()
    settings, first = assignment.job.settings, context.get_world_rank() == 0
    node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    cpus = int(node["Resources"].get("CPU", 1)) // context.get_local_world_size()
    # Small batches gain little from more threads, and those stall each other many times over if serving takes a core.
    torch.set_num_threads(max(1, cpus) if settings.batch_size > SMALL_BATCH else 1)
    if assignment.job.device.kind == "cuda":
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    if context.get_world_size() > 1 and not torch.distributed.is_initialized():
        file = assignment.output.with_name(f"rendezvous-{broadcast_from_rank_zero(secrets.token_hex(8))}")
        store = torch.distributed.FileStore(str(file), size := context.get_world_size())
        torch.distributed.init_process_group("gloo", store=store, rank=context.get_world_rank(), world_size=size)
    try:
        with _here(assignment, first) as (job, output):
            run_job(job, output, lambda epoch: progress.put(vars(epoch)) if first else None)
        if first:
            progress.put(DONE)
    except AdloomError as error:  # a restart would only meet it again
        progress.put(error)


@contextmanager
def _here(assignment: Assignment, first: bool) -> Iterator[tuple["TrainingJob", Path]]:
    job = assignment.job
    with tempfile.TemporaryDirectory() as scratch:
        if not assignment.stored:
            yield job, assignment.output if first else Path(scratch)
            return
        workspace, key = replace(assignment.stored[0], state=Path(scratch)), assignment.stored[1]
        folders = {name: fetch_folder(workspace, f"{key}/{name}") for name in FOLDERS if getattr(job, name)}
        yield replace(job, **folders), (output := Path(scratch) / "output")
        if first:
            store_folder(workspace, output, f"{key}/output")
