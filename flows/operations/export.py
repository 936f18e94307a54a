"""`adloom export`: every entity's segments, from one version and as of one instant."""

import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from ...features.sources.columns import INSTANT, TIME
from ...features.sources.places.reads import read_once
from ...features.store.snapshots import ensure_snapshot, scan_view
from ...infra import progress
from ...infra.errors import UsageError
from ...infra.ray_tasks import Mapper
from ...infra.storage import open_storage
from ...serving.offline.batch import segment_lists, write_tables
from ...serving.offline.model import load_model
from ..project.present import present
from ..project.settings import Project

SUCCESS = "_SUCCESS"


@read_once()
def export_segments(project: Project, name: str, mapper: Mapper = map) -> dict[str, Any]:
    """Gives what `_SUCCESS` holds. An earlier export stays as it was until every entity is scored."""
    workspace, declared, instant = project.workspace, project.settings.models[name], present(project)
    settings, view_name = declared.export, declared.export.entities or next(iter(declared.features), "")
    if declared.task != "segments":
        raise UsageError(f'"{name}" is a click model. Score a file with `adloom predict {name} FILE`.')
    model, view = load_model(name, None, workspace.file), project.settings.features.get(view_name)
    if not view or not view.source:
        raise UsageError(f"models.{name}.export.entities must name a view with a source, which lists the entities.")
    recipe = model.bundle.manifest.recipe
    if needed := [key for key in recipe.inputs if key not in (*view.entity, *recipe.table.optional)]:
        raise UsageError(f'"{name}" needs the input "{needed[0]}", which is not a key of "{view_name}".')
    to = (settings.to or f"exports/{name}").replace("{date}", f"{instant:%F}")
    storage = open_storage(to, workspace.root)
    with (
        progress.step(f"Export of version {model.version.number}") as step,
        model.registry.locks.hold(f"export-{name}"),
    ):
        ensure_snapshot(workspace, view_name, view)
        keys = scan_view(workspace, view_name, view).filter(pl.col(TIME) <= instant).select(view.entity).drop_nulls()
        entities = keys.unique().sort(view.entity).with_columns(pl.lit(instant, INSTANT).alias(TIME)).collect()
        threshold = "fitted" if settings.threshold is None and not settings.top_k else settings.threshold
        tables = (
            frame.select(view.entity).with_columns(segment_lists(model, scores, settings.top_k, threshold))
            for frame, scores in model.score([entities], mapper)
        )
        if entities.is_empty():
            raise UsageError(f'"{view_name}" has no entity as of {instant:%F %T} UTC.')
        with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
            rows = write_tables(tables, file := Path(scratch) / f"{name}.parquet")
            summary = {"model": name, "version": model.version.number, "as_of": instant.isoformat(), "rows": rows}
            (marker := Path(scratch) / SUCCESS).write_text(json.dumps(summary))
            storage.remove([SUCCESS])
            storage.put(file, file.name)
            storage.put(marker, SUCCESS)
        model.registry.set_note(f"export/{name}", datetime.now(UTC).isoformat())
        step.result = f"{rows:,} entities"
    return summary | {"to": to}
