"""Lets the models' sources move `now: data`, but only as far as they pass their checks."""

from contextlib import suppress

from ...features.sources.periods import Period, census_of_files
from ...features.sources.places.errors import SourceUnavailable
from ...features.sources.reading import SourceFile
from ...features.validation.checks import Check
from ...features.validation.times import TimeColumnChecks
from ...infra import progress
from ...infra.errors import DataRefused, UsageError
from ...infra.registry import Registry
from ..project.listings import list_rows
from ..project.present import checked_newest, frozen_present, newest_of, record_checked_newest
from ..project.settings import Project
from .validate import check_project


def advance_present(project: Project, registry: Registry) -> None:
    """Check each model's source that would move the present, unless a run has done so already."""
    if project.settings.now != "data":
        return
    newest = {}
    for name, model in project.settings.models.items():
        with suppress(DataRefused, SourceUnavailable):  # the model's own run says why its source cannot be read
            if model.timestamp and (time := newest_of(project, model.source, model.timestamp)):
                newest[name] = time
    for name in sorted(newest, key=newest.__getitem__, reverse=True):
        present = frozen_present(project)
        checked = checked_newest(project, registry, name)
        would_move = present is None or newest[name] > present or checked == present
        if newest[name] == checked or not would_move:
            continue
        if reason := _refusal(project, name):
            progress.say(f'The new data of "{name}" does not move the present. {reason}', "yellow")
        else:
            record_checked_newest(registry, name, newest[name])


def refuse_stray_times(project: Project, registry: Registry) -> None:
    """With `now: data`, the models' sources decide the present too, so their times must all be meant."""
    if project.settings.now != "data":
        return
    for name in project.settings.models:
        if strays := _stray_checks(project, registry, name):
            lines = [check.explanation for check in strays]
            if all(check.subject for check in strays):
                lines.append(f"If it is intended, `adloom train {name}` names a run for `adloom accept`.")
            raise DataRefused("\n".join(lines))


def _stray_checks(project: Project, registry: Registry, name: str) -> list[Check]:
    model = project.settings.models[name]
    if not model.timestamp:
        return []
    try:
        files = [SourceFile(file, model.source) for file in list_rows(project, model.source, model.timestamp).files]
        census = census_of_files(files, model.timestamp, project.workspace.folder("file-times"))
    except DataRefused, SourceUnavailable:  # a source that cannot be read moves nothing
        return []
    present = frozen_present(project, checking=name)
    window = Period(start=present - model.source.window) if present and model.source.window else Period()
    return TimeColumnChecks(registry, model.source, model.timestamp, files, census).stray_checks(period=window)


def _refusal(project: Project, name: str) -> str | None:
    try:
        with progress.silenced():
            return check_project(project, name)[name]
    except UsageError as error:
        return str(error)
