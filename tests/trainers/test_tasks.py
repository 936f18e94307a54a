"""A task is one file and one line of registration."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from adloom.infra.errors import UsageError
from adloom.trainers.tasks import TASKS

OneOfMany = runpy.run_path(str(Path(__file__).with_name("one_of_many.py")))["OneOfMany"]


def test_a_third_task_is_trained_gated_and_answered_over_http(folder, clicks, monkeypatch):
    monkeypatch.setitem(TASKS, "one_of_many", OneOfMany())  # the line of registration

    category = pl.when(pl.col("y") == 0).then(pl.lit("none")).when(pl.col("c") < "c3").then(pl.lit("low"))
    rows = clicks(6000).with_columns(y=category.otherwise(pl.lit("high")))
    rollout = {"shadow": False, "canary": []}
    report = folder.model(rows, task="one_of_many", rollout=rollout).ship()
    assert report.outcome == "promoted" and report.metrics["macro_auc"] > 0.85
    assert folder.ship("train.learning_rate=0", "train.table_learning_rate=0").outcome == "rejected"

    client, sample = folder.serve(), rows.select("x", "c").head(20)
    answer = client.post("/v1/models/m/predict", json={"rows": sample.to_dicts()}).json()
    served = np.array([[row[name] for name in ("high", "low", "none")] for row in answer["categories"]])
    assert served.sum(1) == pytest.approx(1, abs=1e-5)
    assert served == pytest.approx(folder.load(version=1).predict(sample), abs=1e-5)

    assert client.post("/v1/models/m/predict", json={"rows": sample.to_dicts(), "top_k": 1}).status_code == 422
    assert "categories" in client.get("/openapi.json").text
    assert "category model" in client.get("/").text and client.get("/models/m").is_success
    with pytest.raises(UsageError, match="does not apply to categories"):
        folder.train("train.negative_rate=0.5")


def test_importing_the_tasks_loads_no_library():
    program = "import sys, adloom.trainers.tasks; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "numba", "polars", "pydantic"} & set(loaded)
