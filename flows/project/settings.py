"""The project file's sections, put together. Each is owned by the component that uses it."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from ...features.settings import Instant, LabelLog, Table, View, entity_columns
from ...features.settings.effects import AFFECTS_NOTHING_STORED, Effect, settings_affecting
from ...infra.durations import Duration
from ...infra.errors import UsageError
from ...infra.settings import Name, Section, reject_unknown, suggest
from ...infra.workspace import Workspace
from ...serving.settings import Export, MonitorSettings, ServingSettings, WithoutFeatures
from ...trainers.settings import Architecture, Backbone, SegmentForm, Training
from ..gate.settings import GateSettings
from ..rollout.settings import RolloutSettings
from .late_labels import with_label_delays
from .schedule import Schedule


def _as_section(section: type) -> BeforeValidator:
    known = [field.name for field in dataclasses.fields(section)]
    return BeforeValidator(lambda given: {} if given is None else reject_unknown(given, known))


class ExportSettings(Export):
    schedule: Schedule | None = None


class RetentionSettings(Section):
    """A version goes once it is beyond both."""

    versions: int = Field(default=10, ge=1)  # the newest of each model
    age: Duration = timedelta(days=30)


class ModelSettings(Table):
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
        """With the label delay of training, unless it has its own."""
        trained = self.label.within if isinstance(self.label, LabelLog) else self.label_delay
        return self.monitor.model_copy(update={"label_delay": self.monitor.label_delay or trained})

    @property
    def table(self) -> Table:
        return Table.model_construct(
            **{name: getattr(self, name) for name in Table.model_fields}, **(self.model_extra or {})
        )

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
        backbones = get_args(Backbone if self.task == "click" else SegmentForm)
        if self.model.backbone not in (None, *backbones):
            raise ValueError(f"model.backbone: a {self.task} model takes one of {', '.join(backbones)}")
        if self.task == "segments" and (self.train.negative_rate < 1 or self.classes):
            raise ValueError("classes and train.negative_rate apply to click models only")
        if self.task == "segments" and self.monitor.all_shown:
            raise ValueError("monitor.all_shown applies to click models only")
        if self.task == "click" and self.export != ExportSettings():
            raise ValueError("export applies to segment models only")
        if self.train.warm_start and not self.timestamp:
            raise ValueError("train.warm_start needs a timestamp, to tell which rows are new")
        return self


class ProjectSettings(Section):
    name: str = "adloom"
    now: Literal["clock", "data"] | Instant = "clock"
    features: dict[Name, View] = Field(default_factory=dict)
    models: dict[Name, ModelSettings] = Field(default_factory=dict)
    serving: ServingSettings = ServingSettings()
    retention: RetentionSettings = RetentionSettings()

    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        for name, model in self.models.items():
            if problem := self._problem_with(model):
                raise ValueError(f"models.{name}: {problem}")
        for name, view in self.features.items():
            if view.feast and view.enforce_ttl is None and self.now == "clock":
                self.features[name] = view.model_copy(update={"enforce_ttl": True})
            else:
                self.features[name] = with_label_delays(view, self.models.values())
        return self

    def _problem_with(self, model: ModelSettings) -> str | None:
        if model.label_entities:
            view = self.features.get(model.label_entities)
            if (
                not view
                or not view.source
                or not {*model.names, *view.entity}
                <= set(entity_columns({n: self.features[n] for n in model.features if n in self.features}))
                or model.weight
            ):
                return "label_entities must be a view with a source, and the model's inputs must all come from views"
        if (entities := model.export.entities) and entities not in self.features:
            return f'export.entities: there is no view "{entities}". {suggest(entities, self.features)}'
        for name in model.features:
            if name not in self.features:
                return f'there is no view "{name}". {suggest(name, self.features)}'
            if (self.features[name].timestamp or self.features[name].feast) and not model.timestamp:
                return (
                    f'view "{name}" changes over time, so the model needs a timestamp, or it would train on the future'
                )
        views = {name: self.features[name] for name in model.features}
        keys, features = entity_columns(views), [name for view in views.values() for name in view.names]
        names = Counter([*{*model.names, *keys, model.label_column or ""}, *features])
        numeric = {*model.numeric, *(name for view in views.values() for name in view.numeric)}
        faults = {
            "is both a view's feature and another input, key or label. Rename one": [n for n in names if names[n] > 1],
            "is an entity key, so it cannot be numeric, a list or the label": set(keys)
            & {*numeric, *model.lists, model.label_column},
            "is under optional, but is not an input": set(model.optional) - {*model.names, *keys},
            "is under monitor.ignore, but is not an input or a feature": set(model.monitor.ignore) - set(names),
            "has buckets or a temperature, but is not a numeric field": {
                *model.model.field_buckets,
                *model.model.field_temperature,
            }
            - numeric,
        }
        return next((f'"{min(found)}" {fault}' for fault, found in faults.items() if found), None)


@dataclasses.dataclass(frozen=True)
class Project:
    workspace: Workspace
    settings: ProjectSettings
    text: bytes = b""  # of the file
    is_overridden: bool = False  # by `--set`

    def model_names(self, only: str | None = None) -> list[str]:
        models = self.settings.models
        if only is not None and only not in models:
            raise UsageError(f'{self.workspace.file} has no model "{only}". {suggest(only, models)}')
        return list(models) if only is None else [only]

    def views_of(self, model: str) -> dict[str, View]:
        return {name: self.settings.features[name] for name in self.settings.models[model].features}
