"""Judges well-formed rows, of a model or of a view: double deliveries, drift, and the user's own expectations."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from ...infra.registry import Registry
from ..settings import Table, View
from ..sources.columns import Column
from ..sources.files import fingerprint
from ..sources.reading import SourceFile
from ..sources.snapshot import FILE, count_rows
from ..sources.stored_file import LINE
from .checks import Check, CheckResult, refusal
from .drift import Drift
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
) -> list[CheckResult]:
    """`checks` are judged along with these. With `keep`, data that passes becomes the subject's baseline."""
    from .expectations import judge, judge_rows

    assert owner.source
    base = os.path.commonpath([file.path.parent for file in files])
    names = [os.path.relpath(file.path, base) for file in files]
    drift = Drift(registry, subject, owner, columns, files=names, extra=extra, predecessor=predecessor)
    count = count_rows(rows)
    results = judge([*checks, *_copies(files, rows), *drift.checks(rows, count)])

    def place(row: int) -> str:
        file, line = rows.select(FILE, LINE).slice(row, 1).collect().row(0)
        return files[file].place(line)

    named = rows.select(**{column.name: pl.col(column.target) for column in reversed(columns)})
    for result in judge_rows(owner.expectations, named, owner.source.name, place, files):
        # Results are stored, and the explanation of one that passed could quote keys that are no fault.
        results.append(replace(result, check=replace(result.check, explanation="")) if result.passed else result)
    if keep and not refusal(results):
        drift.accept()
    return results


def _copies(files: Sequence[SourceFile], rows: pl.LazyFrame) -> Iterator[Check]:
    """Files with the same bytes are the same rows, unless a partition in their paths tells them apart."""
    by_size = defaultdict(list)
    for index in sorted(rows.select(pl.col(FILE).unique()).collect().to_series()):
        by_size[files[index].path.stat().st_size, *files[index].partitions.items()].append(files[index].path)
    for alike in (paths for paths in by_size.values() if len(paths) > 1):
        first = {}
        for path in alike:
            if (original := first.setdefault(fingerprint([path]), path)) != path:
                explanation = f"{path} is a copy of {original}. Remove one of them."
                yield Check("copies of a file", None, 1, None, 0, explanation, str(path))
