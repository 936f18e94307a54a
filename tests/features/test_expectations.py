"""Users' own expectations. Each is written as in a project file, and its outcome is worked out by hand from ROWS."""

from datetime import UTC, datetime
from types import SimpleNamespace

import polars as pl
import pytest
from great_expectations.expectations.registry import list_registered_expectation_implementations

from adloom.features.validation.user_expectations.judging import judge_rows
from adloom.flows.project.file import read_yaml
from adloom.infra.errors import UsageError

ROWS = pl.DataFrame(
    {
        "bid": [1.0, 2.0, 30.0, None],
        "floor price": [0.5, 2.0, 3.0, 4.0],
        "slot": ["top", "top", "side", "50%_off"],
        "hour": ["2", "9", "10", "23"],  # a category
        "code": ["007", "7", "true", None],
        "day": ["2026-01-01", "2026-01-02", "2026-01-03", "2026-01-04"],  # a category
        "extra": ['{"n": 1}', '{"n": 2}', '{"n": 3}', None],
        "t": [datetime(2026, 1, day, 12, tzinfo=UTC) for day in (1, 2, 3, 4)],
        "y": pl.Series([0, 1, 1, 0], dtype=pl.Int8),
        "tags": [[{"key": key, "weight": 1.0} for key in keys] for keys in ("ab", "a", "", "ac")],
    }
)
TOP = "{type: comparison, column: {name: slot}, operator: '==', parameter: top}"
EARLY = "{type: comparison, column: {name: hour}, operator: '<', parameter: 10}"
NO_BID = "{type: nullity, column: {name: bid}, is_null: true}"

