"""Scoring: in a Python process, over files, and over HTTP on Ray Serve."""

from typing import TYPE_CHECKING

from ..infra.lazy import lazy_names

if TYPE_CHECKING:
    from .offline.model import Model, load_model

__all__ = ["Model", "load_model"]
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, ".offline.model"))
