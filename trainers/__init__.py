"""The models, the training loop, metrics and the bundle."""

from typing import TYPE_CHECKING

from ..infra.lazy import lazy_names

if TYPE_CHECKING:
    from .models.autodis import AutoDis
    from .models.mlfm import MLFM

__all__ = ["MLFM", "AutoDis"]
__getattr__ = lazy_names(__name__, {"AutoDis": ".models.autodis", "MLFM": ".models.mlfm"})
