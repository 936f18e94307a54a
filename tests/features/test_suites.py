"""The saved data checks, opened with stock Great Expectations as docs/data.md says."""

import re
from pathlib import Path

import great_expectations as gx
import polars as pl
import pytest

from adloom.features.validation.checks import Check
from adloom.features.validation.expectations import judge
from adloom.features.validation.suites import KEPT_RESULTS, save_suite
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import DataRefused

USERS = pl.DataFrame({"id": range(200), "income": range(1000, 1200)})
VIEW = {"source": "v.parquet", "entity": "id", "numeric": ["income"]}


def open_context(folder):
    return gx.get_context(mode="file", project_root_dir=folder.root / ".adloom")


def newest_result(context, suite):
    store = context.validation_results_store
    keys = [key for key in store.list_keys() if key.expectation_suite_identifier.name == suite]
    return store.get(max(keys, key=lambda key: key.run_id.run_time))


def by_name(result):
    return {each.expectation_config.kwargs["column"]: each for each in result.results}


@pytest.fixture
def refused_view(folder):
    """A view whose incomes have changed their unit, and which has a failing expectation that only warns."""
    warning = {"expect_column_values_to_be_between": {"column": "income", "min_value": 100, "severity": "warning"}}
    folder.configure(features={"v": VIEW | {"expectations": [warning]}}).write("v.parquet", USERS)
    materialize(folder.project)
    folder.write("v.parquet", USERS.with_columns(pl.col("income") / 1000))
    with pytest.raises(DataRefused):
        materialize(folder.project)
    return folder


def test_a_refusal_can_be_read_from_the_results(refused_view):
    context = open_context(refused_view)
    result = newest_result(context, "features.v")
    assert not result.success
    assert len(context.suites.get("features.v").expectations) == len(result.results)

    checks = by_name(result)
    assert checks["income: wrong values (v.parquet)"].success
    size = checks["income: typical size (v.parquet)"]
    assert not size.success
    assert size.result["observed_value"] == pytest.approx(1.1, abs=0.01)
    assert "the last accepted data had 1,098" in size.expectation_config.notes
    (warning,) = [each for name, each in checks.items() if "expect_column_values_to_be_between" in name]
    assert not warning.success
    assert warning.expectation_config.severity == "warning"


def test_the_example_in_the_docs_prints_what_it_shows(folder, monkeypatch, capsys):
    folder.configure(features={"users": VIEW | {"source": "users.parquet"}}).write("users.parquet", USERS)
    materialize(folder.project)
    folder.write("users.parquet", USERS.with_columns(pl.col("income") / 1000))
    with pytest.raises(DataRefused):
        materialize(folder.project)
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    ((code, output),) = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(folder.root)
    capsys.readouterr()
    exec(code, {})
    assert capsys.readouterr().out == output


def test_the_library_gets_the_saved_results_when_it_runs_the_suite(refused_view):
    context = open_context(refused_view)
    statistics = refused_view.root / ".adloom/gx/uncommitted/statistics/features.v.csv"
    batch = context.data_sources.pandas_default.read_csv(statistics)
    again = batch.validate(context.suites.get("features.v"))
    saved = newest_result(context, "features.v")

    assert again.statistics == saved.statistics
    for name, each in by_name(saved).items():
        assert by_name(again)[name].success == each.success
        assert by_name(again)[name].result == pytest.approx(each.result)


def test_data_docs_show_the_checks_and_nothing_reports_usage(refused_view):
    context = open_context(refused_view)
    assert context.config.analytics_enabled is False
    context.build_data_docs()
    site = refused_view.root / ".adloom/gx/uncommitted/data_docs/local_site"
    for kind in ("expectations", "validations"):
        assert any("income: typical size" in page.read_text() for page in (site / kind).rglob("*.html"))


def test_only_the_newest_results_are_kept_and_equal_checks_stay_apart(folder):
    workspace = folder.configure(features={"v": VIEW}).project.workspace
    for run in range(KEPT_RESULTS + 3):
        check = Check("rows", None, found=run, least=1, most=None, explanation="", place="data")
        save_suite(workspace, "models", "m", judge([check, check]), run=f"run-{run}")

    context = open_context(folder)
    runs = {key.run_id.run_name for key in context.validation_results_store.list_keys()}
    assert runs == {f"run-{run}" for run in range(3, KEPT_RESULTS + 3)}
    assert len(list((folder.root / ".adloom/gx/uncommitted/validations/models/m").iterdir())) == KEPT_RESULTS
    assert list(by_name(newest_result(context, "models.m"))) == ["rows (data)", "rows (data) #2"]


def test_a_run_saves_its_models_checks(folder, clicks):
    folder.model(clicks(500)).check()
    assert newest_result(open_context(folder), "models.m").success
