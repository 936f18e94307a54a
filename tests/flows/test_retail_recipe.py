"""The recipe in the docs, as it is printed there."""

import re
from pathlib import Path

import polars as pl
import pytest

from adloom.features.sources.columns import TIME
from adloom.features.store.lookup import Lookups
from adloom.features.store.repository import Repository
from adloom.features.values.times import INSTANT
from adloom.flows.steps.materialize import materialize
from adloom.serving.offline.batch import score_files


@pytest.fixture(scope="module")
def retail(new_folder, real_data):
    folder, page = new_folder(), Path(__file__).parents[2] / "docs/recipe-retail.md"
    folder.write("adloom.yaml", re.search(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)[1])
    (folder.root / "online_retail.csv.gz").symlink_to(real_data / "online_retail/online_retail.csv.gz")
    return folder


def test_online_windows_equal_the_offline_ones_for_every_customer(retail):
    project, registry = retail.project, retail.registry
    (state,), view = materialize(project), project.settings.features["habits"]
    lines = pl.read_csv(retail.root / "online_retail.csv.gz", infer_schema=False).drop_nulls("CustomerID")
    lines = lines.with_columns(pl.col("CustomerID").str.strip_suffix(".0"), pl.col("Quantity", "UnitPrice").cast(float))
    customers = lines.select("CustomerID").unique()
    offline = Repository(project.workspace, registry).join(
        customers.with_columns(pl.lit(state.as_of, INSTANT).alias(TIME)), {"habits": view}
    )
    online = Lookups(project.workspace, registry).of("habits", view)(customers.rows())
    assert len(customers) == 4372 and [row or view.blank for row in online] == offline.select(view.names).rows()
    recent = lines.filter(
        pl.col("Quantity") > 0, pl.col("InvoiceDate") >= "2011-09-10", pl.col("InvoiceDate") < "2011-12-09"
    )
    assert offline["spend_90d"].sum() == pytest.approx((recent["Quantity"] * recent["UnitPrice"]).sum())


@pytest.mark.parametrize(("model", "metric", "floor"), [("repeat", "auc", 0.65), ("ranges", "macro_auc", 0.6)])
def test_both_models_train_from_the_windows(retail, model, metric, floor):
    assert retail.train("train.epochs=2", model=model).metrics[metric] > floor


def test_a_raw_line_gets_one_score_from_a_file_from_python_and_over_http(retail):
    assert retail.ship(model="repeat").outcome == "promoted"
    lines = pl.read_csv(retail.root / "online_retail.csv.gz", schema_overrides={"InvoiceNo": pl.String})
    lines = lines.select("CustomerID", "Country", "Quantity", "UnitPrice").gather_every(5000)
    model = retail.load("repeat", None)
    from_file = pl.concat(score_files(model, str(retail.write("lines.csv", lines))))["score"].to_list()
    answer = retail.serve().post("/v1/models/repeat/predict", json={"rows": lines.to_dicts()}).json()
    assert answer["scores"] == pytest.approx(from_file, abs=1e-6) == model.predict(lines)
    assert (model.predict(lines.with_columns(pl.col("Quantity") * 20)) != model.predict(lines)).any()
