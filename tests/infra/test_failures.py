"""A full disk, as each library reports it. Every write to /dev/full fails for lack of space."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from adloom.infra.errors import DataRefused, Unreachable
from adloom.infra.failures import DiskFull, explained

FULL = Path("/dev/full")
ROWS = pl.DataFrame({"x": range(1000)})


def write_with_pyarrow():
    with FULL.open("wb", buffering=0) as file:
        pq.write_table(ROWS.to_arrow(), file)


def write_with_sqlite():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript("PRAGMA max_page_count = 2; CREATE TABLE t AS SELECT zeroblob(100000)")


WRITERS = {
    "Python": lambda: FULL.write_text("x"),
    "Polars": lambda: ROWS.write_csv(FULL),
    "Polars, lazily": lambda: ROWS.lazy().sink_parquet(FULL),
    "Arrow": write_with_pyarrow,
    "SQLite": write_with_sqlite,
}


@pytest.mark.skipif(not FULL.exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize("library", WRITERS)
def test_a_full_disk_is_named_even_if_the_failure_was_taken_for_something_else(tmp_path, library):
    with pytest.raises(DiskFull), explained(tmp_path):
        try:
            WRITERS[library]()
        except Exception as error:
            raise Unreachable("The store does not answer.") from error


@pytest.mark.parametrize("error", [DataRefused('"No space left on device" is not a number.'), KeyError(), SystemExit()])
def test_other_failures_pass_unchanged(tmp_path, error):
    with pytest.raises(type(error)), explained(tmp_path):
        raise error
