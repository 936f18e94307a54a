"""The last measurement of a model's drift and live quality. `adloom up` stores it, and the dashboard shows it."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ...infra.registry import Note, Registry


class FieldDrift(BaseModel, frozen=True):
    """How far one field's live values have moved from the holdout's."""

    name: str
    index: float  # of population stability, less what sampling alone would give
    missing: tuple[float, float]  # as shares: on the holdout, and live
    unseen: tuple[float, float] | None  # of a keyed field


class Quality(BaseModel, frozen=True):
    """A version's AUC and calibration on live feedback. Both are None until each class has enough rows."""

    # The half widths are those of 90% intervals. Their aliases are their keys in JSON.
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    version: int
    rows: int
    positives: int
    auc: float | None = None
    auc_half_width: Annotated[float, Field(alias="auc_reach")] = 0
    calibration: float | None = None  # predicted positives over true ones
    calibration_half_width: Annotated[float, Field(alias="calibration_reach")] = 0


class Health(BaseModel, frozen=True):
    measured_at: datetime | None = None
    version: int | None = None  # the champion that drift was measured on
    score_drift: float | None = None
    drift: list[FieldDrift] = []  # worst first
    quality: list[Quality] = []  # newest version first

    @classmethod
    def stored(cls, registry: Registry, model: str) -> Health:
        """Return the model's last measurement, or an empty one."""
        return _HEALTH.about(model).read(registry) or cls()

    def store(self, registry: Registry, model: str) -> None:
        _HEALTH.about(model).write(registry, self)

    def quality_of(self, version: int | None) -> Quality | None:
        return next((quality for quality in self.quality if quality.version == version), None)


_HEALTH = Note("health", Health)