# An expectation, the arguments that both share, those with which it holds, and those with which it does not.
CASES = [
    ("column_distinct_values_to_be_in_set", "column: hour", "value_set: [2, 9, 10, 23, 0]", "value_set: [2, 9]"),
    ("column_distinct_values_to_contain_set", "column: t", "value_set: [2026-01-01T12:00Z]", "value_set: [2026-01-01]"),
    ("column_distinct_values_to_equal_set", "column: y", "value_set: [yes, no]", "value_set: [1]"),
    (
        "column_kl_divergence_to_be_less_than",
        "column: hour, threshold: 0.01",
        "partition_object: {values: [2, 9, 10, 23], weights: [0.25, 0.25, 0.25, 0.25]}",
        "partition_object: {values: [2, 9, 10, 23], weights: [0.5, 0.25, 0.125, 0.125]}",
    ),
    ("column_max_to_be_between", "column: hour", "min_value: 23", "max_value: 22"),
    ("column_max_to_be_between", "column: t", "min_value: 2026-01-04 11:00", "min_value: 2026-01-04 13:00"),
    ("column_mean_to_be_between", "column: bid", "min_value: 11", "min_value: 11, strict_min: true"),
    ("column_median_to_be_between", "column: hour", "max_value: 9.5", "max_value: 9"),
    ("column_min_to_be_between", "column: t", "min_value: 2026-01-01", "min_value: 2026-01-02"),
    ("column_most_common_value_to_be_in_set", "column: slot", "value_set: [top]", "value_set: [side]"),
    ("column_pair_values_a_to_be_greater_than_b", "column_B: floor price", "column_A: hour", "column_A: y"),
    ("column_pair_values_a_to_be_greater_than_b", "", "column_A: t, column_B: day", "column_A: day, column_B: t"),
    (
        "column_pair_values_to_be_equal",
        "column_A: bid, column_B: floor price",
        "row_condition: hour == 9",
        "row_condition: hour == 10",
    ),
    (
        "column_pair_values_to_be_in_set",
        "column_A: hour, column_B: y",
        "value_pairs_set: [[2, 0], [9, 1], [10, 1], [23, 0]]",
        "value_pairs_set: [[2, 0], [9, 1], [10, 1], [23, 1]]",
    ),
    (
        "column_pair_values_to_be_in_set",
        "column_A: code, column_B: slot, ignore_row_if: either_value_is_missing",
        "value_pairs_set: [[007, top], [7, top], [true, side]]",
        "value_pairs_set: [[7, top], [true, side]]",
    ),
    ("column_proportion_of_non_null_values_to_be_between", "column: code", "min_value: 0.75", "min_value: 0.8"),
    ("column_proportion_of_unique_values_to_be_between", "column: slot", "min_value: 0.75", "min_value: 0.8"),
    (
        "column_quantile_values_to_be_between",
        "column: hour",
        "quantile_ranges: {quantiles: [0, 1], value_ranges: [[2, 2], [20, null]]}",
        "quantile_ranges: {quantiles: [0, 1], value_ranges: [[2, 2], [null, 20]]}",
    ),
    ("column_stdev_to_be_between", "column: y", "max_value: 0.6", "max_value: 0.5"),
    ("column_sum_to_be_between", "column: hour", "max_value: 44", "max_value: 43"),
    ("column_to_exist", "", "column: slot, column_index: 2", "column: absent"),
    ("column_type_to_be", "type_: int64", "column: bid", "column: floor price"),
    ("column_unique_value_count_to_be_between", "column: tags", "max_value: 3", "max_value: 2"),
    ("column_value_lengths_to_be_between", "column: bid", "max_value: 2", "max_value: 1"),
    ("column_value_lengths_to_equal", "value: 10", "column: day", "column: slot"),
    ("column_value_z_scores_to_be_less_than", "column: hour, double_sided: true", "threshold: 1.5", "threshold: 1"),
    ("column_values_to_be_between", "column: bid, max_value: 2", "mostly: 0.6", "mostly: 0.7"),
    ("column_values_to_be_between", "min_value: 0, max_value: 23", "column: hour", "column: code"),
    ("column_values_to_be_between", "column: day", "max_value: 2026-01-04", "max_value: 2026-01-03"),
    ("column_values_to_be_between", "column: t", "max_value: 2026-01-04T12:00:00", "max_value: 2026-01-04T12:00+01:00"),
    ("column_values_to_be_dateutil_parseable", "", "column: t", "column: slot"),
    ("column_values_to_be_decreasing", "column: y, row_condition: hour > 2", "", "strictly: true"),
    ("column_values_to_be_in_set", "column: code", "value_set: [007, 7.0, True]", "value_set: [7, true]"),
    ("column_values_to_be_in_set", "column: bid", "value_set: [1, 2.0, 30]", "value_set: [1, 2]"),
    ("column_values_to_be_in_set", "column: tags", "value_set: [a, b, c]", "value_set: [a, b]"),
    ("column_values_to_be_in_type_list", "type_list: [int, float]", "column: hour", "column: slot"),
    ("column_values_to_be_increasing", "", "column: hour", "column: y"),
    ("column_values_to_be_increasing", "strictly: true", "column: t", "column: y"),
    ("column_values_to_be_increasing", "", "column: day", "column: slot"),
    ("column_values_to_be_json_parseable", "", "column: extra", "column: slot"),
    ("column_values_to_be_null", "column: bid", "row_condition: hour == 23", ""),
    ("column_values_to_be_of_type", "type_: str", "column: slot", "column: bid"),
    ("column_values_to_be_of_type", "type_: datetime64", "column: t", "column: bid"),
    ("column_values_to_be_unique", "", "column: code", "column: slot"),
    (
        "column_values_to_match_json_schema",
        "column: extra",
        "json_schema: {properties: {n: {enum: [1, 2, 3]}}}",
        "json_schema: {properties: {n: {maximum: 2}}}",
    ),
    ("column_values_to_match_like_pattern", "column: day", "like_pattern: 2026-__-%", "like_pattern: 2026-_-%"),
    ("column_values_to_match_like_pattern", "column: day", "like_pattern: '%-01-%'", "like_pattern: 2026"),
    (
        "column_values_to_match_like_pattern_list",
        "column: slot, like_pattern_list: ['%o%', 's%']",
        "match_on: any",
        "match_on: all",
    ),
    ("column_values_to_match_regex", "column: bid", "regex: '^\\d+$'", "regex: 1"),
    ("column_values_to_match_regex_list", "column: hour", "regex_list: [2, 9, 1]", "regex_list: [2, 9]"),
    ("column_values_to_match_strftime_format", "column: day", "strftime_format: '%Y-%m-%d'", "strftime_format: '%Y'"),
    ("column_values_to_not_be_in_set", "column: t", "value_set: [2026-01-02]", "value_set: [2026-01-02 12:00]"),
    ("column_values_to_not_be_null", "result_format: BOOLEAN_ONLY", "column: slot", "column: tags"),
    ("column_values_to_not_be_outliers", "column: hour, method: std", "multiplier: 2", "multiplier: 1"),
    (
        "column_values_to_not_match_like_pattern",
        "column: slot, escape: '!'",
        "like_pattern: 't!_p'",
        "like_pattern: '50!%!_%'",
    ),
    (
        "column_values_to_not_match_like_pattern_list",
        "column: slot",
        "like_pattern_list: [t.p, TOP]",
        "like_pattern_list: [t.p, t_p]",
    ),
    ("column_values_to_not_match_regex", "column: hour", "regex: 5", "regex: 9"),
    ("column_values_to_not_match_regex_list", "column: slot", "regex_list: [x, z]", "regex_list: [x, ^s]"),
    ("compound_columns_to_be_unique", "", "column_list: [slot, tags]", "column_list: [slot, slot2]"),
    (
        "multicolumn_sum_to_equal",
        "column_list: [hour, y], sum_total: 10",
        "row_condition: hour == 9",
        "row_condition: hour >= 9",
    ),
    (
        "multicolumn_values_to_be_equal",
        "column_list: [bid, floor price]",
        "row_condition: bid == 2",
        "row_condition: bid <= 2",
    ),
    (
        "select_column_values_to_be_unique_within_record",
        "",
        "column_list: [hour, y]",
        "column_list: [bid, floor price]",
    ),
    ("table_column_count_to_be_between", "", "min_value: 11", "max_value: 10"),
    ("table_column_count_to_equal", "", "value: 11", "value: 10"),
    (
        "table_columns_to_match_ordered_list",
        "",
        f"column_list: [{', '.join(ROWS.columns)}, slot2]",
        f"column_list: [slot2, {', '.join(ROWS.columns)}]",
    ),
    ("table_columns_to_match_set", "column_set: [bid, y]", "exact_match: false", "exact_match: true"),
    ("table_row_count_to_be_between", "", "min_value: 4", "min_value: 5"),
    ("table_row_count_to_equal", "value: 2", "row_condition: y == 1", ""),
]


