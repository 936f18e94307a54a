"""Reads a model's sources once into a snapshot, and has Great Expectations judge it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl

from ...features.labels import log_columns
from ...features.recipe import Recipe
from ...features.settings import View
from ...features.sources.columns import LABEL, Column
from ...features.sources.periods import Period
from ...features.sources.places.reads import read_once
from ...features.sources.reading import SourceFile
from ...features.sources.snapshot import SnapshotSummary, scan_snapshot, take_snapshot
from ...features.splits import HOLDOUT, TRAINING, VALIDATION
from ...features.store.snapshots import ensure_snapshot, view_age_checks
from ...features.store.view_checks import refuse_view
from ...features.validation.checks import CheckResult, class_checks, notable_check_lines, refusal, source_checks
from ...features.validation.content import judge_content
from ...features.validation.statistics import Statistic
from ...features.validation.suites import save_suite
from ...infra import progress
from ...infra.errors import DataRefused
from ...infra.registry import Version
from ...infra.registry.run_details import CheckRecord
from ..project.present import present, present_apart_from_data
from ..project.settings import Project
from .labels import settle_labels
from .recipes import draft_recipe, extra_columns
from .record import RunRecord
from .scratch import Scratch, temporary_scratch
from .sources import declared_columns, log_files, period_of, source_files
from .spec import ModelSpec
from .stored_versions import StoredVersions, check_views
from .time_checks import TimeChecks, age_checks

COVERAGE_TOLERANCE = 0.25  # how far the share of rows that have a view's features may move


@dataclass(frozen=True)
class Snapshot:
    """A model's rows: checked, typed and labelled."""

    folders: dict[int, Path]  # of the source (as TRAINING), and then of each part that has files of its own
    recipe: Recipe  # of a version that is trained on these rows. Its split is by hash, unless time decides.
    stored: StoredVersions


@read_once()
def validate(
    model: ModelSpec,
    scratch: Scratch,
    stored_versions: Sequence[Version] = (),
    *,
    record: RunRecord | None = None,
    sets_baseline: bool = False,
    split_like: ModelSpec | None = None,
) -> Snapshot:
    """Check a model's data, or raise `DataRefused`.

    The `stored_versions`, the champion first, will be scored on these rows, so their inputs are read too. The `record`
    gets the results. With `sets_baseline`, data that passes becomes what later data is held to.
    """
    from ...features.validation.expectations import judge

    with progress.step("Data checks") as step:
        period = period_of(model)
        files = source_files(model, period)
        stored = StoredVersions.read(model, stored_versions)
        recipe = draft_recipe(model, files[TRAINING], stored.recipes, split_like)
        for part, part_files in files.items():
            files[part] = [replace(file, derivation=recipe.derivation) for file in part_files]
        extra = extra_columns(model, recipe, stored.recipes.values())

        root = scratch.fresh_folder("snapshots")
        folders = {part: root / str(part) for part in files}
        log_folder = root / "label-log"
        summaries = [_snapshot_part(model, part, files[part], folders[part], extra, period) for part in files]
        log_summaries = _snapshot_label_log(model, period, log_folder)

        results = judge([check for summary in summaries + log_summaries for check in source_checks(summary)])
        is_well_formed = not refusal(results)
        results += check_views(model.workspace, model.views_read.items(), present_apart_from_data(model.project))
        if not is_well_formed:  # the other checks would need the values that could not be read
            results += judge(list(age_checks(model, period)))
            _report(model, results, record, sets_baseline)

        times = TimeChecks(model, period, files, folders, log_folder)
        results += judge([*times.stray_checks(), *age_checks(model, period)])
        if refusal(results):
            _report(model, results, record, sets_baseline)

        scratch.pinned_views.pin(model.views_read.items())
        for part, folder in folders.items():
            settle_labels(model, scratch, folder, log_folder, extra, is_source=part == TRAINING)
        rows = scan_snapshot(folders[TRAINING])
        results += _judge_rows(model, scratch, rows, files[TRAINING], times, period, sets_baseline)
        _report(model, results, record, sets_baseline)

        stored = stored.scorable_on(model, scratch, recipe.derivation, summaries)
        step.result = f"{len(results)} passed on {sum(summary.rows for summary in summaries):,} rows"
        if left_out := summaries[0].left_out:
            step.result += f", with {left_out:,} more left out as too old, too young or excluded"
    return Snapshot(folders, recipe, stored)


