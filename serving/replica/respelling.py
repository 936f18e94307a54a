"""Reads a request's text as the version's source writes it: with its null markers, and its way of writing lists."""

from typing import Any

import polars as pl
from msgspec import structs

from ...features.settings import Source
from ...features.sources.frames import list_spelling
from ...features.sources.list_text import plain_lists
from ...features.values.lists import weighted_lists
from ..requests import PredictRequest, Refusal, as_sent


def respelled(request: PredictRequest, source: Source) -> PredictRequest:
    """Give a request with nulls and lists in place of such text. The one that is passed in stays as it is."""
    if not source.null_values and not source.lists:
        return request
    rows = [dict(row) for row in (request.context, *request.rows)]
    if markers := source.null_values:
        for row in rows:
            row.update([(name, None) for name, value in row.items() if type(value) is str and value in markers])
    for name in (*source.lists, *source.rename, *source.rename.values()):
        if spelling := list_spelling(source, name):
            _take_lists_apart(rows, name, spelling)
    return structs.replace(request, context=rows[0], rows=rows[1:])


def _take_lists_apart(rows: list[dict[str, Any]], name: str, spelling: str) -> None:
    """The first of the rows is the context."""
    places = [place for place, row in enumerate(rows) if isinstance(row.get(name), str)]
    if not places:
        return
    lists, is_malformed = plain_lists(spelling, pl.Series([rows[place][name] for place in places]))
    if is_malformed is not None and is_malformed.any():
        place = places[is_malformed.arg_true()[0]]
        where = f"rows[{place - 1}]" if place else "context"
        raise Refusal(422, f'{where}: "{name}" is {repr(rows[place][name])[:60]}, and must be a whole list of keys.')
    for place, items in zip(places, weighted_lists(lists)[0].to_list(), strict=True):
        rows[place][name] = as_sent(items)
