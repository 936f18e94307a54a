"""Every Arrow type is read as its writer meant it, or refused by name, from Parquet and from a frame alike."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adloom.features.settings import Fields, Source, Table, Timestamp
from adloom.features.sources.columns import LABEL, field_columns, time_column, training_columns
from adloom.features.sources.derivation import Derivation
from adloom.features.sources.file_formats import parquet
from adloom.features.sources.frames import read_frame
from adloom.features.sources.reading import SourceFile
from adloom.features.values.types import can_read
from adloom.infra.errors import DataRefused, UsageError

COLUMNS = {
    "number": field_columns(Fields(numeric=("v",))),
    "key": field_columns(Fields(categorical=("v",))),
    "list": field_columns(Fields(lists=("v",))),
    "time": [time_column(Timestamp(column="v"))],
}
ID = UUID("8f14e45f-ceea-467f-a0e6-1b2c3d4e5f60")
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
WEIGHTS = [("a", 0.5), ("b", 2.0)]


def one(value, stored=None):
    """A column of one value, as a slice, so that its offset is not zero."""
    return pa.array([None, value], stored).slice(1)


def extension(stored, value):
    return pa.ExtensionArray.from_storage(stored, pa.array([value], stored.storage_type))


READ = [
    *((one(7, stored), "key", "7") for stored in (pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(9, 2))),
    (one(2**64 - 1, pa.uint64()), "key", "18446744073709551615"),
    (pa.array(np.array([1.5], np.float16)), "number", 1.5),
    (pa.array(np.array([1.5], np.float16)), "key", "1.5"),
    (one(Decimal("1.50"), pa.decimal32(5, 2)), "number", 1.5),
    (one(Decimal("1.5"), pa.decimal256(76, 38)), "number", 1.5),
    (one(Decimal(0), pa.decimal256(76, 38)), "key", "0"),
    (one(Decimal(10**40 + 1), pa.decimal256(50, 0)), "key", str(10**40 + 1)),
    (one(Decimal(1200), pa.decimal128(5, -2)), "key", "1200"),
    (one(True), "number", 1),
    (extension(pa.bool8(), 1), "key", "true"),
    (pa.nulls(1), "number", None),
    (pa.nulls(1), "list", []),
    *((one("é", stored), "key", "é") for stored in (pa.string_view(), pa.large_string())),
    (extension(pa.json_(), "7"), "number", 7),
    (extension(pa.uuid(), ID.bytes), "key", str(ID)),
    (extension(pa.uuid(), b"0123456789abcdef"), "key", "30313233-3435-3637-3839-616263646566"),
    (one(ID.bytes, pa.binary(16)), "key", str(ID)),
    (one(b"\xff\x00\x10"), "key", "ff0010"),
    (one(b"\xed\xa0\x80"), "key", "eda080"),
    (one("café €😀".encode(), pa.large_binary()), "key", "café €😀"),
    (one(b"1.5", pa.binary_view()), "number", 1.5),
    (one("a").dictionary_encode(), "key", "a"),
    (one(b"\xff").dictionary_encode(), "key", "ff"),
    (pa.RunEndEncodedArray.from_arrays([1], ["a"]), "key", "a"),
    (one(timedelta(seconds=90.5)), "number", 90.5),
    (one(timedelta(minutes=1), pa.duration("s")), "key", "60"),
    (one(time(1, 2), pa.time32("s")), "key", "01:02:00"),
    (one(date(2026, 1, 2)), "key", "2026-01-02"),
    (one(date(2026, 1, 2), pa.date64()), "time", datetime(2026, 1, 2, tzinfo=UTC)),
    *((one(NOON, pa.timestamp("s", zone)), "time", NOON) for zone in (None, "+05:30", "-08:00", "Asia/Tokyo")),
    (one(NOON, pa.timestamp("ns", "-03:30")), "time", NOON),
    *(
        (one(["a"], stored), "list", [("a", 1)])
        for stored in (pa.list_view(pa.string()), pa.large_list(pa.string()), pa.list_(pa.string(), 1))
    ),
    (pa.ListArray.from_arrays([0, 1], extension(pa.uuid(), ID.bytes)), "list", [(str(ID), 1)]),
    (one([7.0, None]), "list", [("7", 1)]),
    (one([*WEIGHTS, ("c", None)], pa.map_(pa.string(), pa.float64())), "list", WEIGHTS),
    (one([(7, 2)], pa.map_(pa.int32(), pa.int32())), "list", [("7", 2)]),
    (one({"a": 0.5, "b": 2, "c": None}), "list", WEIGHTS),
    (one([{"weight": weight, "key": key} for key, weight in WEIGHTS]), "list", WEIGHTS),
    (one([{"weight": 3, "key": 7}]), "list", [("7", 3)]),
    (one([{"click_count": 3, "ad": 7}]), "list", [("7", 3)]),
    (one([{"p": 0.5, "q": 7}]), "list", [("7", 0.5)]),
    (one([{"share": 3, "value": "a"}]), "list", [("a", 3)]),
    (one([{"_1": 7, "_2": 3}]), "list", [("7", 3)]),
    (one({"list": [{"element": "a"}]}), "list", [("a", 1)]),
    (one({"type": 0, "size": 9, "indices": [2, 8], "values": [0.5, 1.0]}), "list", [("2", 0.5), ("8", 1)]),
]
WITHOUT_A_READING = [
    one((1, 2, 3), pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])]),
    pa.array(pd.Series(pd.period_range("2026-01-01", periods=1))),
    one([[1]]),
    one({"a": "b"}),
    one([{"a": 1, "b": 2, "c": 3}]),
    one([("a", [1])], pa.map_(pa.string(), pa.list_(pa.int8()))),
]


def plain(typed):
    values = typed.to_series().to_list()
    return [[tuple(item.values()) for item in value] if isinstance(value, list) else value for value in values]


def from_frame(frame, role):
    return plain(read_frame(frame, COLUMNS[role], Derivation(), ()))


def from_file(path, role):
    return plain(pl.concat(SourceFile(path, Source(path=path.name)).strictly_typed(COLUMNS[role])))


def readers(array, tmp_path):
    table, path = pa.table({"v": array}), tmp_path / "a.parquet"
    yield lambda role: from_frame(table, role)
    try:
        pq.write_table(table, path)
    except pa.ArrowException, OSError:  # Parquet has no such type
        return
    yield lambda role: from_file(path, role)


@pytest.mark.parametrize(("array", "role", "expected"), READ, ids=lambda value: str(getattr(value, "type", "")))
def test_a_type_is_read_in_its_role_and_never_crashes_in_another(tmp_path, array, role, expected):
    for read in readers(array, tmp_path):
        assert read(role) == [expected]
        for other in COLUMNS:
            with suppress(DataRefused):
                read(other)


@pytest.mark.parametrize("array", WITHOUT_A_READING, ids=lambda array: str(array.type))
def test_a_type_without_a_reading_is_refused_by_its_column(tmp_path, array):
    for read in readers(array, tmp_path):
        for role in COLUMNS:
            with pytest.raises(DataRefused, match='column "v"'):
                read(role)


def test_a_column_without_a_reading_does_not_stop_the_others(tmp_path):
    path = tmp_path / "a.parquet"
    duckdb.sql("SELECT INTERVAL 3 DAY AS v, MAP {'a': 1.5} AS weights, 1 AS x").write_parquet(str(path))
    (frame,) = parquet.read(path, ["v", "weights", "x"])
    assert [can_read(dtype) for dtype in frame.dtypes] == [False, True, True]
    with pytest.raises(DataRefused, match='row 1: column "v" has the type interval'):
        from_file(path, "key")


def test_int96_times_keep_their_years_and_infinity_is_refused(tmp_path):
    path, times = tmp_path / "a.parquet", [datetime(year, 1, 1, tzinfo=UTC) for year in (1, 2026, 9999)]
    pq.write_table(pa.table({"v": times}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert from_file(path, "time") == times
    for stored in ("TIMESTAMP", "DATE"):
        duckdb.sql(f"SELECT 'infinity'::{stored} AS v").write_parquet(str(path))
        with pytest.raises(DataRefused, match=r"row 1: .* beyond the years"):
            from_file(path, "time")


def test_bytes_are_spelled_by_their_own_value_whatever_their_neighbours():
    assert from_frame(pl.DataFrame({"v": [b"top", b"\xff", None]}), "key") == ["top", "ff", None]


def test_spark_vectors_may_be_sparse_or_dense_in_each_row():
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [0.5]}
    dense = {"type": 1, "size": None, "indices": None, "values": [0.0, 2.0]}
    assert from_frame(pa.table({"v": [sparse, None, dense]}), "list") == [[("2", 0.5)], [], [("1", 2)]]


def learnt(rows, **inputs):
    table = Table.model_validate({"source": "a.parquet", "task": "segments", "label": "y", **inputs})
    return read_frame(rows, training_columns(table, {}, "sets"), Derivation(), ())


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([[("auto", 1.0), ("food", 0.0)], None], pa.map_(pa.string(), pa.float64())),
        pa.array([[("auto", True), ("food", False)], []], pa.map_(pa.string(), pa.bool_())),
        pa.array([{"auto": True, "food": False}, {"auto": False, "food": None}]),
        pa.array([[{"score": 0.9, "segment": "auto"}], []]),
    ],
)
def test_a_segment_whose_flag_is_off_is_no_label(labels):
    assert learnt(pa.table({"x": [1, 2], "y": labels}), numeric="x")[LABEL].to_list() == [["auto"], []]


def test_a_printed_list_is_never_learnt_from_as_one_key():
    with pytest.raises(DataRefused, match=r"Row 1 .* `lists: {COLUMN: brackets}`"):
        learnt(pl.DataFrame({"x": [1, 2], "y": ["auto", "['auto', 'food']"]}), numeric="x")
    assert learnt(pl.DataFrame({"x": [1], "y": ["(direct)"]}), numeric="x")[LABEL].to_list() == [["(direct)"]]


def test_a_vector_is_never_learnt_from_as_keys():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {
            "embedding": random.normal(size=(20, 4)).round(2).tolist(),
            "bids": [random.random(1 + row % 3).tolist() for row in range(20)],
            "sizes": [[8.5, 9.5][: 1 + row % 2] for row in range(20)],
            "ids": random.integers(99, size=(20, 4)).astype(float).tolist(),
            "y": ["a"] * 20,
        }
    )
    assert learnt(rows, lists=["sizes", "ids"])["sizes"][1].struct["key"].to_list() == ["8.5", "9.5"]
    for name in ("embedding", "bids"):
        with pytest.raises(DataRefused, match=f'"{name}" .* If it is a vector'):
            learnt(rows, lists=name)
    with pytest.raises(DataRefused, match="vector of flags"):
        learnt(rows.with_columns(y=pl.Series(random.integers(2, size=(20, 3)))), lists="ids")
    assert len(from_frame(rows.select(v="embedding"), "list")) == 20  # a stored version still scores it


@pytest.mark.parametrize(
    ("values", "role", "expected"),
    [
        (["5", 3, None, np.nan, pd.NA, np.float32(0.1)], "number", [5, 3, None, None, None, 0.1]),
        (["a", 2**60 + 1, 1.5, 7.0, True, pd.NaT], "key", ["a", str(2**60 + 1), "1.5", "7", "true", None]),
        ([2**70, 1], "key", [str(2**70), "1"]),
        ([Decimal("1.5"), Decimal("1.25"), Decimal("1E+2")], "key", ["1.5", "1.25", "100"]),
        ([ID, None], "key", [str(ID), None]),
        ([ID, ID.bytes, str(ID)], "key", [str(ID)] * 3),
        (
            [["a", 1], "ab|c", np.array(["d"]), np.nan],
            "list",
            [[("a", 1), ("1", 1)], [("ab", 1), ("c", 1)], [("d", 1)], []],
        ),
        ([{"a": 0.5, "b": 2}, {"c": 1}, {}], "list", [WEIGHTS, [("c", 1)], []]),
        ([{7: 0.5}, {"a"}], "list", [[("7", 0.5)], [("a", 1)]]),
        ([NOON, "2026-01-02 12:00", pd.Timestamp("2026-01-02 17:30+05:30")], "time", [NOON] * 3),
    ],
)
def test_each_object_in_a_pandas_column_is_read_by_itself(values, role, expected):
    assert from_frame(pd.DataFrame({"v": pd.Series(values, dtype=object)}), role) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([2**60 + 1, None], "Int64"), [str(2**60 + 1), None]),
        (pd.Categorical(["a", 7]), ["a", "7"]),
        (pd.cut([1, 9], [0, 2]), ["(0, 2]", None]),
        (pd.period_range("2026-01", periods=1, freq="M"), ["2026-01"]),
        (pd.arrays.SparseArray([0, 7]), ["0", "7"]),
        (pd.array([], "string"), []),
    ],
)
def test_the_types_that_only_pandas_has_are_keys_as_it_prints_them(values, expected):
    assert from_frame(pd.DataFrame({"v": values}), "key") == expected


def test_a_named_index_is_a_column_in_a_frame_and_in_its_parquet_file(tmp_path):
    rows = pd.DataFrame({"v": ["a", "b"], 0: [1, 2]})
    for indexed in (rows.set_index("v"), rows.set_index([0, "v"]), rows.rename_axis("v")):
        assert from_frame(indexed, "key") == ["a", "b"]
    pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(10, 14, 2, name="v")).to_parquet(tmp_path / "a.parquet")
    assert from_file(tmp_path / "a.parquet", "key") == ["10", "12"]


def test_what_is_no_frame_or_has_a_column_twice_is_refused():
    with pytest.raises(DataRefused, match='"v" more than once'):
        from_frame(pd.DataFrame([[1, 2]], columns=["v", "v"]), "key")
    with pytest.raises(UsageError, match="LazyFrame"):
        from_frame(pl.LazyFrame({"v": [1]}), "key")
