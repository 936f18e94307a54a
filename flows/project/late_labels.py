"""Gives a window the delay of a model's label that it counts, so that nobody has to declare it twice."""

import re
from collections.abc import Iterable

from ...features.settings import LateLabel, Table, View
from ...features.settings.view import WHOLE_EVENT


def with_label_delays(view: View, models: Iterable[Table]) -> View:
    """Give a view the label delay of each model whose rows it aggregates, which it does if it has their timestamp.

    What the view itself says of lateness stands.
    """
    if not view.aggregate or view.created or not view.source or not view.timestamp:
        return view
    delays = {}
    for model in models:
        has_same_rows = model.timestamp and model.timestamp.column == view.timestamp.column
        if has_same_rows and model.label_column and model.label_delay:
            for column in _dependent_columns(view, model.label_column):
                delays[column] = max(model.label_delay, delays.get(column, model.label_delay))
    inferred = {column: LateLabel(delay=delay) for column, delay in delays.items()}
    return view.model_copy(update={"labels": inferred | view.labels})


def _dependent_columns(view: View, label: str) -> list[str]:
    """List the aggregated columns that the label gives away. Under a `where` on it, every event does."""
    assert view.source
    late = {label, view.source.rename.get(label, label)}

    def reads_late_column(sql: str) -> bool:
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql) for name in late)

    for name, sql in view.source.derive.items():
        if reads_late_column(sql):
            late.add(name)
    if reads_late_column(view.source.where or ""):
        return [WHOLE_EVENT]
    return sorted(late.intersection(rule.column for rule in view.aggregate.values()))
