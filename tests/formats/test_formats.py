"""What earlier versions stored must open whole, with the same scores. Never rewrite a frozen folder: add the next."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from adloom.serving.offline.batch import score_files


@pytest.mark.parametrize("frozen", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def test_a_frozen_project_opens_and_scores_as_it_did(folder, frozen):
    shutil.copytree(frozen, folder.root, dirs_exist_ok=True)
    (folder.root / "state").rename(folder.root / ".adloom")
    expected, client = json.loads((folder.root / "expected.json").read_text()), folder.serve()
    assert client.post("/v1/features/sizes", json={"keys": ["c1", "c9"]}).json()["rows"] == expected["features"]
    for model, scores in expected["scores"].items():
        answer = client.post(f"/v1/models/{model}/predict", json={"rows": expected["rows"]}).json()
        served = answer.get("scores") or [
            own["score"] for row in answer["segments"] for own in sorted(row, key=lambda s: s["name"])
        ]
        offline = folder.load(model, None).predict(pl.DataFrame(expected["rows"])).ravel()
        assert served == pytest.approx(scores, abs=1e-5) and offline == pytest.approx(scores, abs=1e-5)
        runs = folder.registry.runs(model, 9)
        assert [run.outcome for run in runs] == ["promoted", "trained"] and client.get(f"/runs/{runs[0].id}").is_success


@pytest.mark.parametrize("model", ["text", "parquet"])
def test_a_stored_version_with_derived_inputs_keeps_its_file_scores_and_gives_them_every_way(folder, model):
    shutil.copytree(Path(__file__).with_name("derived-2"), folder.root, dirs_exist_ok=True)
    (folder.root / "state").rename(folder.root / ".adloom")
    expected = json.loads((folder.root / "expected.json").read_text())
    rows, scores = pl.DataFrame(expected["rows"]), pytest.approx(expected["scores"][model], abs=1e-6)
    own_kind = {
        "text": folder.write("a.csv", rows.rename({"slot": "position"}).write_csv(separator=";", decimal_comma=True)),
        "parquet": folder.write("a.parquet", rows.with_columns(pl.col("t").str.to_datetime())),
    }
    loaded = folder.load(model, None)
    assert pl.concat(score_files(loaded, str(own_kind[model])))["score"].to_list() == scores
    assert loaded.predict(rows) == scores
    answer = folder.serve().post(f"/v1/models/{model}/predict", json={"rows": expected["rows"]})
    assert answer.json()["scores"] == scores
