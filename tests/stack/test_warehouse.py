"""Sources in a real Postgres, and tables in a real object store."""

import os
from datetime import UTC, date, datetime
from traceback import format_exception

import polars as pl
import psycopg
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from deltalake import DeltaTable, write_deltalake

from adloom.features.settings import Source
from adloom.features.sources.places import query
from adloom.features.sources.places.listing import list_files
from adloom.infra.errors import AdloomError, DataRefused


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setenv("WAREHOUSE", os.environ["ADLOOM_DATABASE_URL"])
    with psycopg.connect(os.environ["WAREHOUSE"], autocommit=True) as connection:
        yield connection


def read(folder, sql):
    return pl.read_parquet(list_files(Source(sql=sql, connection="WAREHOUSE"), folder.root))


def test_values_of_postgres_types_keep_their_meaning(folder, database, monkeypatch):
    monkeypatch.setattr(query, "BATCH_ROWS", 1)
    identifier = "123e4567-e89b-12d3-a456-426614174000"
    values = {
        "9007199254740993::bigint": 9007199254740993,
        "12345678901234567890.50::numeric": "12345678901234567890.5",
        "true": True,
        "'2026-01-01 05:30+05:30'::timestamptz": datetime(2026, 1, 1, tzinfo=UTC),
        "'2026-01-01'::date": date(2026, 1, 1),
        f"'{identifier}'::uuid": identifier,
        f"ARRAY['{identifier}'::uuid]": [identifier],
        "ARRAY[1, 2]": [1, 2],
        """'["a", 7]'::jsonb""": ["a", "7"],
        """'{"a": 2}'::jsonb""": {"a": 2.0},
        "'100% :x %(y)s'": "100% :x %(y)s",
    }
    columns = ", ".join(f"CASE WHEN n = 2 THEN {value} END AS c{number}" for number, value in enumerate(values))
    (file,) = list_files(
        Source(sql=f"SELECT {columns} FROM generate_series(1, 2) n", connection="WAREHOUSE"), folder.root
    )
    empty, filled = pq.read_table(file).to_pylist(maps_as_pydicts="strict")
    assert set(empty.values()) == {None} and list(filled.values()) == list(values.values())


def test_rows_stream_through_a_cursor_that_cannot_write(folder, database):
    assert read(folder, "SELECT count(*) FROM pg_cursors").item() == 1
    database.execute("CREATE SEQUENCE counter")
    with pytest.raises(DataRefused, match="read-only"):
        read(folder, "SELECT nextval('counter')")


def test_a_failed_login_quotes_no_part_of_the_address(folder, database, monkeypatch):
    url = sa.make_url(os.environ["WAREHOUSE"]).set(username="ann-from-ads", password="wrong-sesame")
    monkeypatch.setenv("WAREHOUSE", url.render_as_string(hide_password=False))
    with pytest.raises(AdloomError, match="password or database name was refused") as failure:
        read(folder, "SELECT 1")
    text = "".join(format_exception(failure.value, limit=0))
    assert not any(str(part) in text for part in (url.username, url.password, url.host, url.port, url.database))


def test_the_commands_work_on_a_query_whose_old_rows_stay_in_the_database(folder, database, clicks):
    rows = clicks(1440 * 8).select("x", "c", "t", "y")
    database.execute('CREATE TABLE shown (x numeric, c text, "Shown at" timestamptz, y boolean)')
    with database.cursor().copy("COPY shown FROM STDIN (FORMAT csv, HEADER)") as copy:
        copy.write(rows.with_columns(pl.col("t").dt.replace_time_zone("UTC")).write_csv())
    source = {"sql": "SELECT * FROM shown WHERE c LIKE 'c%';", "connection": "WAREHOUSE", "window": "2d"}
    model = {"source": source, "label": "y", "timestamp": "Shown at", "numeric": ["x"], "categorical": ["c"]}
    folder.configure(now="data", models={"m": model})
    assert folder.rows()["x"].to_list() == rows["x"][-2881:].to_list()
    (unload,) = folder.root.glob(".adloom/unloads/*/*/*.parquet")
    assert len(pl.read_parquet(unload)) <= 1440 * 5
    printed = folder.cli("train").stderr + folder.cli("doctor").stdout
    assert "has 4 column(s)" in printed and "sesame" not in printed
    file = folder.write("a.csv", rows.rename({"t": "Shown at"}))
    assert folder.json("evaluate", "m", file, "--version", "latest")["auc"] > 0.75


def test_a_delta_table_in_an_object_store_is_read_without_its_deleted_rows(folder, stack):
    write_deltalake(table := folder.root / "table", pl.DataFrame({"id": range(4)}).to_arrow())
    DeltaTable(table).delete("id = 2")
    for file in filter(lambda path: path.is_file(), table.rglob("*")):
        stack.upload_file(str(file), "ads", f"lake/{file.relative_to(table)}")
    assert pl.read_parquet(list_files(Source(path="s3://ads/lake"), folder.root))["id"].to_list() == [0, 1, 3]
