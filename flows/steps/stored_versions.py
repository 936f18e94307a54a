"""Whether versions that were trained earlier can still be scored on today's data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from ...features.recipe import Recipe
from ...features.settings import View
from ...features.sources.derivation import Derivation
from ...features.sources.snapshot import SnapshotSummary
from ...features.store.snapshots import refresh_snapshot
from ...features.validation.checks import CheckResult, refusal
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Version
from ...infra.workspace import Workspace
from ...trainers.manifest import manifest_of
from .recipes import columns_to_score
from .scratch import Scratch
from .spec import ModelSpec


@dataclass(frozen=True)
class StoredVersions:
    """Each version, by its number, has either a recipe or an obstacle."""

    recipes: dict[int, Recipe]
    obstacles: dict[int, str]  # why a version cannot be scored

    @classmethod
    def read(cls, model: ModelSpec, versions: Sequence[Version]) -> StoredVersions:
        recipes = {}
        obstacles = {}
        for version in versions:
            try:
                recipes[version.number] = manifest_of(model.workspace, version).recipe
            except AdloomError as error:
                obstacles[version.number] = str(error)
        return cls(recipes, obstacles)

    def scorable_on(
        self, model: ModelSpec, scratch: Scratch, derivation: Derivation, summaries: Sequence[SnapshotSummary]
    ) -> StoredVersions:
        """Keep the recipes whose inputs the snapshots have and whose views pass their checks, and pin those views."""
        recipes = {}
        obstacles = dict(self.obstacles)
        for number, recipe in self.recipes.items():
            obstacle = _obstacle_in_rows(model, recipe, derivation, summaries) or _obstacle_in_views(scratch, recipe)
            if obstacle:
                obstacles[number] = obstacle
            else:
                recipes[number] = recipe
        return StoredVersions(recipes, obstacles)


def check_views(
    workspace: Workspace, views: Iterable[tuple[str, View]], now: datetime | None = None
) -> list[CheckResult]:
    """Check each view's source, and take in its new data if that passes."""
    return [result for name, view in views for result in refresh_snapshot(workspace, name, view, now)]


def _obstacle_in_rows(
    model: ModelSpec, recipe: Recipe, derivation: Derivation, summaries: Sequence[SnapshotSummary]
) -> str | None:
    if recipe.table.task != model.table.task:
        return f"It is a {recipe.table.task} model."
    columns = columns_to_score(model, recipe, derivation)
    for summary in summaries:
        for column in columns:
            if not summary.is_sound(column):
                return f'Its input "{column.name}" is gone from {summary.name}, or can no longer be read as it was.'
    return None


def _obstacle_in_views(scratch: Scratch, recipe: Recipe) -> str | None:
    pinned = scratch.pinned_views
    unchecked = [(name, view) for name, view in recipe.views.items() if not pinned.holds(name, view)]
    try:
        reason = refusal(check_views(pinned.workspace, unchecked))
    except DataRefused as error:
        return str(error)
    pinned.pin(unchecked)
    return reason
