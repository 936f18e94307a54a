"""Reads a model's sources once, and has Great Expectations judge them."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl

from ...features.labels import log_columns
from ...features.recipe import Recipe
from ...features.settings import LabelLog, View
from ...features.sources.columns import LABEL, Column
from ...features.sources.periods import Period
from ...features.sources.places.reads import read_once
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import SnapshotSummary, scan_snapshot, take_snapshot
from ...features.splits import TRAINING, VALIDATION
from ...features.store.snapshots import ensure_snapshot, refresh_snapshot, view_age_checks
from ...features.store.view_checks import refuse_view
from ...features.validation.checks import CheckResult, class_checks, refusal, source_checks, table_of
from ...features.validation.content import judge_content
from ...features.validation.statistics import Statistic
from ...infra import progress
from ...infra.errors import AdloomError, DataRefused
from ...infra.registry import Version
from ...infra.workspace import Workspace
from ...trainers.manifest import manifest_of
from ..project.present import present, present_apart_from_data
from ..project.settings import Project
from .labels import settle_labels
from .recipes import columns_to_score, draft_recipe, extra_columns
from .run import OpenRun
from .sources import declared_columns, log_files, period_of, source_files
from .time_checks import TimeChecks, age_checks


@dataclass(frozen=True)
class Snapshot:
    folders: dict[int, Path]  # of the source (as TRAINING), and then of each part that has files of its own
    recipe: Recipe  # of a version that is trained on these rows. Its split is by hash, should time not decide.
    recipes: dict[int, Recipe]  # of the stored versions that can be scored on these rows
    obstacles: dict[int, str]  # why the others cannot


@read_once()
def validate(run: OpenRun, stored: Sequence[Version] = (), split_like: OpenRun | None = None) -> Snapshot:
    """`stored` versions, the champion first, will be scored on these rows, so their inputs are read too."""
    from ...features.validation.expectations import judge

    with progress.step("Data checks") as step:
        period, declared = period_of(run), declared_columns(run)
        files, (recipes, obstacles) = source_files(run, period), _recipes(run, stored)
        recipe = draft_recipe(run, files[TRAINING], recipes, split_like)
        files = {part: [replace(file, derivation=recipe.derivation) for file in own] for part, own in files.items()}
        wanted = {number: columns_to_score(run, own, recipe.derivation) for number, own in recipes.items()}
        extra = extra_columns(run, recipe, recipes.values())
        snapshots = run.fresh_folder("snapshots")
        folders = {part: snapshots / str(part) for part in files}
        profiles = [
            take_snapshot(
                own, declared, folders[part], _name(run, part), extra, period.holds if part == TRAINING else None
            )
            for part, own in files.items()
        ]
        structural, log = list(profiles), snapshots / "label-log"
        if isinstance(label := run.table.label, LabelLog):
            kept = Period(excluded=label.source.exclude).holds
            events = log_files(run, period)
            structural.append(take_snapshot(events, log_columns(label), log, label.source.name, keep=kept))
        results = judge([check for profile in structural for check in source_checks(profile)])
        is_well_formed = not refusal(results)
        views = run.views | {n: run.project.settings.features[n] for n in filter(None, [run.table.label_entities])}
        results += check_views(run.workspace, views.items(), present_apart_from_data(run.project))
        if not is_well_formed:
            _conclude(run, results + judge(list(age_checks(run, period, views))), final=False)
        times = TimeChecks(run, period, files, folders, log)
        results += judge([*times.stray_checks(), *age_checks(run, period, views)])
        _conclude(run, results, final=False)
        run.pinned_views.pin(views.items())

        for part, folder in folders.items():
            settle_labels(run, folder, log, extra, is_source=part == TRAINING)
        results += _judge_rows(run, scan_snapshot(folders[TRAINING]), files[TRAINING], declared, times)
        _conclude(run, results, final=True)

        for number, columns in wanted.items():
            if obstacle := _obstacle(run, recipes[number], columns, profiles):
                obstacles[number] = obstacle
                del recipes[number]
        step.result = f"{len(results)} passed on {sum(profile.rows for profile in profiles):,} rows"
        if left_out := profiles[0].left_out:
            step.result += f", with {left_out:,} more left out as too old, too young or excluded"
    return Snapshot(folders, recipe, recipes, obstacles)


def check_views(
    workspace: Workspace, views: Iterable[tuple[str, View]], now: datetime | None = None
) -> list[CheckResult]:
    return [result for name, view in views for result in refresh_snapshot(workspace, name, view, now)]


@read_once()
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
                refusals[f"view {name}"] = _check_unused_view(project, name, view)
            except DataRefused as error:
                refusals[f"view {name}"] = str(error)
    return refusals


def _check_unused_view(project: Project, name: str, view: View) -> None:
    from ...features.validation.expectations import judge

    ensure_snapshot(project.workspace, name, view, fresh=True, present=present_apart_from_data(project))
    if any(source.max_age for source in view.sources):
        refuse_view(name, judge(view_age_checks(project.workspace, name, view, present(project))))


def _judge_rows(
    run: OpenRun, rows: pl.LazyFrame, files: list[SourceFile], declared: Sequence[Column], times: TimeChecks
) -> list[CheckResult]:
    table = run.table
    checks = times.absence_checks()
    if table.task == "click":
        count, positives = rows.select(pl.len(), pl.col(LABEL).cast(pl.Int64).sum()).collect().row(0)
        checks += class_checks(table.source.name, table.label_column or "the label log", count, positives)
    coverage = [
        Statistic("share with features", name, pl.col(key).is_in(known.implode()).mean(), 0.25)
        for name, view in run.views.items()
        if view.source and not view.aggregate and (key := view.entity[0]) in rows.collect_schema()
        if (known := run.pinned_views.scan(name, view).select(pl.col(key).unique()).collect().to_series()) is not None
    ]
    subject = f"model {run.name}"
    results = judge_content(run.registry, subject, table, files, rows, declared, run.sets_baseline, checks, coverage)
    if run.sets_baseline and not refusal(results):
        times.accept()
    return results


def _conclude(run: OpenRun, results: list[CheckResult], final: bool) -> None:
    """Record and show the results, and refuse the data if any failed."""
    reason = refusal(results)
    if reason or final:
        run.record(checks=[asdict(result.check) | {"passed": result.passed} for result in results])
        progress.say_table(table_of(results))
    if reason and all(result.passed or result.check.subject for result in results):
        if run.sets_baseline:
            reason += f'\nIf the change is intended: adloom accept {run.id} --reason "..."'
        else:
            reason += f"\nIf the change is intended, `adloom train {run.name}` names a run for `adloom accept`."
    if reason:
        raise DataRefused(reason)


def _name(run: OpenRun, part: int) -> str:
    split = run.table.split
    return run.table.source.name if part == TRAINING else str(split.validation if part == VALIDATION else split.holdout)


def _recipes(run: OpenRun, stored: Sequence[Version]) -> tuple[dict[int, Recipe], dict[int, str]]:
    recipes, obstacles = {}, {}
    for version in stored:
        try:
            recipes[version.number] = manifest_of(run.workspace, version).recipe
        except AdloomError as error:
            obstacles[version.number] = str(error)
    return recipes, obstacles


def _obstacle(
    run: OpenRun, recipe: Recipe, columns: Sequence[Column], profiles: Iterable[SnapshotSummary]
) -> str | None:
    if recipe.table.task != run.table.task:
        return f"It is a {recipe.table.task} model."
    for profile in profiles:
        for column in columns:
            if not profile.is_sound(column):
                return f'Its input "{column.name}" is gone from {profile.name}, or can no longer be read as it was.'
    views = [view for view in recipe.views.items() if not run.pinned_views.holds(*view)]
    try:
        reason = refusal(check_views(run.workspace, views))
    except DataRefused as error:
        return str(error)
    run.pinned_views.pin(views)
    return reason
