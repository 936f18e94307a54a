"""The steps and the flow that runs them, the gate, rollouts, the project file and the command line."""

from typing import TYPE_CHECKING

from ..infra.lazy import lazy_names

if TYPE_CHECKING:
    from .orchestration.prefect_flows import retrain

__all__ = ["retrain"]
__getattr__ = lazy_names(__name__, {"retrain": ".orchestration.prefect_flows"})