def judged(name, *arguments, files=()):
    declared = read_yaml(f"[{{{name}: {{{', '.join(filter(None, arguments))}}}}}]", "the test")
    rows = ROWS.lazy().with_columns(slot2="slot")
    (result,) = judge_rows(declared, rows, "rows.csv", lambda row: f"row {row}", *([files] if files else []))
    return result


@pytest.mark.parametrize(("name", "shared", "holding", "failing"), CASES, ids=[case[0] for case in CASES])
def test_an_expectation_holds_and_fails_where_it_should(name, shared, holding, failing):
    result = judged(f"expect_{name}", shared, holding)
    assert result.passed, result.check.explanation
    result = judged(f"expect_{name}", shared, failing)
    assert not result.passed
    assert "it does not" not in result.check.explanation and "None" not in result.check.explanation.partition("with")[0]


def test_every_expectation_of_the_library_has_a_case():
    elsewhere = {
        "unexpected_rows_expectation",
        "expect_query_results_to_match_comparison",
        "expect_table_row_count_to_equal_other_table",
    }
    assert set(list_registered_expectation_implementations()) == {f"expect_{case[0]}" for case in CASES} | elsewhere


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("'slot == \"top\"', condition_parser: pandas", 2),
        ('\'col("slot") == "side"\', condition_parser: great_expectations', 1),
        ("'col(\"bid\").notnull()'", 3),
        ('\'col("t") > date("2026-01-02")\'', 3),
        ("hour == 9", 1),
        ("'hour in [2, 23]'", 2),
        ("'hour.isin([\"2\", 10])'", 2),
        ("2 < hour <= 10", 2),
        ("hour % 2 == 0", 2),
        ("code == 7", 1),
        ("code == True", 1),
        ("'code.str.startswith(\"0\")'", 1),
        ('\'y == "1" & `floor price` > 2 | slot == "a|b"\'', 1),
        ("abs(bid - 3) < 2", 1),
        ("'t == \"2026-01-02T13:00+01:00\"'", 1),
        ("'slot == \"nowhere\"'", 0),
        (TOP, 2),
        (NO_BID, 1),
        (f"{{type: and, conditions: [{TOP}, {EARLY}]}}", 2),
        (f"{{type: or, conditions: [{NO_BID}, {EARLY}]}}", 3),
        ("{type: comparison, column: {name: bid}, operator: IN, parameter: [1, 30]}", 2),
        ("{type: column_comparison, column: {name: bid}, operator: '>', other_column: {name: floor price}}", 2),
    ],
)
def test_a_row_condition_selects_its_rows_in_every_syntax(condition, rows):
    result = judged("expect_table_row_count_to_equal", f"value: {rows}, row_condition: {condition}")
    assert result.passed, result.check.explanation


