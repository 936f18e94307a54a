"""The truth about runs, versions and which version serves."""

from .notes import Note
from .records import Aliases, Metrics, Outcome, Rollout, Run, RunReport, Version
from .registry import Registry

__all__ = ["Aliases", "Metrics", "Note", "Outcome", "Registry", "Rollout", "Run", "RunReport", "Version"]
