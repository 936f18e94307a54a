"""Reads a model's sources once, and has Great Expectations judge them."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ...features.checks import CheckResult, class_checks, refusal, source_checks
from ...features.recipe import Recipe
from ...features.settings import Fields, View
from ...features.sources.columns import Column, field_columns, input_columns, table_columns
from ...features.sources.files import fingerprint, list_files, source_like
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import Profile, take_snapshot
from ...features.splits import HOLDOUT, TRAINING, VALIDATION, SplitRule, hash_rule
from ...features.store.snapshots import refresh_snapshot
from ...infra import story
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Version
from ...infra.workspace import Workspace
from ...trainers.manifest import manifest_of
from ..project import Project
from .run import OpenRun


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    rows: dict[int, int]  # in order: of the source (as TRAINING), then of each part that has files of its own
    rule: SplitRule  # by hash, should time not decide
    recipes: dict[int, Recipe]  # of the stored versions that can be scored on these rows
    obstacles: dict[int, str]  # why the others cannot


def source_files(run: OpenRun) -> dict[int, list[SourceFile]]:
    """By part. A file that is named for validation or holdout is never trained on, even if the source covers it."""
    source, split, root = run.table.source, run.table.split, run.workspace.root
    named = {
        part: [
            SourceFile(file, source_like(file, source))
            for file in list_files(source.model_copy(update={"path": path}), root)
        ]
        for part, path in ((VALIDATION, split.validation), (HOLDOUT, split.holdout))
        if isinstance(path, str)
    }
    taken = [file.path.resolve() for files in named.values() for file in files]
    training = [SourceFile(file, source) for file in list_files(source, root) if file.resolve() not in taken]
    if not training or len(set(taken)) < len(taken):
        raise DataRefused("split: the source, the validation and the holdout must be different files.")
    return {TRAINING: training, **named}


def fingerprint_of(run: OpenRun) -> str:
    """Of all that shapes a version: the bytes of every source, and every setting but the gate's and the rollout's."""
    files = [file.path for part in source_files(run).values() for file in part]
    files += [file for view in run.views.values() for file in list_files(view.source, run.workspace.root)]
    settings = run.settings.model_dump_json(exclude={"gate", "rollout"}, exclude_defaults=True)
    return fingerprint(files, "".join([settings, *(view.digest() for view in run.views.values())]).encode())


def declared_columns(run: OpenRun) -> list[Column]:
    columns = table_columns(run.table, run.views)
    return columns + [column for column in slice_columns(run) if column not in columns]


def slice_columns(run: OpenRun) -> list[Column]:
    """Of the slices that come from the source, and not from a view."""
    features = {name for view in run.views.values() for name in view.names}
    names = tuple(name for name in run.settings.gate.slices if name not in features)
    return [column.among(table_columns(run.table, run.views)) for column in field_columns(Fields(categorical=names))]


def check_views(workspace: Workspace, views: Iterable[tuple[str, View]]) -> list[CheckResult]:
    return [result for name, view in views for result in refresh_snapshot(workspace, name, view)]


def validate(run: OpenRun, stored: Sequence[Version] = (), split_like: OpenRun | None = None) -> Snapshot:
    """`stored` versions, the champion first, will be scored on these rows, so their inputs are read too."""
    from ...features.expectations import judge

    with story.step("Data checks") as step:
        files, declared, folder = source_files(run), declared_columns(run), run.folder / "snapshot"
        recipes, obstacles = {}, {}
        for version in stored:
            try:
                recipes[version.number] = manifest_of(run.workspace, version).recipe
            except AdloomError as error:
                obstacles[version.number] = str(error)
        earlier = recipes.get(run.registry.aliases_of(run.name).champion or 0)
        keyed = split_like or run
        rule = hash_rule(keyed.table, keyed.views, earlier and earlier.split, files[TRAINING][0].column_names())
        wanted = {number: _columns_of(recipe, declared) for number, recipe in recipes.items()}
        extra = {c.target: c for own in wanted.values() for c in own} | {
            (among := column.among(declared)).target: among for column in field_columns(rule.key)
        }
        extra = [column for column in extra.values() if column not in declared]

        profiles = {part: take_snapshot(own, declared, folder, _name(run, part), extra) for part, own in files.items()}
        checks = [check for profile in profiles.values() for check in source_checks(profile)]
        checks += class_checks(profiles[TRAINING], run.table.label) if run.table.task == "click" else []
        results = judge(checks) + check_views(run.workspace, run.views.items())
        run.record(checks=[asdict(result.check) | {"passed": result.passed} for result in results])
        if reason := refusal(results):
            raise DataRefused(reason)

        for number, columns in wanted.items():
            if obstacle := _obstacle(run, recipes[number], columns, profiles.values()):
                obstacles[number] = obstacle
                del recipes[number]
        rows = {part: profile.rows for part, profile in profiles.items()}
        step.result = f"{len(results)} passed on {sum(rows.values()):,} rows"
    return Snapshot(folder, rows, rule, recipes, obstacles)


def check_project(project: Project, only: str | None) -> dict[str, str | None]:
    """Why each model, and each view that none of them uses, is refused. None if it is not."""
    names = project.model_names(only)
    refusals: dict[str, str | None] = dict.fromkeys(names)
    for name in names:
        run = OpenRun(project, name)
        with tempfile.TemporaryDirectory(dir=project.workspace.folder("scratch")) as folder:
            run.folder = Path(folder)
            try:
                validate(run)
            except DataRefused as error:
                refusals[name] = str(error)
    used = {view for name in names for view in project.views_of(name)}
    for name, view in project.settings.features.items():
        if not only and name not in used:
            try:
                refusals[f"view {name}"] = refusal(refresh_snapshot(project.workspace, name, view))
            except DataRefused as error:
                refusals[f"view {name}"] = str(error)
    return refusals


def _name(run: OpenRun, part: int) -> str:
    return str(
        {TRAINING: run.table.source.path, VALIDATION: run.table.split.validation}.get(part, run.table.split.holdout)
    )


def _columns_of(recipe: Recipe, declared: Sequence[Column]) -> list[Column]:
    columns = input_columns(recipe.table, recipe.views) + field_columns(recipe.split.key)
    return [column.among(declared) for column in columns]


def _obstacle(run: OpenRun, recipe: Recipe, columns: Sequence[Column], profiles: Iterable[Profile]) -> str | None:
    if recipe.table.task != run.table.task:
        return f"It is a {recipe.table.task} model."
    for profile in profiles:
        for column in columns:
            if not profile.is_sound(column):
                return f'Its input "{column.name}" is gone from {profile.name}, or no longer of its type.'
    try:
        return refusal(check_views(run.workspace, recipe.views.items()))
    except DataRefused as error:
        return str(error)