def test_a_failure_under_a_condition_names_the_row_in_the_source():
    result = judged("expect_column_values_to_be_between", "column: bid, max_value: 5, row_condition: y == 1")
    assert (result.check.place, result.check.found) == ("row 2", 1)
    assert judged("expect_column_values_to_be_in_set", "column: tags, value_set: [a, b]").check.place == "row 3"


def test_a_query_for_unexpected_rows_must_find_none():
    query = "unexpected_rows_query: 'SELECT slot FROM {batch} WHERE bid > %d'"
    assert judged("unexpected_rows_expectation", query % 30).passed
    assert "side" in judged("unexpected_rows_expectation", query % 20).check.explanation


def test_the_columns_that_must_exist_are_those_of_every_file_declared_or_not():
    files = [
        SimpleNamespace(path="a.csv", column_names=lambda: ["bid", "unused"]),
        SimpleNamespace(path="b.csv", column_names=lambda: ["bid"]),
    ]
    assert judged("expect_column_to_exist", "column: unused", files=files[:1]).passed
    assert judged("expect_column_to_exist", "column: unused", files=files).check.place == "b.csv"


@pytest.mark.parametrize(
    ("severity", "outcome"), [("critical", "refused"), ("warning", "trained"), ("info", "trained")]
)
def test_only_a_critical_failure_refuses_the_data_and_every_one_is_shown(folder, capsys, severity, outcome):
    expectation = {"expect_column_values_to_be_between": {"column": "x", "min_value": 0, "severity": severity}}
    report = folder.model("x,c,y\n1,1,0\n-2,2,1\n3,1,0\n", "a.csv", expectations=[expectation]).check()
    assert report.outcome == outcome
    assert "a.csv, line 3: expect_column_values_to_be_between" in capsys.readouterr().err + str(report.reasons)
    (recorded,) = [check for check in folder.registry.run(1).checks if check.check.startswith("expect")]
    assert recorded.found == 1 and (recorded.unusual or not recorded.passed)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("column_values_to_be_null", "", "column field required"),
        ("column_values_to_be_null", "column: [bid]", "column"),
        ("column_values_to_be_null", "column: bid, mostly: 2", "mostly"),
        ("column_values_to_be_null", "column: bid, severity: grave", "severity"),
        ("column_values_to_be_null", "column: bid, row_condition: slott == 1", 'Did you mean "slot"'),
        ("column_values_to_be_null", "column: bid, row_condition: slot = 1", "not a pandas query"),
        ("column_values_to_be_null", "column: bid, row_condition: bid + 1", "not true or false"),
        ("column_values_to_be_null", "column: bid, row_condition: {type: other}", "row_condition"),
        ("column_values_to_be_between", "column: t, min_value: 5", "not an ISO 8601 time"),
        ("column_values_to_be_between", "column: bid, min_value: 2026-01-01", "read as numbers"),
        ("column_values_to_be_between", "column: bid, min_value: {$PARAMETER: least}", "not a single value"),
        ("column_values_to_be_in_set", "column: y, value_set: [clicked]", "0 and 1"),
        ("column_values_to_match_regex", "column: slot, regex: '('", "cannot be judged"),
        ("column_values_to_match_strftime_format", "column: t, strftime_format: '%Y'", "already read as times"),
        ("column_values_to_match_like_pattern", "column: slot, like_pattern: a!, escape: '!'", "ends in its escape"),
        ("table_row_count_to_equal_other_table", "other_table_name: ads", "two sources"),
        ("query_results_to_match_comparison", "base_query: a", "two sources"),
    ],
)
def test_an_expectation_that_cannot_be_judged_is_a_fault_of_the_project_file(name, arguments, words):
    with pytest.raises(UsageError, match=f"expectations: expect_{name}: .*{words}"):
        judged(f"expect_{name}", arguments)
