"""One table, as pandas, Polars, pyarrow and DuckDB write it in each format, gives the same typed rows back."""

import csv
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from adloom.features.settings import Table
from adloom.features.sources.columns import LABEL, TIME, training_columns
from adloom.features.sources.derivation import Derivation
from adloom.features.sources.frames import read_frame
from adloom.features.sources.reading import SourceFile
from adloom.trainers.tasks import task_named

ROWS = 40
SCHEMA = pa.schema(
    {
        "bid": pa.float64(),
        "price": pa.decimal128(9, 2),
        "slot": pa.int64(),
        "user": pa.int64(),
        "site": pa.string(),
        "is_app": pa.bool_(),
        "tags": pa.list_(pa.string()),
        "at": pa.timestamp("us", "UTC"),
        "y": pa.bool_(),
    }
)
SITES = ["news", "007", "1.10", "NA", "café", "a,b", '55" tv', "it's", "two\nlines", "a\tb", "c:\\temp", "😀"]
TAGS = ["auto", "food", "real estate", "7", "a,b", "it's", "é"]


def draw_rows(seed):
    """Give rows of Python values, in which any but the user, the time and the label may be missing."""
    random = np.random.default_rng(seed)

    def draw_row():
        row = {
            "bid": float(round(random.normal() * 10.0 ** random.integers(-6, 7), 8)),
            "price": Decimal(int(random.integers(10_000))).scaleb(-2),
            "slot": int(random.integers(9)),
            "site": SITES[random.integers(len(SITES))],
            "is_app": bool(random.integers(2)),
            "tags": random.choice(TAGS, random.integers(4), replace=False).tolist(),
        }
        return {name: None if random.random() < 0.15 else value for name, value in row.items()} | {
            "user": 2**60 + int(random.integers(1000)),
            "at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(random.integers(10**10))),
            "y": bool(random.integers(2)),
        }

    return [draw_row() for _ in range(ROWS)]


def meant(row):
    """Give the typed row, without any code of adloom's."""
    slot = None if row["slot"] is None else str(row["slot"])
    return {
        "bid": row["bid"],
        "price": None if row["price"] is None else float(row["price"]),
        "slot": slot,
        "user": str(row["user"]),
        "site": row["site"],
        "is_app": {True: "true", False: "false", None: None}[row["is_app"]],
        "place": f"{slot or ''}/{row['user']}",
        "tags": [{"key": tag, "weight": 1} for tag in row["tags"] or ()],
        LABEL: int(row["y"]),
        TIME: row["at"],
    }


def with_joined_tags(table):
    """Polars and pyarrow write no list to CSV."""
    return pl.DataFrame(table).with_columns(pl.col("tags").list.join("|"))


def pandas_frame(table):
    return table.to_pandas().assign(tags=pd.Series(table["tags"].to_pylist()))


def by_pandas(method, **options):
    return lambda table, path: getattr(pandas_frame(table), method)(path, **options)


def by_polars(method, prepare=pl.DataFrame, **options):
    return lambda table, path: getattr(prepare(table), method)(path, **options)


def by_duckdb(options, zone="UTC"):
    def write(table, path):
        with duckdb.connect(config={"threads": 1}) as database:
            database.register("rows", table)
            database.execute(f"SET TimeZone = '{zone}'; COPY rows TO '{path}' ({options})")

    return write


def in_zone(zone):
    return lambda table: table.cast(SCHEMA.set(7, pa.field("at", pa.timestamp("ms", zone))))


