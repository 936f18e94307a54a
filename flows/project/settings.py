"""The project file's sections, put together. Each is owned by the component that uses it."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...features.settings import Instant, Table, View, entity_columns
from ...features.settings.effects import AFFECTS_NOTHING_STORED, Effect, settings_affecting
from ...infra.durations import Duration
from ...infra.errors import UsageError
from ...infra.settings import Name, Section, reject_unknown, suggest
from ...infra.workspace import Workspace
from ...serving.settings import Export, MonitorSettings, ServingSettings, WithoutFeatures
from ...trainers.settings import Architecture, Training
from ...trainers.tasks import task_named
from ..gate.settings import GateSettings
from ..rollout.settings import RolloutSettings
from .late_labels import with_label_delays
from .schedule import Schedule


def _as_section(section: type) -> BeforeValidator:
    """Check the keys of a section that is a plain dataclass, as `Section` checks its own."""
    known = [field.name for field in dataclasses.fields(section)]
    return BeforeValidator(lambda written: {} if written is None else reject_unknown(written, known))


class ExportSettings(Export):
    schedule: Schedule | None = None


class RetentionSettings(Section):
    """How long versions are kept. One is removed only once it is beyond both limits."""

    versions: int = Field(default=10, ge=1)  # the newest of each model
    age: Duration = timedelta(days=30)


class ModelSettings(Table):
    """A model's section: its labelled rows, and how it is trained, judged, shipped and watched."""

    model: Annotated[Architecture, _as_section(Architecture)] = Architecture()
    train: Annotated[Training, _as_section(Training)] = Training()
    gate: Annotated[GateSettings, AFFECTS_NOTHING_STORED] = GateSettings()
    rollout: Annotated[RolloutSettings, AFFECTS_NOTHING_STORED] = RolloutSettings()
    schedule: Annotated[Schedule | None, AFFECTS_NOTHING_STORED] = None
    monitor: Annotated[MonitorSettings, AFFECTS_NOTHING_STORED] = MonitorSettings()
    # What a replica does when the feature store does not answer.
    without_features: Annotated[WithoutFeatures, AFFECTS_NOTHING_STORED] = "fail"
    export: Annotated[ExportSettings, AFFECTS_NOTHING_STORED] = ExportSettings()

    @property
    def monitoring(self) -> MonitorSettings:
        """The `monitor` section, with the label delay of training unless it has its own."""
        return self.monitor.model_copy(update={"label_delay": self.monitor.label_delay or self.time_to_mature})

    @property
    def table(self) -> Table:
        """The settings that describe the model's rows, which a version stores in its recipe."""
        declared = {name: getattr(self, name) for name in Table.model_fields}
        other_kinds_of_input = self.model_extra or {}
        return Table.model_construct(**declared, **other_kinds_of_input)

    def warm_start_digest(self, views: Iterable[View]) -> str:
        """Identify the settings that a continued model must share with the version before it."""
        # Stored versions hold this digest, so the parts keep their order.
        parts = [
            settings_affecting(Effect.WARM_START, self, skip=Table.model_fields),
            settings_affecting(Effect.WARM_START, self.table),
            *(view.digest() for view in views),
        ]
        return hashlib.sha256("".join(parts).encode()).hexdigest()

    @model_validator(mode="after")
    def _fits_task(self) -> Self:
        task = task_named(self.task)
        if (self.label_log and task.label_kind != "binary") or (self.label_entities and task.label_kind != "sets"):
            raise ValueError("a label log is for click models, and label_entities for segment models")
        task.check_settings(self, defaults=ModelSettings.model_construct())
        if self.train.warm_start and not self.timestamp:
            raise ValueError("train.warm_start needs a timestamp, to tell which rows are new")
        return self


