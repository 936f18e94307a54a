"""Sources that are SQL queries, on SQLite."""

import sqlite3
from contextlib import closing
from contextvars import Context
from datetime import datetime, timedelta
from traceback import format_exception

import polars as pl
import pytest
import sqlalchemy as sa

from adloom.features.settings import Source
from adloom.features.sources.columns import LABEL
from adloom.features.sources.places import query
from adloom.features.sources.places.listing import list_files
from adloom.features.sources.places.reads import read_once
from adloom.features.store.snapshots import ensure_snapshot, scan_view
from adloom.flows.operations.doctor import examine
from adloom.infra.errors import AdloomError, DataRefused, UsageError
from adloom.infra.ray_node import free_port


class Warehouse:
    def __init__(self, folder):
        self.folder = folder
        self.statements = []

    def run(self, sql, rows=((),)):
        with closing(sqlite3.connect(self.folder.root / "secret-name.db")) as database, database:
            database.executemany(sql, rows)

    def load(self, table, rows):
        self.run(f"CREATE TABLE {table} ({', '.join(rows.columns)})")
        self.run(f"INSERT INTO {table} VALUES ({', '.join('?' * rows.width)})", rows.rows())

    def list(self, sql):
        return list_files(Source(sql=sql, connection="WAREHOUSE"), self.folder.root)

    def read(self, sql):
        return pl.read_parquet(self.list(sql))

    def unloads(self):
        return list(self.folder.root.glob(".adloom/unloads/*/*/*.parquet"))

    def model(self, window=None, top=None, **section):
        source = source_of("SELECT * FROM shown") | {"window": window}
        model = {"source": source, "label": "y", "numeric": ["x"], "categorical": ["c"], "train": {"epochs": 1}}
        return self.folder.configure(**(top or {}), models={"m": model | section})


def source_of(sql):
    return {"sql": sql, "connection": "WAREHOUSE"}


@pytest.fixture
def warehouse(folder, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", "sqlite:///secret-name.db")
    made = Warehouse(folder)
    made.run("CREATE TABLE empty (x)")

    def note(connection, cursor, statement, *_):
        made.statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield made
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


@pytest.fixture
def twelve_days(clicks):
    return clicks(96 * 12).with_columns(
        t=pl.datetime(2026, 1, 1) + pl.duration(minutes=15 * pl.int_range(pl.len())), id=pl.int_range(pl.len())
    )


def as_text(rows):
    return rows.with_columns(pl.col("t").dt.strftime("%F %T"))


@pytest.mark.parametrize("batch_rows", [1, 2, 100])
def test_a_columns_type_does_not_depend_on_the_batches(warehouse, monkeypatch, batch_rows):
    monkeypatch.setattr(query, "BATCH_ROWS", batch_rows)
    large = 2**53 + 1
    warehouse.run("CREATE TABLE t (late, widening, large, mixed, nothing_at_all)")
    rows = [(None, 1, large, 7, None), (None, 2, 1, 7.0, None), (large, 2.5, 0.5, "007", None)]
    warehouse.run("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    assert warehouse.read("SELECT * FROM t").rows() == [
        (None, 1.0, str(large), "7", None),
        (None, 2.0, "1", "7", None),
        (large, 2.5, "0.5", "007", None),
    ]


def test_a_querys_text_reaches_the_database_as_it_is(warehouse):
    texts = [":name", "12:30", "a::b", "100%", "%s ?", "%(name)s", r"\:x", "; -- no comment"]
    for text in texts:
        assert warehouse.read(f"SELECT '{text}' AS a; -- a comment\n").item() == text


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM absent", "no such table: absent"),
        ("SELECT * FROM empty", "gives no rows"),
        ("SELECT 1 AS a, 2 AS a", 'two columns named "a"'),
        ("DROP TABLE empty", "readonly"),
    ],
)
def test_a_faulty_query_is_refused_with_its_cause(warehouse, sql, message):
    with pytest.raises(DataRefused, match=message):
        warehouse.read(sql)


