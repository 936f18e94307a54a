import gc
import gzip
import weakref
from datetime import UTC, datetime

import polars as pl
import pyarrow.csv
import pytest

from adloom.features.settings import Classes, Fields, Source
from adloom.features.sources import columns
from adloom.features.sources.reading import SourceFile
from adloom.features.values.labels import click_labels, segment_labels
from adloom.features.values.times import instants
from adloom.infra.errors import DataRefused

FIELDS = Fields(numeric=("x",), categorical=("c",))
CLEAN = [(1.5, "a"), (None, "007"), (-2.0, None)]


def read(folder, name, content, fields=FIELDS, label=None, **options):
    file = SourceFile(folder.write(name, content), Source(path=name, **options), label)
    return pl.concat(file.strictly_typed(columns.field_columns(fields))).rows()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "x,c\n1.5,a\n,007\n-2,\n", {}),
        ("a.csv", '\ufeff"x","c"\r\n1.5,"a"\r\nNA,"007"\r\n-2,""', {}),
        ("a.csv", "\nc, extra, x\n a, 1, 1.5\n\n007, 2, ?\n, 3, -2e0\n\n", {}),
        ("a.csv", 'x,note,c\n1.5,"two\nlines",a\nnan,,007\n-2,,\n', {}),
        ("a.tsv.gz", gzip.compress(b"x\tc\n1.5\ta\n\t007\n-2\t\n", mtime=0), {}),
        ("a.txt", "x;c\n1.5;a\n;007\n-2;\n", {"separator": ";"}),
        ("a.csv", "1.5,a\n,007\n-2,\n", {"columns": ("x", "c")}),
        ("a.csv", "c,x\na,1.5\n007,\n,-2\n", {"columns": ("x", "c")}),
        ("a.csv", "1.5,a\n,007\n-2,\n", {"columns": ("y", "x", "c"), "label": "y"}),
        ("a [1].parquet", pl.DataFrame(CLEAN, ["x", "c"], orient="row"), {}),
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(folder, name, content, options):
    assert read(folder, name, content, **options) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            'x,c\n1,"two\nlines"\n\n0.4 USD,b\n',
            'a.csv, line 5: column "x" holds "0.4 USD", which is not a number',
        ),
        ("a.csv", "x,c\n1,a\n2", "line 3: 1 fields, where the first line has 2"),
        ("a.csv", "x,c\n1,a,b\n", "line 2: 3 fields"),
        ("a.csv", 'x,c\n1,"a\n2,b\n3,c\n', "line 2: a quote opens and never closes"),
        ("a.csv", b"x,c\n1,caf\xe9\n", "line 2: the text is not UTF-8"),
        ("a.csv", "x,c\n1,a\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", "x,c,x\n1,a,2\n", '"x" more than once'),
        ("a.csv", "x;c\n1;a\n", "separator"),
        ("a.csv", "xx,c\n1,a\n", 'no column "x". Did you mean "xx"?'),
        ("a.csv", "", "the file is empty"),
        ("a.csv.gz", gzip.compress(b"x,c\n" + b"1,a\n" * 9999, mtime=0)[:-20], "cannot be read as csv"),
        ("a.parquet", "not parquet", "cannot be read as parquet"),
        ("a.parquet", pl.DataFrame({"x": [1.0], "c": [["a"]]}), 'row 1: column "c" holds'),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(folder, name, content, message):
    with pytest.raises(DataRefused) as refusal:
        read(folder, name, content)
    assert message in str(refusal.value)


def test_xc_text_reads_as_a_weighted_list_or_as_numbers(folder):
    text = "3 4 2\n0,1 0:1 3:0.5\n 2:2e0\n1\n\n"
    file = SourceFile(folder.write("a.txt", text), Source(path="a.txt", format="xc"))
    frame = pl.concat(file.raw(["labels", "features", "f3"]))
    assert frame["labels"].to_list() == [["0", "1"], None, ["1"]]
    assert frame["features"].to_list()[1:] == [[{"key": "2", "weight": 2.0}], []]
    assert frame["f3"].to_list() == [0.5, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [("2 4 2\n0 0:1\n", "announces 2 rows"), ("1 4 2\n0 0:x\n", "line 2: expected"), ("0 0:1\n", "three numbers")],
)
def test_broken_xc_text_is_refused(folder, text, message):
    with pytest.raises(DataRefused, match=message):
        read(folder, "a.xc", text, Fields(lists=("features",)))


def test_times_are_instants_and_no_zone_means_utc():
    spellings = ["2026-01-02T10:00:00+02:00", "2026-01-02 08:00", "2026-01-02T08:00:00.000Z", "2026-01-02 08:00:00"]
    eight = datetime(2026, 1, 2, 8, tzinfo=UTC)
    assert set(instants(None, pl.Series(spellings))[0]) == {eight}
    assert instants("%y%m%d%H", pl.Series([26010208]))[0][0] == eight
    assert instants("epoch_ms", pl.Series([int(eight.timestamp() * 1000)]))[0][0] == eight
    assert instants(None, pl.Series([eight]).dt.convert_time_zone("Asia/Tokyo"))[0][0] == eight
    assert instants(None, pl.Series(["01/02/2026", "26-01-02", "1767340800", None]))[1].all()


def test_a_null_or_third_label_is_never_read_as_zero():
    values, bad = click_labels(Classes(positive="yes", negative="no"), pl.Series(["Yes", " no", None, "maybe"]))
    assert values.to_list() == [1, 0, None, None]
    assert bad.to_list() == [False, False, True, True]


def test_lists_may_be_real_lists_or_delimited_text():
    for raw in (pl.Series([["a", "7"], [], None]), pl.Series(["a| 7.0|a", "", None])):
        assert segment_labels(raw)[0].to_list() == [["a", "7"], [], []]


def test_a_refused_file_leaves_arrows_threads_no_python_object_to_free(folder, monkeypatch):
    """One that took the GIL to do so would abort an exiting program, but only when the machine is busy."""
    handlers, read_csv = [], pyarrow.csv.read_csv

    def watched(file, reading, parsing, converting):
        handlers.append(weakref.ref(parsing.invalid_row_handler))
        return read_csv(file, reading, parsing, converting)

    monkeypatch.setattr(pyarrow.csv, "read_csv", watched)
    with pytest.raises(DataRefused, match="stray line"):
        read(folder, "a.csv", "x,c\n1,a\n```\n")
    gc.collect()
    assert handlers[0]() is not None
