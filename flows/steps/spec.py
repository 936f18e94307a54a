"""What a run sets out to do."""

from typing import Final

from ...features.settings import View
from ...infra.registry import Registry
from ...trainers.tasks import task_named
from ..project.settings import Project


class ModelSpec:
    """One model of a project, with its settings and views. It never changes during a run.

    It is no dataclass, because Prefect would take one apart to look for its own objects.
    """

    def __init__(self, project: Project, name: str) -> None:
        self.project: Final = project
        self.name: Final = name
        self.settings: Final = project.settings.models[name]
        self.table: Final = self.settings.table
        self.task: Final = task_named(self.table.task)
        self.views: Final = project.views_of(name)
        self.workspace: Final = project.workspace
        self.registry: Final = Registry(project.workspace)

    @property
    def views_read(self) -> dict[str, View]:
        """The views that give the model's features, and the one that lists its entities."""
        if name := self.table.label_entities:
            return self.views | {name: self.project.settings.features[name]}
        return self.views
