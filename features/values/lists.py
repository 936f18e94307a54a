"""Reads values as lists of keys, each with a weight."""

import polars as pl

from .keys import key_column
from .numbers import numbers
from .types import Typed, is_spark_vector, is_wrapped_list, key_and_weight, roles_of

WEIGHTED_LIST = pl.List(pl.Struct({"key": pl.String, "weight": pl.Float64}))
LIST_SEPARATOR = "|"

_VECTOR_SAMPLE_ROWS = 200
_MIN_VECTORS = 5  # fewer lists can have the same length by chance
_LONG_FRACTION = r"^-?\d+\.\d{4,}(e-?\d+)?$"  # such as 0.73105, which no one would choose as a key


def weighted_lists(raw: pl.Series) -> Typed:
    """Read lists of keys or of pairs, maps, structs of weights, or text such as "a|b".

    A missing value is the empty list. A row is a misfit if one of its weights is not a finite number.

    >>> weighted_lists(pl.Series(["auto|7.0", None])).values.to_list()
    [[{'key': 'auto', 'weight': 1.0}, {'key': '7', 'weight': 1.0}], []]
    """
    if "list" not in roles_of(raw.dtype):
        return Typed(pl.Series([[]] * len(raw), dtype=WEIGHTED_LIST), is_misfit=raw.is_not_null())

    row, key, weight = _entries(raw)
    entries = pl.DataFrame({"row": row, "key": key_column(key), "weight": numbers(weight).values}).drop_nulls("key")
    has_valid_weights = pl.col("weight").is_finite().fill_null(False).all()
    filled_rows = entries.group_by("row").agg(items=pl.struct("key", "weight"), is_valid=has_valid_weights)

    row_numbers = pl.int_range(len(raw), dtype=pl.UInt32, eager=True).to_frame("row")
    rows = row_numbers.join(filled_rows, on="row", how="left", maintain_order="left")
    return Typed(rows["items"].cast(WEIGHTED_LIST).fill_null([]), is_misfit=~rows["is_valid"].fill_null(True))


def holds_vectors(raw: pl.Series) -> bool:
    """Say whether a column's lists are vectors, such as embeddings or multi-hot flags, and so hold no keys.

    >>> holds_vectors(pl.Series([[0, 1, 1]] * 5)), holds_vectors(pl.Series([[0, 1], [1]] * 5))
    (True, False)
    """
    lists = weighted_lists(raw.drop_nulls().head(_VECTOR_SAMPLE_ROWS)).values
    lists = lists.filter(lists.list.len() > 0)
    lengths = lists.list.len()
    if len(lists) < _MIN_VECTORS or lengths.max() == 1:
        return False

    keys = lists.explode().struct["key"]
    if keys.str.contains(_LONG_FRACTION).sum() > len(keys) / 2:
        return True
    if lengths.n_unique() > 1:
        return False

    # Lists of one length are vectors if they hold flags, or numbers of which many have a fraction.
    if keys.is_in(["0", "1", "false", "true"]).all():
        return True
    are_all_numbers = keys.cast(pl.Float64, strict=False).null_count() == 0
    return are_all_numbers and keys.str.contains(".", literal=True).sum() > len(keys) / 4


def _entries(raw: pl.Series) -> list[pl.Series]:
    """Flatten a column into three, which hold the row, the key and the weight of every item, in order."""
    if isinstance(raw.dtype, pl.Map):
        return _one_item_per_row(raw.map.entries()).unnest("item").drop_nulls("value").get_columns()
    if isinstance(raw.dtype, pl.Struct):
        return _entries_of_struct(raw, raw.dtype)
    if not raw.dtype.is_nested():
        raw = key_column(raw).str.split(LIST_SEPARATOR)

    row, item = _one_item_per_row(raw).get_columns()
    if not isinstance(item.dtype, pl.Struct):
        return [row, item, pl.ones(len(row), eager=True)]
    if len(item.dtype.fields) == 1:
        return [row, item.struct[0], pl.ones(len(row), eager=True)]
    key_field, weight_field = key_and_weight(item.dtype)
    return [row, item.struct[key_field], item.struct[weight_field]]


def _entries_of_struct(raw: pl.Series, dtype: pl.Struct) -> list[pl.Series]:
    """Read each field as a key with its weight, as in a JSON object, unless the struct stands for a list."""
    if is_wrapped_list(dtype):
        return _entries(raw.struct[0])
    if is_spark_vector(dtype):
        dense_indices = pl.int_ranges(pl.col("values").list.len(), dtype=pl.Int32)  # a dense vector stores none
        vectors = raw.struct.unnest().select(pl.col("indices").fill_null(dense_indices), "values").with_row_index()
        return vectors.explode("indices", "values").filter(pl.col("values") != 0).get_columns()
    weights = raw.struct.unnest().cast(pl.Float64).fill_nan(None)
    # `unpivot` stacks the fields, so the row numbers start again with each.
    entries = weights.unpivot().with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32) % len(raw))
    return entries.select("row", "variable", "value").drop_nulls().get_columns()


def _one_item_per_row(lists: pl.Series) -> pl.DataFrame:
    return lists.to_frame("item").with_row_index().explode("item").drop_nulls()