def _snapshot_part(
    model: ModelSpec, part: int, files: list[SourceFile], folder: Path, extra: Sequence[Column], period: Period
) -> SnapshotSummary:
    """Read the source's rows within the period, or all rows of a file that is named for validation or holdout."""
    split = model.table.split
    names = {TRAINING: model.table.source.name, VALIDATION: str(split.validation), HOLDOUT: str(split.holdout)}
    keep = period.holds if part == TRAINING else None
    return take_snapshot(files, declared_columns(model), folder, names[part], extra, keep)


def _snapshot_label_log(model: ModelSpec, period: Period, folder: Path) -> list[SnapshotSummary]:
    """Read the model's label log, if it has one."""
    log = model.table.label_log
    if not log:
        return []
    keep = Period(excluded=log.source.exclude).holds
    return [take_snapshot(log_files(model, period), log_columns(log), folder, log.source.name, keep=keep)]


def _judge_rows(
    model: ModelSpec,
    scratch: Scratch,
    rows: pl.LazyFrame,
    files: list[SourceFile],
    times: TimeChecks,
    period: Period,
    sets_baseline: bool,
) -> list[CheckResult]:
    """Check what the labelled rows hold, against the user's expectations and against the data that passed before."""
    table = model.table
    checks = times.absence_checks()
    if model.task.label_kind == "binary":
        count, positives = rows.select(pl.len(), pl.col(LABEL).cast(pl.Int64).sum()).collect().row(0)
        checks += class_checks(table.source.name, table.label_column or "the label log", count, positives)
    coverage = _feature_coverage(model, scratch, rows)
    columns = declared_columns(model)
    subject = f"model {model.name}"
    results = judge_content(
        model.registry, subject, table, files, rows, columns, sets_baseline, checks, coverage, until=period.end
    )
    if sets_baseline and not refusal(results):
        times.accept()
    return results


def _feature_coverage(model: ModelSpec, scratch: Scratch, rows: pl.LazyFrame) -> list[Statistic]:
    """For each view that lists its entities, describe the share of rows whose entity it knows."""
    statistics = []
    for name, view in model.views.items():
        if not view.source or view.aggregate or view.entity[0] not in rows.collect_schema():
            continue
        key = pl.col(view.entity[0])
        known = scratch.pinned_views.scan(name, view).select(key.unique()).collect().to_series()
        statistics.append(Statistic("share with features", name, key.is_in(known.implode()).mean(), COVERAGE_TOLERANCE))
    return statistics


def _report(model: ModelSpec, results: list[CheckResult], record: RunRecord | None, sets_baseline: bool) -> None:
    """Record and show the results, and refuse the data if any has failed."""
    if record:
        checks = [CheckRecord(**asdict(result.check), passed=result.passed) for result in results]
        model.registry.record_checks(record.id, checks)
    if record or not model.project.is_overridden:  # the variants of `adloom compare` leave the model's suite alone
        save_suite(model.workspace, "models", model.name, results, run=f"run-{record.id}" if record else "validate")
    progress.say_table(notable_check_lines(results))
    reason = refusal(results)
    if not reason:
        return
    can_be_accepted = all(result.passed or result.check.subject for result in results)
    if can_be_accepted and record and sets_baseline:
        reason += f'\nIf the change is intended: adloom accept {record.id} --reason "..."'
    elif can_be_accepted:
        reason += f"\nIf the change is intended, `adloom train {model.name}` names a run for `adloom accept`."
    raise DataRefused(reason)


@read_once()
def check_project(project: Project, only: str | None) -> dict[str, str | None]:
    """Say why each model, and each view that no model uses, is refused. None means that it is not."""
    names = project.model_names(only)
    refusals: dict[str, str | None] = dict.fromkeys(names)
    for name in names:
        try:
            with temporary_scratch(project.workspace) as scratch:
                validate(ModelSpec(project, name), scratch)
        except DataRefused as error:
            refusals[name] = str(error)
    if only:
        return refusals

    used_views = {view for name in names for view in project.views_of(name)}
    for name, view in project.settings.features.items():
        if name not in used_views:
            refusals[f"view {name}"] = _refusal_of_view(project, name, view)
    return refusals


def _refusal_of_view(project: Project, name: str, view: View) -> str | None:
    from ...features.validation.expectations import judge

    try:
        ensure_snapshot(project.workspace, name, view, fresh=True, present=present_apart_from_data(project))
        if any(source.max_age for source in view.sources):
            refuse_view(name, judge(view_age_checks(project.workspace, name, view, present(project))))
    except DataRefused as error:
        return str(error)
    return None
