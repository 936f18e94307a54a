"""`adloom export`: every entity's segments, from one version and as of one instant."""

import json
import tempfile
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from ...features.settings import View
from ...features.sources.columns import TIME
from ...features.sources.places.reads import read_once
from ...features.store.snapshots import ensure_snapshot, scan_view
from ...features.values.times import INSTANT
from ...infra import progress
from ...infra.errors import UsageError
from ...infra.ray_tasks import Mapper
from ...infra.storage import Storage, open_storage
from ...infra.workspace import Workspace
from ...serving.offline.batch import segment_lists, write_blocks
from ...serving.offline.model import Model, load_model
from ...trainers.tasks import task_named
from ..project.present import present
from ..project.settings import Project
from .jobs import LAST_EXPORT

SUCCESS = "_SUCCESS"  # the file that says that an export is whole


@dataclass(frozen=True)
class ExportSummary:
    """What an export has written. `_SUCCESS` holds all of this but `to`."""

    model: str
    version: int
    as_of: str  # in ISO 8601
    rows: int
    to: str


@read_once()
def export_segments(project: Project, name: str, mapper: Mapper = map) -> ExportSummary:
    """Score every entity with the champion, and store the result. An earlier export stays until that is done."""
    workspace = project.workspace
    declared = project.settings.models[name]
    settings = declared.export
    instant = present(project)
    task = task_named(declared.task)
    if not task.selects_labels:
        raise UsageError(f'"{name}" is a {task.noun} model. Score a file with `adloom predict {name} FILE`.')
    model = load_model(name, None, workspace.file)
    view_name, view = _view_of_entities(project, name, model)
    to = (settings.to or f"exports/{name}").replace("{date}", f"{instant:%F}")
    threshold = "fitted" if settings.threshold is None and not settings.top_k else settings.threshold
    with (
        progress.step(f"Export of version {model.version.number}") as step,
        model.registry.locks.hold(f"export-{name}"),
    ):
        entities = _entities_as_of(workspace, view_name, view, instant)
        tables = (
            frame.select(view.entity).with_columns(segment_lists(model, scores, settings.top_k, threshold))
            for frame, scores in model.score([entities], mapper)
        )
        with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
            file = Path(scratch) / f"{name}.parquet"
            rows = write_blocks(tables, file)
            summary = ExportSummary(
                model=name, version=model.version.number, as_of=instant.isoformat(), rows=rows, to=to
            )
            _replace_export(open_storage(to, workspace.root), file, summary)
        LAST_EXPORT.about(name).write(model.registry, datetime.now(UTC))
        step.result = f"{rows:,} entities"
    return summary


def _view_of_entities(project: Project, name: str, model: Model) -> tuple[str, View]:
    """Find the view that lists the entities, and check that the model needs no input beyond their keys."""
    declared = project.settings.models[name]
    view_name = declared.export.entities or next(iter(declared.features), "")
    view = project.settings.features.get(view_name)
    if not view or not view.source:
        raise UsageError(f"models.{name}.export.entities must name a view with a source, which lists the entities.")
    recipe = model.bundle.manifest.recipe
    for column in recipe.inputs:
        if column not in view.entity and column not in recipe.table.optional:
            raise UsageError(f'"{name}" needs the input "{column}", which is not a key of "{view_name}".')
    return view_name, view


def _entities_as_of(workspace: Workspace, view_name: str, view: View, instant: datetime) -> pl.DataFrame:
    """Give one row for each entity that the view had by an instant, with its key and that instant."""
    ensure_snapshot(workspace, view_name, view)
    keys = scan_view(workspace, view_name, view).filter(pl.col(TIME) <= instant).select(view.entity).drop_nulls()
    entities = keys.unique().sort(view.entity).with_columns(pl.lit(instant, INSTANT).alias(TIME)).collect()
    if entities.is_empty():
        raise UsageError(f'"{view_name}" has no entity as of {instant:%F %T} UTC.')
    return entities


def _replace_export(storage: Storage, file: Path, summary: ExportSummary) -> None:
    """Store the file, with no `_SUCCESS` in place while it changes."""
    content = asdict(summary)
    del content["to"]
    marker = file.with_name(SUCCESS)
    marker.write_text(json.dumps(content))
    storage.remove([SUCCESS])
    storage.put(file, file.name)
    storage.put(marker, SUCCESS)
