"""Defaults by the task's name, until the dataset step asks the task itself."""

from ..features.settings import Fields
from .settings import Architecture, DataSize, Training
from .tasks import task_named


def default_architecture(given: Architecture, task: str, rows: int, fields: Fields) -> Architecture:
    size = DataSize(rows, len(fields.numeric), len(fields.lists), 1)
    return given.resolve(task_named(task).architecture_defaults(given, size))


def default_training(given: Training, task: str, rows: int, fields: Fields, labels: int) -> Training:
    size = DataSize(rows, len(fields.numeric), len(fields.lists), labels)
    return given.resolve(task_named(task).training_defaults(size))