def test_no_error_quotes_the_address(warehouse, monkeypatch):
    for address, message in {
        "": "WAREHOUSE is not set",
        "sesame": "does not hold a SQLAlchemy address",
        "sesame://ann:sesame@127.0.0.1/ads": "no dialect",
        "sqlite:///sesame.db": "SQLite file that is absent",
        f"postgres://sesame:sesame@127.0.0.1:{free_port()}/sesame": "does not answer",
    }.items():
        monkeypatch.setenv("WAREHOUSE", address)
        with pytest.raises(AdloomError, match=message) as failure:
            warehouse.read("SELECT 1")
        assert not any(part in "".join(format_exception(failure.value, limit=0)) for part in ("sesame", "127.0"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"sql": "SELECT 1"}, "sql and connection go together"),
        ({"path": "a.csv"} | source_of("SELECT 1"), "either a path, or sql"),
        ({}, "either a path, or sql"),
        ({"format": "csv"} | source_of("SELECT 1"), "format is for files"),
        ({"sql": "SELECT 1", "connection": "postgres://ann:sesame@127.0.0.1/ads"}, "name of an environment variable"),
    ],
)
def test_a_source_is_one_place(warehouse, source, message):
    with pytest.raises(UsageError, match=message) as failure:
        _ = warehouse.model(source=source).project
    assert "sesame" not in str(failure.value)


def test_an_unload_stays_while_any_run_uses_it_and_no_longer(warehouse):
    with read_once():
        (mine,) = warehouse.list("SELECT random()")
        (others,) = Context().run(read_once()(warehouse.list), "SELECT random()")
        assert warehouse.list("SELECT random()") == [mine] != [others] and mine.exists()
    assert warehouse.list("SELECT random()") == warehouse.unloads()


@pytest.mark.parametrize(
    ("now", "pattern", "stored", "is_pushed"),
    [
        ("data", None, pl.col("t").dt.strftime("%F %T"), True),
        ("2026-01-12T23:45:00", None, (pl.col("t") - timedelta(hours=11)).dt.strftime("%FT%T-11:00"), True),
        ("data", "epoch_ms", pl.col("t").dt.epoch("ms"), True),
        ("data", "%d/%m/%Y %H:%M", pl.col("t").dt.strftime("%d/%m/%Y %H:%M"), False),
    ],
)
def test_a_window_is_pushed_into_the_query_where_times_sort(warehouse, twelve_days, now, pattern, stored, is_pushed):
    warehouse.load("shown", twelve_days.with_columns(t=stored))
    folder = warehouse.model("3d", {"now": now}, timestamp={"column": "t", "format": pattern})
    assert folder.rows()["x"].to_list() == twelve_days["x"][-(3 * 96 + 1) :].to_list()
    (unload,) = warehouse.unloads()
    assert (len(pl.read_parquet(unload)) <= 6 * 96) == is_pushed


def test_a_pushed_window_hides_no_bad_time_and_no_stray(warehouse, twelve_days):
    warehouse.load("shown", as_text(twelve_days))
    folder = warehouse.model("3d", {"now": "data"}, timestamp="t")
    for time, message in ((None, "is empty"), ("01/12/2026", "01/12/2026"), ("2026-01-25 00:00:00", "2026-01-25")):
        warehouse.run("UPDATE shown SET t = ? WHERE id = 0", [(time,)])
        with pytest.raises(DataRefused, match=message):
            folder.rows()


