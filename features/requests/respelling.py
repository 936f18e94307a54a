"""Reads a request's text as the version's source writes it: with its null markers, and its way of writing lists."""

import polars as pl

from ..settings import Source
from ..values.lists import weighted_lists
from ..values.respelling import list_spelling_of, respell
from .rows import BadRow, RequestRows, Row, as_sent


def respelled(request: RequestRows, source: Source) -> RequestRows:
    """Give a request that has nulls and lists in place of such text. The one that is passed in stays as it is."""
    markers = source.null_values
    if not markers and not source.lists:
        return request
    context = dict(request.context)
    rows = [dict(row) for row in request.rows]
    if markers:
        for row in (context, *rows):
            row.update([(name, None) for name, value in row.items() if type(value) is str and value in markers])
    for name in (*source.lists, *source.rename, *source.rename.values()):
        if spelling := list_spelling_of(source, name):
            _take_lists_apart([context, *rows], name, spelling)
    return RequestRows(rows, context)


def _take_lists_apart(context_and_rows: list[Row], name: str, spelling: str) -> None:
    """Replace the text in one column with the list that it spells."""
    positions = [position for position, row in enumerate(context_and_rows) if isinstance(row.get(name), str)]
    if not positions:
        return
    texts = [context_and_rows[position][name] for position in positions]
    lists = respell(pl.Series(texts), null_markers=None, list_spelling=spelling)
    misfit = lists.first_misfit()
    if misfit is not None:
        position = positions[misfit]
        raise BadRow.misfit(position - 1 if position else None, name, texts[misfit], "a whole list of keys")
    for position, items in zip(positions, weighted_lists(lists.values).values.to_list(), strict=True):
        context_and_rows[position][name] = as_sent(items)
