"""The last measurement of a model's drift and live quality. `adloom up` stores it, and the dashboard shows it."""

from datetime import datetime

from pydantic import BaseModel

from ...infra.registry import Registry


class FieldDrift(BaseModel, frozen=True):
    name: str
    index: float  # of population stability, less what sampling alone would give
    missing: tuple[float, float]  # as shares: on the holdout, and live
    unseen: tuple[float, float] | None  # of a keyed field


class Quality(BaseModel, frozen=True):
    """Each `reach` is that of a one-sided 95% bound. Figures are None until both classes have enough rows."""

    version: int
    rows: int
    positives: int
    auc: float | None = None
    auc_reach: float = 0
    calibration: float | None = None  # predicted positives over true ones
    calibration_reach: float = 0


class Health(BaseModel, frozen=True):
    measured_at: datetime | None = None
    version: int | None = None  # the champion that drift was measured on
    score_drift: float | None = None
    drift: list[FieldDrift] = []  # worst first
    quality: list[Quality] = []  # newest version first

    @classmethod
    def stored(cls, registry: Registry, model: str) -> Health:
        return cls.model_validate(registry.note(f"health/{model}") or {})

    def store(self, registry: Registry, model: str) -> None:
        registry.set_note(f"health/{model}", self.model_dump(mode="json"))
