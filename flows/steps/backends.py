"""Where encoding and training run: in this process, or on Ray."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...infra.ray_tasks import Mapper
from ...infra.threads import thread_map
from ...trainers.job import TrainingJob, run_job
from ...trainers.summary import Epoch
from ..engines.owner import Engines
from .retention import work_key
from .spec import ModelSpec


@dataclass(frozen=True)
class Backend:
    title: str  # of the training step
    mapper: Mapper  # spreads blocks of rows over threads or nodes
    run_job: Callable[[TrainingJob, Path, Callable[[Epoch], None]], None]


IN_PROCESS = Backend("Training", thread_map, run_job)


def on_ray(model: ModelSpec, engines: Engines) -> Backend:
    """Train on Ray Train, and start Serve as early as that does not slow the training."""

    def run_job_and_start_serve(job: TrainingJob, output: Path, report: Callable[[Epoch], None]) -> None:
        engines.connect_ray()
        from ...trainers.ray_train import Cluster, run_job_on_ray
        from ...trainers.ray_worker import SMALL_BATCH

        if job.settings.batch_size <= SMALL_BATCH:  # training then leaves a core free
            engines.start_serve()
        cluster = None
        if engines.addresses.cluster:
            replicas = model.project.settings.serving.replicas.min
            cluster = Cluster(model.workspace, work_key(model.name, is_experiment=False), replicas)
        run_job_on_ray(job, output, report, cluster)
        engines.start_serve()

    return Backend("Training on Ray Train", engines.mapper, run_job_and_start_serve)