class ProjectSettings(Section):
    """The whole of `adloom.yaml`."""

    name: str = "adloom"
    now: Literal["clock", "data"] | Instant = "clock"
    features: dict[Name, View] = Field(default_factory=dict)
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    serving: ServingSettings = ServingSettings()
    retention: RetentionSettings = RetentionSettings()

    @classmethod
    def _expand(cls, given: Any) -> Any:
        """Drop the headings that have nothing under them."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given

    @model_validator(mode="after")
    def _models_fit_their_views(self) -> Self:
        for name, model in self.models.items():
            for problem in _problems_with(model, self.features):
                raise ValueError(f"models.{name}: {problem}")
        return self

    @model_validator(mode="after")
    def _views_get_what_follows_from_the_project(self) -> Self:
        for name, view in self.features.items():
            if view.feast and view.enforce_ttl is None and self.now == "clock":
                self.features[name] = view.model_copy(update={"enforce_ttl": True})
            else:
                self.features[name] = with_label_delays(view, self.models.values())
        return self


def _problems_with(model: ModelSettings, all_views: dict[str, View]) -> Iterator[str]:
    """Say what is wrong between a model and the project's views, the most basic first."""
    views = {name: all_views[name] for name in model.features if name in all_views}
    if model.label_entities and not _can_add_non_members(model, views, all_views.get(model.label_entities)):
        yield "label_entities must be a view with a source, and the model's inputs must all come from views"
    exported = model.export.entities
    if exported and exported not in all_views:
        yield f'export.entities: there is no view "{exported}". {suggest(exported, all_views)}'
    for name in model.features:
        if name not in views:
            yield f'there is no view "{name}". {suggest(name, all_views)}'
        elif (views[name].timestamp or views[name].feast) and not model.timestamp:
            yield f'view "{name}" changes over time, so the model needs a timestamp, or it would train on the future'
    yield from _problems_with_names(model, views)


def _can_add_non_members(model: ModelSettings, views: dict[str, View], entities: View | None) -> bool:
    """Say whether a whole row can be made for an entity that the labels lack, from nothing but its key."""
    if not entities or not entities.source or model.weight:
        return False
    return {*model.names, *entities.entity} <= set(entity_columns(views))


def _problems_with_names(model: ModelSettings, views: dict[str, View]) -> Iterator[str]:
    keys = set(entity_columns(views))
    inputs = keys.union(model.names)
    label = {model.label_column} if model.label_column else set()
    features = [name for view in views.values() for name in view.names]
    counts = Counter([*(inputs | label), *features])
    numeric = {name for owner in (model, *views.values()) for name in owner.by_form.numeric}
    tuned = {*model.model.field_buckets, *model.model.field_temperature}

    if repeated := [name for name, count in counts.items() if count > 1]:
        yield f'"{min(repeated)}" is both a view\'s feature and another input, key or label. Rename one'
    if misused_keys := keys & (numeric | set(model.by_form.lists) | label):
        yield f'"{min(misused_keys)}" is an entity key, so it cannot be numeric, a list or the label'
    if unknown := set(model.optional) - inputs:
        yield f'"{min(unknown)}" is under optional, but is not an input'
    if unknown := set(model.monitor.ignore) - set(counts):
        yield f'"{min(unknown)}" is under monitor.ignore, but is not an input or a feature'
    if not_numeric := tuned - numeric:
        yield f'"{min(not_numeric)}" has buckets or a temperature, but is not a numeric field'


@dataclasses.dataclass(frozen=True)
class Project:
    """A project's folder and its settings."""

    workspace: Workspace
    settings: ProjectSettings
    text: bytes = b""  # of the file
    is_overridden: bool = False  # by `--set`

    def model_names(self, only: str | None = None) -> list[str]:
        """List every model, or `only` one, which must exist."""
        models = self.settings.models
        if only is not None and only not in models:
            raise UsageError(f'{self.workspace.file} has no model "{only}". {suggest(only, models)}')
        return list(models) if only is None else [only]

    def views_of(self, model: str) -> dict[str, View]:
        """Give the views that a model takes features from, in the order in which it lists them."""
        return {name: self.settings.features[name] for name in self.settings.models[model].features}
