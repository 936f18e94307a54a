"""What `derive` and `where` give for a row depends neither on its file's format nor on the other rows."""

import polars as pl
import pytest

from adloom.features.settings import Source
from adloom.features.sources.reading import SourceFile
from adloom.features.sources.sql.column_uses import Use, uses_of
from adloom.features.sources.sql.formula import Formula
from adloom.features.values.keys import key_column
from adloom.infra.errors import DataRefused

LARGE = 2**64 + 1


def keys(sql, a, sample=None):
    """Fit the types on the sample, as a version does on its first rows, and then evaluate."""
    formula = Formula(sql=sql).fitted(pl.DataFrame({"a": sample or a}))
    stored = Formula.model_validate_json(formula.model_dump_json())
    return key_column(stored.evaluate(pl.DataFrame({"a": a}))).to_list()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("CONCAT(a, '/', a)", "7/7"),
        ("a || '/' || 3", "7/3"),
        ("CONCAT_WS('/', 'x', a)", "x/7"),
        ("UPPER(CONCAT('s', COALESCE(a, 0)))", "S7"),
        ("CONCAT('s', CAST(a AS VARCHAR))", "s7"),
        ("CONCAT('s/', a % 4)", "s/3"),
        ("CONCAT('s', a / 2)", "s3.5"),
        ("CONCAT('s', FLOOR(a))", "s7.0"),
        ("CASE WHEN a > 2 THEN CONCAT('s', a) ELSE 'few' END", "s7"),
        ("CASE WHEN a IS NULL THEN 'none' ELSE 's' || a END", "s7"),
        ("a / 2", "3.5"),
    ],
)
def test_seven_is_written_one_way_whatever_its_type_and_the_first_rows(sql, expected):
    for sample in (["1"], ["1.5"], [1], [1.5]):
        assert [keys(sql, [seven], sample)[0] for seven in ("7", "7.0", 7, 7.0)] == [expected] * 4, sample


@pytest.mark.parametrize(
    ("sql", "use"),
    [
        ("COALESCE(a, b)", Use.RESULT),
        ("CASE WHEN a IS NULL THEN b ELSE a END", Use.RESULT),
        ("CAST(a AS VARCHAR)", Use.SPELLED),
        ("CONCAT(a, b)", Use.SPELLED),
        ("a || b", Use.SPELLED),
        ("UPPER(a)", Use.SPELLED),
        ("LOWER(a)", Use.SPELLED),
        ("COALESCE(a, 'none')", Use.SPELLED),
        ("CASE WHEN b THEN a ELSE 'none' END", Use.SPELLED),
        ("CONCAT('s', a % 7)", Use.COMPUTED_AND_SPELLED),
        ("CONCAT('s', FLOOR(a))", Use.ROUNDED_AND_SPELLED),
        ("CONCAT('s', CEIL(a))", Use.ROUNDED_AND_SPELLED),
        ("CONCAT('s', ROUND(a, 1))", Use.ROUNDED_AND_SPELLED),
        ("LEFT(a, 2)", Use.TEXT),
        ("CAST(a AS BOOLEAN)", Use.CONDITION),
        ("a = TRUE", Use.CONDITION),
        ("CASE WHEN a AND b THEN 1 ELSE 0 END", Use.CONDITION),
        ("CASE WHEN a OR b THEN 1 ELSE 0 END", Use.CONDITION),
        ("a / 100", Use.OTHER),
    ],
)
def test_polars_expression_tree_still_shows_each_use_of_a_column(sql, use):
    """Polars may change the tree's JSON in any release, and a pattern that stops matching raises no error."""
    assert uses_of(pl.sql_expr(sql))["a"] == {use}


@pytest.mark.parametrize("sample", [["1"], ["1.5"], ["a"], [1.5]])
def test_text_that_is_joined_into_a_key_never_passes_through_a_number(sample):
    texts = ["1.10", "007", "1e5", "NA", str(LARGE), "true"]
    assert keys("CONCAT('v', a)", texts, sample) == [f"v{text}" for text in texts]


@pytest.mark.parametrize("sample", [["1"], ["1.5"]])
def test_a_large_id_keeps_its_digits_whatever_the_first_rows(sample):
    ids = [2**60 + 1, LARGE]
    assert keys("a % 1000", [*map(str, ids), "2.5"], sample) == [*(str(own % 1000) for own in ids), "2.5"]
    assert keys("a % 1000", ids[:1], sample) == [str(ids[0] % 1000)]


def test_a_function_of_text_sees_the_text_as_it_is_written():
    assert keys("REPLACE(CAST(a AS VARCHAR), '.', '')", ["1.000", "2.5"]) == ["1000", "25"]
    assert keys("COALESCE(a, '') = '7.0'", ["7.0", "7"]) == ["true", "false"]
    assert keys("LEFT(a, 2)", [94110]) == ["94"]
    assert keys("a = 't'", ["t", "f"]) == ["true", "false"]


@pytest.mark.parametrize("flags", [[True, False], [1, 0], ["1", "0"], ["t", "f"], ["True", "False"], ["Y", "N"]])
def test_a_condition_reads_every_spelling_of_a_boolean(folder, flags):
    for sql in ("CASE WHEN a THEN 'true' ELSE 'false' END", "a = TRUE", "NOT (NOT a)", "a IS TRUE"):
        assert keys(sql, flags) == keys(sql, flags, [True]) == ["true", "false"], sql
    path = folder.write("a.parquet", pl.DataFrame({"a": flags, "x": [1, 2]}))
    assert pl.concat(SourceFile(path, Source(path="a.parquet", where="a")).raw(["x"]))["x"].to_list() == [1]


def test_a_filter_that_is_no_condition_is_refused(folder):
    with pytest.raises(DataRefused, match=r"line 3: .* neither true nor false"):
        list(SourceFile(folder.write("a.csv", "a\n1\n7\n"), Source(path="a.csv", where="a")).raw(["a"]))
