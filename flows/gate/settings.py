"""The `gate` section."""

from pydantic import Field

from ...features.settings import Names
from ...infra.settings import Section


class GateSettings(Section):
    margin: float = Field(default=0.002, gt=0, lt=0.5)  # the loss of AUC that a promotion must rule out
    refresh_margin: float = Field(default=0.005, ge=0, lt=0.5)  # the loss of AUC that stops a refresh, if it is proven
    min_positives: int = Field(default=30, ge=2)  # rows of each class
    min_auc: float | None = Field(default=None, ge=0, le=1)
    max_auc: float = Field(default=0.99, ge=0.5, le=1)  # above this, a leak is likelier than a good model
    logloss_tolerance: float = Field(default=0.02, ge=0)  # as a share of the champion's
    calibration_tolerance: float = Field(default=0.2, ge=0)  # of predicted positives, as a share of the true ones
    slices: Names = ()
    slice_margin: float = Field(default=0.01, ge=0)
    label_margin: float = Field(default=0.02, ge=0)
    max_bundle_mb: float | None = Field(default=None, gt=0)
    max_scoring_ms: float | None = Field(default=None, gt=0)  # for 100 rows
