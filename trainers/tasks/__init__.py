"""The tasks: what a model predicts. To add one, write a file with a subclass of `Task`, and list it in `TASKS`.

Importing this package loads no library, because every command reads the project file with it, the console has no torch,
and a bare GPU host has no Polars, pydantic or Numba. So a task imports those inside the methods that use them.
"""

from .click import Click
from .segments import Segments
from .task import Task

__all__ = ["TASKS", "Task", "task_named"]

TASKS: dict[str, Task] = {task.name: task for task in (Click(), Segments())}


def task_named(name: str) -> Task:
    """Return the task that a model's `task` setting names."""
    if name not in TASKS:
        raise ValueError(f'task: there is no task "{name}". Known: {", ".join(TASKS)}')
    return TASKS[name]
