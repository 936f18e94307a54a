"""The `serving`, `monitor` and `export` sections, and the plan that `adloom up` hands to its replicas."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from ..features.settings import Names
from ..infra.durations import Duration
from ..infra.registry import Note, Registry
from ..infra.settings import Section

DEFAULT_LABEL_DELAY = timedelta(hours=1)
WithoutFeatures = Literal["fail", "score"]


class Replicas(Section):
    """A number, or the bounds of autoscaling. Each replica uses one core."""

    min: int = Field(default=1, ge=1, le=1024)
    max: int = Field(default=1, ge=1, le=1024)

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"min": given, "max": given} if isinstance(given, str | int) else given

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        return self


class ServingSettings(Section):
    replicas: Replicas = Replicas()
    feature_timeout_ms: int = Field(default=250, ge=1, le=60_000)  # for one read of Redis


class MonitorSettings(Section):
    """What is measured of a served model, and the limits beyond which an alert opens."""

    window: Duration = timedelta(days=1)  # of requests that drift and live quality are measured on
    every: Duration = timedelta(minutes=1)
    label_delay: Duration | None = None  # after which no click means a negative. By default, that of training.
    all_shown: bool = False  # whether every scored row is an impression, and not only those that feedback names
    log_mb: float = Field(default=100, ge=0, le=10_000)
    max_drift: float = Field(default=0.25, gt=0)  # as a population stability index
    ignore: Names = ()  # inputs whose drift is expected, such as the weekday
    max_auc_drop: float = Field(default=0.03, ge=0)  # below the holdout's
    calibration_tolerance: float = Field(default=0.3, ge=0)
    max_age: Duration | None = None  # of the champion's newest row. By default, a week or three scheduled periods.

    @property
    def delay(self) -> timedelta:
        """How long a label may take to arrive."""
        return self.label_delay or DEFAULT_LABEL_DELAY


class Export(Section):
    """Which entities `adloom export` scores, where it writes them, and which labels it keeps."""

    entities: str | None = None  # a view. By default, the model's first.
    to: str | None = Field(default=None, min_length=1)  # a folder or s3:// address, in which {date} is filled in
    top_k: int | None = Field(default=None, ge=1)
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["fitted"] | None = None


class ModelPlan(BaseModel, frozen=True):
    """What serving is told of one model. The defaults are for one that has left the project file."""

    task: str | None = None
    schedule: str | None = None  # in words
    next_run: datetime | None = None
    without_features: WithoutFeatures = "fail"
    monitor: MonitorSettings = MonitorSettings()
    now: Literal["clock", "data"] | datetime = "clock"  # the project's
    label_delay: timedelta = timedelta(0)  # training leaves out the rows that are younger than this
    max_age: timedelta | None = None  # `monitor.max_age`, or its default


class ServingPlan(BaseModel, frozen=True):
    """What replicas and the dashboard need of the project file, which their machine may not have."""

    name: str = "adloom"
    models: dict[str, ModelPlan] = {}
    views: list[str] = []
    prefect_url: str | None = None

    @classmethod
    def stored(cls, registry: Registry) -> ServingPlan:
        """Return the plan in the registry, or an empty one."""
        return _PLAN.read(registry) or cls()

    def store(self, registry: Registry) -> None:
        _PLAN.write(registry, self)

    def of(self, model: str) -> ModelPlan:
        return self.models.get(model) or _UNPLANNED


_PLAN = Note("plan", ServingPlan)
_UNPLANNED = ModelPlan()
