"""Text files read as their writers meant them, or are refused with the key that settles the doubt."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml

from adloom.features.recipe import Recipe
from adloom.features.settings import Fields, Source, Table
from adloom.features.sources import columns
from adloom.features.sources.file_formats import delimited, json_lines
from adloom.features.sources.file_formats.other_files import source_like
from adloom.features.sources.reading import SourceFile
from adloom.features.splits import SplitRule
from adloom.infra.errors import DataRefused

FIELDS = Fields(numeric=("x",), categorical=("c",))


def read(folder, name, content, fields=FIELDS, **keys):
    return rows_of(folder.write(name, content), Source(path=name, **keys), fields)


def rows_of(path, source, fields=FIELDS):
    return pl.concat(SourceFile(path, source).strictly_typed(columns.field_columns(fields))).rows()


def lists_in(folder, texts, spelling):
    rows = read(
        folder, "a.csv", pl.DataFrame({"tags": texts, "x": 1}), Fields(lists=("tags",)), lists={"tags": spelling}
    )
    return [[(entry["key"], entry["weight"]) for entry in entries] for (entries,) in rows]


@pytest.mark.parametrize(
    "strays",
    [
        {10: '"red shoes', 60: 'tv 55"'},
        {10: '"red shoes', 11: 'tv 55"'},
        {10: '"red shoes', 60: '"blue shoes'},
        {10: '"red shoes'},
        {10: '"red" shoes'},
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_stray_quotes_are_refused_with_the_key_that_reads_every_row(folder, strays, line_end):
    rows = [(index, strays.get(index, "hat")) for index in range(100)]
    text = "".join(f"{x}\t{c}\t0{line_end}" for x, c in [("x", "c"), *rows])
    with pytest.raises(DataRefused, match=r"line 12: a quote.*`quote: none`"):
        read(folder, "a.tsv", text)
    assert read(folder, "a.tsv", text, quote="none") == rows


def test_stray_quotes_in_a_column_that_is_not_read_are_refused_too(folder):
    with pytest.raises(DataRefused, match="line 2: a quote makes one value of 3 lines"):
        read(folder, "a.tsv", 'x\tc\tnote\n1\ta\t"red\n2\tb\t\n3\tc\t55"\n')


def test_a_value_whose_lines_look_like_rows_is_read_once_the_quote_is_named(folder):
    assert read(folder, "a.csv", 'x,c\n1,"a\n2,b"\n', quote='"') == [(1, "a\n2,b")]


@pytest.mark.parametrize(("written", "meant"), [(r'"55\" tv, black"', '55" tv, black'), (r'"55\" tv"', '55" tv')])
def test_backslash_escapes_are_refused_with_the_key_that_reads_them(folder, written, meant):
    text = f'x,c\n1,{written}\n2,C:\\ads\n3,\\N\n4,"a\\\\, b"\n'
    with pytest.raises(DataRefused, match=r"line 2.*`escape: \\`"):
        read(folder, "a.csv", text)
    assert read(folder, "a.csv", text, escape="\\") == [(1, meant), (2, "C:\\ads"), (3, None), (4, "a\\, b")]


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, {"quote": '"'}),
        ({"quoting": csv.QUOTE_ALL, "lineterminator": "\n"}, {"quote": '"'}),
        ({"quotechar": "'"}, {"quote": "'"}),
        ({"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}, {"quote": '"', "escape": "\\"}),
        ({"quoting": csv.QUOTE_NONE, "escapechar": "\\"}, {"quote": "none", "escape": "\\"}),
    ],
)
def test_what_pythons_writer_writes_is_read_back_wherever_a_block_ends(folder, monkeypatch, options, keys):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 97)
    chance = random.Random(0)
    rows = [(index, "".join(chance.choices("a,\"'\\\né", k=6)).strip() or "a") for index in range(200)]
    text = io.StringIO()
    csv.writer(text, **options).writerows([("x", "c"), *rows])
    assert read(folder, "a.csv", text.getvalue(), **keys) == rows


def test_null_markers_are_missing_in_key_columns(folder):
    text = "x,c\n1,\\N\n2,NULL\n3,NA\n"
    assert read(folder, "a.csv", text) == [(1, None), (2, "NULL"), (3, "NA")]
    assert read(folder, "a.csv", text, null_values=["NULL"]) == [(1, "\\N"), (2, None), (3, "NA")]
    rows = pl.DataFrame({"x": [1, 2], "c": ["NULL", "a"]})
    assert read(folder, "a.parquet", rows, null_values=["NULL"]) == [(1, None), (2, "a")]


def test_a_null_marker_that_yaml_took_for_no_value_is_refused():
    with pytest.raises(ValueError, match="Put it in quotes"):
        Source(path="a.csv", **yaml.safe_load("null_values: [NULL]"))


def test_a_stored_version_that_learnt_a_null_marker_as_a_value_still_reads_it_so(folder):
    table = Table(source="a.csv", label="y", categorical=("c",))
    stored = json.loads(Recipe(table=table, views={}, split=SplitRule(by="hash")).model_dump_json())
    file = folder.write("a.csv", "x,c\n1,\\N\n")
    assert rows_of(file, Recipe.model_validate(stored).table.source) == [(1, None)]
    del stored["table"]["source"]["null_values"]
    assert rows_of(file, Recipe.model_validate(stored).table.source) == [(1, "\\N")]


def test_pythons_nan_in_json_lines_is_missing_and_the_word_in_text_stays(folder):
    rows = [{"x": float("nan"), "c": "NaN"}, {"x": 2, "c": float("nan")}]
    assert read(folder, "a.jsonl", "\n".join(map(json.dumps, rows))) == [(None, "NaN"), (2, None)]


@pytest.mark.parametrize(
    ("name", "text"), [("a.jsonl", '{"x": 1, "c": "caf\ufffd"}'), ("a.csv", "x,c,\ufffd\n1,caf\ufffd,")]
)
def test_the_replacement_character_is_valid_text(folder, name, text):
    assert read(folder, name, text) == [(1, "caf\ufffd")]
    with pytest.raises(DataRefused, match="line 1: the text is not UTF-8"):
        read(folder, name, text.replace("\ufffd", "é").encode("latin-1"))


def test_a_fault_after_a_huge_field_is_named_by_its_line(folder):
    with pytest.raises(DataRefused, match='line 3: column "x" holds "free"'):
        read(folder, "a.csv", f"x,c\n1,{'a' * 200_000}\nfree,b\n")


def test_a_point_beside_decimal_commas_is_refused_until_the_source_says_what_it_marks(folder):
    text = "price;x\n0,5;4.387\n1,25;12\n"
    options = {"fields": Fields(numeric=("price", "x")), "separator": ";"}
    with pytest.raises(DataRefused, match=r'line 2: column "x" holds "4.387".*`numbers`'):
        read(folder, "a.csv", text, numbers={"price": "1.234,5"}, **options)
    for marks, meant in (("1.234,5", 4387), ("1234.5", 4.387)):
        rows = read(folder, "a.csv", text, numbers={"price": "1.234,5", "x": marks}, **options)
        assert rows == [(0.5, meant), (1.25, 12)]


@pytest.mark.parametrize("keys", [["auto", "food"], ["a, b", "it's", 'tv 55"', "é\\"], [126, 114], ["one"], []])
@pytest.mark.parametrize(
    "printed",
    [
        str,
        json.dumps,
        lambda keys: str(tuple(keys)),
        lambda keys: str(np.array(keys)),
        lambda keys: str([*np.array(keys)]),
    ],
)
def test_lists_that_python_and_numpy_print_are_lists(folder, keys, printed):
    assert lists_in(folder, [printed(keys), None], "brackets") == [[(str(key), 1) for key in keys], []]


@pytest.mark.parametrize(
    ("text", "spelling", "weight"),
    [
        ("[auto, fast food]", "brackets", 1),
        ('{auto,"fast food",NULL}', "brackets", 1),
        ("WrappedArray(auto, fast food)", "brackets", 1),
        ("auto|fast food", "brackets", 1),
        ("{'auto': 1, 'fast food': 0.5}", "brackets", 0.5),
        ("[('auto', 1), ('fast food', 0.5)]", "brackets", 0.5),
        ("{auto -> 1.0, fast food -> 0.5}", "brackets", 0.5),
        ("auto^fast food", "^", 1),
        ("auto, fast food,", ",", 1),
    ],
)
def test_lists_that_databases_and_spark_print_are_lists(folder, text, spelling, weight):
    assert lists_in(folder, [text], spelling) == [[("auto", 1), ("fast food", weight)]]


def test_a_key_may_have_brackets_of_its_own(folder):
    assert lists_in(folder, ["(direct)", "[a]|[b]"], "brackets") == [[("(direct)", 1)], [("[a]", 1), ("[b]", 1)]]


@pytest.mark.parametrize("text", [str(np.arange(2000)), "['auto', 'fo", "[[1, 2], [3]]", '{"os": "ios"}'])
def test_a_list_that_is_cut_short_or_nested_is_refused(folder, text):
    with pytest.raises(DataRefused, match='line 3: column "tags"'):
        lists_in(folder, ["['a']", text], "brackets")


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("export/a", content)
        members.writestr("__MACOSX/export/._a", "")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("ending", "compress"),
    [
        ("", bytes),
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        (".zip", zipped),
    ],
)
def test_text_is_read_whatever_its_compression_and_name(folder, ending, compress):
    table, objects = b"x,c\n1,a\n", b'{"x": 1, "c": "a"}\n'
    files = {"a.csv": table, "a.tsv": table.replace(b",", b"\t"), "a.json": objects, "000": table, "001": objects}
    for name, content in files.items():
        assert read(folder, name + ending, compress(content)) == [(1, "a")]


@pytest.mark.parametrize("name", ["000000_0", "a.parquet.gzip", "a.parq", "a.parquet.snappy"])
def test_parquet_is_known_by_its_first_bytes(folder, name):
    assert read(folder, name, pd.DataFrame({"x": [1], "c": ["a"]}).to_parquet(compression="gzip")) == [(1, "a")]


@pytest.mark.parametrize(("name", "content", "words"), [("0", b"Obj\x01", "Avro"), ("a.xlsx", zipped(b""), "Excel")])
def test_another_format_is_refused_by_name(folder, name, content, words):
    with pytest.raises(DataRefused, match=words):
        read(folder, name, content)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["NULL", "top", "a^b"])])
def test_null_markers_and_list_spellings_apply_to_parquet_text_of_any_type(folder, dtype):
    frame = pl.DataFrame({"c": ["top", "NULL"], "tags": ["a^b", "NULL"]}).cast(dtype)
    fields = Fields(categorical=("c",), lists=("tags",))
    rows = read(folder, "a.parquet", frame, fields, null_values=["NULL"], lists={"tags": "^"})
    assert [(c, [item["key"] for item in tags]) for c, tags in rows] == [("top", ["a", "b"]), (None, [])]


def test_a_key_that_first_comes_late_in_json_lines_is_a_column(folder, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(json_lines, "SAMPLE_CHARACTERS", 20)
    assert read(folder, "a.jsonl", '{"x": 1}\n' * 9 + '{"c": "a"}') == [(1, None)] * 9 + [(None, "a")]


@pytest.mark.parametrize(
    ("path", "full", "sparse"),
    [("log", "a.jsonl", "b.jsonl"), ("log/*.json", "a.json", "b.json"), ("log", "d=1/part-0.json", "d=2/part-0.json")],
)
def test_a_key_that_one_part_leaves_out_is_missing_there(folder, path, full, sparse):
    folder.write(f"log/{full}", '{"x": 1, "c": "a"}')
    part = folder.write(f"log/{sparse}", '{"x": 2}')
    assert rows_of(part, Source(path=path)) == [(2, None)]
    with pytest.raises(DataRefused, match='no column "d2"'):
        rows_of(part, Source(path=path), Fields(numeric=("d2",)))


def test_another_parts_key_neither_hides_a_renamed_one_nor_excuses_a_file_to_score(folder):
    folder.write("log/new.jsonl", '{"x": 1, "c": "a"}')
    old = folder.write("log/old.jsonl", '{"bid": 2}')
    source = Source(path="log", rename={"bid": "x"})
    assert rows_of(old, source) == [(2, None)]
    with pytest.raises(DataRefused, match='no column "c"'):
        rows_of(old, source_like(old, source))