BRACKETS = {"lists": {"tags": "brackets"}}
JSON_LINES = {"orient": "records", "lines": True, "double_precision": 8}
# A file's name, its writer, and what the project file says of it.
WRITERS = [
    ("pandas.csv", by_pandas("to_csv"), BRACKETS),
    ("pandas-numpy.csv", lambda table, path: table.to_pandas().to_csv(path, index=False), BRACKETS),
    ("pandas-quoted.csv.gz", by_pandas("to_csv", quoting=csv.QUOTE_ALL), BRACKETS),
    ("pandas-windows.csv", by_pandas("to_csv", encoding="utf-8-sig", lineterminator="\r\n"), BRACKETS),
    ("pandas.tsv", by_pandas("to_csv", sep="\t", na_rep="\\N"), BRACKETS),
    (
        "pandas-null.csv",
        by_pandas("to_csv", sep=";", na_rep="NULL"),
        BRACKETS | {"separator": ";", "null_values": "NULL"},
    ),
    ("pandas.jsonl", by_pandas("to_json", date_format="iso", **JSON_LINES), {}),
    ("pandas-epoch.jsonl", by_pandas("to_json", date_format="epoch", **JSON_LINES), {"time_format": "epoch_ms"}),
    ("pandas.parquet", by_pandas("to_parquet"), {}),
    ("pandas-index.parquet", lambda table, path: table.to_pandas().set_index(["user", "at"]).to_parquet(path), {}),
    ("pandas-nullable.parquet", lambda table, path: table.to_pandas().convert_dtypes().to_parquet(path), {}),
    ("polars.csv", by_polars("write_csv", with_joined_tags), {}),
    ("polars-quoted.csv", by_polars("write_csv", with_joined_tags, quote_style="non_numeric", include_bom=True), {}),
    ("polars.tsv", by_polars("write_csv", with_joined_tags, separator="\t"), {}),
    ("polars.jsonl", by_polars("write_ndjson"), {}),
    ("polars.parquet", by_polars("write_parquet", row_group_size=7), {}),
    ("pyarrow.csv", lambda table, path: pyarrow.csv.write_csv(with_joined_tags(table).to_arrow(), path), {}),
    ("pyarrow.parquet", pq.write_table, {}),
    ("pyarrow-spark.parquet", partial(pq.write_table, flavor="spark", store_schema=False, row_group_size=7), {}),
    ("pyarrow-legacy.parquet", partial(pq.write_table, version="1.0", use_compliant_nested_type=False), {}),
    ("pyarrow-india.parquet", lambda table, path: pq.write_table(in_zone("+05:30")(table), path), {}),
    ("duckdb.csv", by_duckdb("HEADER"), BRACKETS),
    ("duckdb-india.csv.zst", by_duckdb("FORCE_QUOTE *", "Asia/Kolkata"), BRACKETS),
    ("duckdb.tsv", by_duckdb("DELIMITER '\t', NULLSTR '\\N'", "America/Los_Angeles"), BRACKETS),
    ("duckdb.jsonl", by_duckdb("FORMAT json"), {}),
    ("duckdb.parquet", by_duckdb("FORMAT parquet, COMPRESSION zstd"), {}),
]
FRAMES = {
    "Arrow": lambda table: table,
    "Arrow, in a fixed zone": in_zone("-03:30"),
    "Polars": pl.DataFrame,
    "pandas": lambda table: table.to_pandas(),
    "pandas, as objects": lambda table: table.to_pandas().astype(object),
    "pandas, as Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas, with categories": lambda table: table.to_pandas().astype({"site": "category", "slot": "category"}),
}


def settings(path, time_format=None, **spelling):
    return Table.model_validate(
        {
            "source": {"path": str(path), "derive": {"place": "CONCAT(slot, '/', \"user\")"}, **spelling},
            "numeric": ["bid", "price"],
            "categorical": ["slot", "user", "site", "is_app", "place"],
            "lists": ["tags"],
            "label": "y",
            "timestamp": {"column": "at", "format": time_format},
        }
    )


@pytest.mark.parametrize(("name", "write", "keys"), WRITERS, ids=[name for name, _, _ in WRITERS])
def test_a_file_gives_the_rows_that_were_written(tmp_path, name, write, keys):
    for seed in range(3):
        rows, path = draw_rows(seed), tmp_path / f"{seed}-{name}"
        write(pa.Table.from_pylist(rows, SCHEMA), path)
        table = settings(path, **keys)
        typed = pl.concat(
            SourceFile(path, table.source).strictly_typed(
                training_columns(table, {}, task_named(table.task).label_kind)
            )
        )
        assert typed.to_dicts() == [meant(row) for row in rows]


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_gives_the_rows_that_it_was_made_from(library):
    table = settings("a.parquet")
    for seed in range(3):
        rows = draw_rows(seed)
        frame = FRAMES[library](pa.Table.from_pylist(rows, SCHEMA))
        typed = read_frame(
            frame, training_columns(table, {}, task_named(table.task).label_kind), Derivation.of(table.source), ()
        )
        assert typed.to_dicts() == [meant(row) for row in rows]
