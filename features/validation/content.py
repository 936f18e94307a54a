"""Judges well-formed rows, of a model or of a view: double deliveries, drift, and the user's own expectations."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import polars as pl

from ...infra.registry import Registry
from ..settings import Table, View
from ..sources.columns import Column
from ..sources.file_formats.stored_file import LINE
from ..sources.places.listing import fingerprint
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE, count_rows
from .checks import Check, CheckResult, refusal
from .drift import DriftChecks
from .statistics import Statistic


def judge_content(
    registry: Registry,
    subject: str,
    owner: Table | View,
    files: Sequence[SourceFile],
    rows: pl.LazyFrame,
    columns: Sequence[Column],
    keep: bool,
    checks: Sequence[Check] = (),
    extra: Sequence[Statistic] = (),
    predecessor: str | None = None,
    until: datetime | None = None,
) -> list[CheckResult]:
    """Judge a snapshot's rows. With `keep`, rows that pass become the subject's baseline.

    The caller's own `checks` are judged too, and must also pass. `DriftChecks` explains the later arguments.
    """
    from .expectations import judge

    common_folder = os.path.commonpath([file.path.parent for file in files])
    names = [os.path.relpath(file.path, common_folder) for file in files]
    drift = DriftChecks(
        registry, subject, owner, columns, files=names, extra=extra, predecessor=predecessor, until=until
    )
    results = judge([*checks, *_copy_checks(files, rows), *drift.checks(rows, count_rows(rows))])
    results += _judge_user_expectations(owner, files, rows, columns)
    if keep and not refusal(results):
        drift.accept()
    return results


def _judge_user_expectations(
    owner: Table | View, files: Sequence[SourceFile], rows: pl.LazyFrame, columns: Sequence[Column]
) -> Iterator[CheckResult]:
    from .user_expectations.judging import judge_rows

    def place(row: int) -> str:
        file, line = rows.select(FILE, LINE).slice(row, 1).collect().row(0)
        return files[file].place(line)

    assert owner.source
    # Users know columns by their names in the source. Of two readings of one column, the first counts.
    named = rows.select(**{column.name: pl.col(column.target) for column in reversed(columns)})
    for result in judge_rows(owner.expectations, named, owner.source.name, place, files):
        if result.passed:  # results are stored, and this explanation could quote keys that are no fault
            result = replace(result, check=replace(result.check, explanation=""))
        yield result


def _copy_checks(files: Sequence[SourceFile], rows: pl.LazyFrame) -> Iterator[Check]:
    """Make a failing check for each file that has the bytes of another, unless a partition tells them apart."""
    lookalikes = defaultdict(list)  # only files of one size are worth hashing
    for index in sorted(rows.select(pl.col(FILE).unique()).collect().to_series()):
        file = files[index]
        lookalikes[file.path.stat().st_size, *file.partitions.items()].append(file.path)
    for paths in lookalikes.values():
        if len(paths) == 1:
            continue
        originals: dict[str, Path] = {}
        for path in paths:
            original = originals.setdefault(fingerprint([path]), path)
            if original != path:
                explanation = f"{path} is a copy of {original}. Remove one of them."
                yield Check(
                    "copies of a file", None, found=1, least=None, most=0, explanation=explanation, place=str(path)
                )