def test_days_that_are_missing_where_a_pushed_window_starts_are_refused(warehouse, twelve_days):
    warehouse.load("shown", as_text(twelve_days.filter(~pl.col("t").dt.day().is_between(7, 10))))
    warehouse.run("CREATE TABLE later AS SELECT * FROM shown WHERE t >= '2026-01-11'")
    warehouse.run("DELETE FROM shown WHERE t >= '2026-01-11'")
    assert warehouse.model("4d", {"now": "2026-01-06T23:45:00"}, timestamp="t").check().outcome == "trained"
    warehouse.run("INSERT INTO shown SELECT * FROM later")
    report = warehouse.model("4d", {"now": "2026-01-12T23:45:00"}, timestamp="t").check()
    assert "lacks the rows of 2026-01-07 to 2026-01-10" in " ".join(report.reasons)


def test_a_window_counts_from_the_newest_row_that_where_keeps(warehouse, twelve_days):
    warehouse.load("shown", as_text(twelve_days))
    folder = warehouse.model("2d", {"now": "data"}, timestamp="t")
    assert folder.rows("source.where=id < 400")["x"].to_list() == twelve_days["x"][207:400].to_list()


def test_a_run_reads_a_model_its_log_and_its_view_once_and_stores_no_address(warehouse, twelve_days):
    warehouse.load("shown", as_text(twelve_days.drop("y")))
    warehouse.load("clicked", as_text(twelve_days.filter(y=1).select("id", "t")))
    warehouse.load("sites", pl.DataFrame({"c": [f"c{number}" for number in range(5)], "rank": range(5)}))
    view = {"source": source_of("SELECT * FROM sites"), "entity": "c", "numeric": ["rank"]}
    label = {"source": source_of("SELECT * FROM clicked"), "key": "id", "timestamp": "t", "within": "1h"}
    top = {"now": "data", "features": {"sites": view}}
    folder = warehouse.model("7d", top, timestamp="t", label=label, features=["sites"])

    (finding,) = (finding for finding in examine(folder.project, False) if finding.check == "sources")
    assert finding.passed and finding.message.count("column(s)") == 3 and not warehouse.unloads()

    assert folder.train().outcome == "trained"
    reads = [sql for sql in warehouse.statements if sql.startswith("SELECT *") and "0 = 1" not in sql]
    assert len(reads) == len(warehouse.unloads()) == len(folder.load().bundle.manifest.lineage.snapshots) == 3
    assert not any(b"secret-name" in file.read_bytes() for file in folder.root.glob(".adloom/**/*") if file.is_file())

    end = twelve_days.filter(y=1)["t"].max() - timedelta(hours=1)
    expected = twelve_days.filter(pl.col("t").is_between(datetime(2026, 1, 5, 23, 45), end))
    assert folder.rows().select("x", LABEL).rows() == expected.select("x", "y").rows()


def test_a_view_keeps_its_last_copy_while_its_database_is_unavailable(warehouse, monkeypatch):
    view = {"source": source_of("SELECT 'c0' AS c, 3 AS rank"), "entity": "c", "numeric": ["rank"]}
    project = warehouse.model(top={"features": {"sites": view}}).project
    sites = (project.workspace, "sites", project.settings.features["sites"])
    ensure_snapshot(*sites)
    monkeypatch.delenv("WAREHOUSE")
    ensure_snapshot(*sites)
    assert scan_view(*sites).select("c", "rank").collect().rows() == [("c0", 3)]
    with pytest.raises(AdloomError, match="WAREHOUSE is not set"):
        ensure_snapshot(*sites, fresh=True)


def test_a_long_run_does_not_put_its_older_rows_back_into_a_view(warehouse):
    warehouse.load("sites", pl.DataFrame({"c": ["c0"], "rank": [3]}))
    view = {"source": source_of("SELECT * FROM sites"), "entity": "c", "numeric": ["rank"]}
    project = warehouse.model(top={"features": {"sites": view}}).project
    sites = (project.workspace, "sites", project.settings.features["sites"])
    with read_once():
        ensure_snapshot(*sites, fresh=True)
        warehouse.run("UPDATE sites SET rank = 4")
        Context().run(ensure_snapshot, *sites, fresh=True)
        ensure_snapshot(*sites, fresh=True)
    assert scan_view(*sites).select("rank").collect().item() == 4
