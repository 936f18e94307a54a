import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adloom.infra.errors import DataRefused

CTR, SEGMENTS = "/v1/models/ctr/predict", "/v1/models/segments/predict"
CONTEXT, AD = {"user_id": 42, "slot": "top", "device": "phone"}, {"ad_id": "a1", "bid": 0.4}


@pytest.fixture(scope="module")
def client(example):
    return example.serve()


def scores(client, rows, context=CONTEXT):
    response = client.post(CTR, json={"context": context, "rows": rows})
    assert response.status_code == 200, response.text
    return response.json()["scores"]


def test_http_gives_the_scores_of_python_for_any_kind_of_frame(example, client):
    frame = pl.read_parquet(example.root / "data/impressions/2026-06-03.parquet").head(300).drop("shown_at")
    model, served = example.load("ctr"), scores(client, frame.to_dicts(), {})
    for kind in (frame, frame.to_pandas(), frame.to_arrow()):
        assert model.predict(kind) == pytest.approx(served, abs=1e-5)
    assert model.predict(frame.clear()).shape == (0,)
    with pytest.raises(DataRefused, match='no column "bid"'):
        model.predict(frame.drop("bid"))


def test_the_context_is_shared_by_all_rows_and_a_row_may_overrule_it(client):
    rows = [AD, {"ad_id": "a2", "bid": None, "slot": "side"}, AD | {"user_id": 7}]
    assert scores(client, rows) == pytest.approx(scores(client, [CONTEXT | row for row in rows], {}), abs=1e-6)
    assert scores(client, []) == []


def test_an_entity_is_the_same_in_any_spelling_and_an_unknown_one_scores_with_missing_features(client):
    found = scores(client, [AD | {"user_id": key} for key in (42, "42", 42.0, "042", None)])
    assert found[:3] == pytest.approx([found[0]] * 3, abs=1e-6)
    assert found[3] == pytest.approx(found[4], abs=1e-6) and found[3] != pytest.approx(found[0], abs=1e-4)


def test_a_request_may_bring_a_feature_itself(client):
    profile = client.post("/v1/features/user_profile", json={"keys": [42]}).json()["rows"][0]
    assert scores(client, [AD], CONTEXT | {"user_id": "nobody"} | profile) == pytest.approx(scores(client, [AD]))


def test_a_lookup_gives_each_entitys_newest_row_or_null(example, client):
    users = pl.read_parquet(example.root / "data/users.parquet").sort("updated_at").unique("user_id", keep="last")
    users = users.sort("user_id").head(50)
    rows = client.post("/v1/features/user_profile", json={"keys": [*users["user_id"], "nobody"]}).json()["rows"]
    assert rows == [*users.drop("user_id", "updated_at").to_dicts(), None]


def test_segments_come_best_first_cut_by_top_k_threshold_or_name(example, client):
    model = example.load("segments")
    offline = dict(zip(model.labels, model.predict(pl.DataFrame({"user_id": [42]}))[0], strict=True))
    ranked = sorted(offline, key=offline.get, reverse=True)
    fitted = dict(zip(model.labels, model.bundle.manifest.thresholds, strict=True))

    def names(**options):
        (row,) = client.post(SEGMENTS, json={"rows": [{"user_id": 42}], **options}).json()["segments"]
        assert [each["score"] for each in row] == pytest.approx([offline[each["name"]] for each in row], abs=1e-5)
        return [each["name"] for each in row]

    assert names() == names(top_k=99) == ranked and names(top_k=2) == ranked[:2]
    assert names(threshold=0.2) == [name for name in ranked if offline[name] >= 0.2]
    assert names(threshold="fitted") == [name for name in ranked if offline[name] >= fitted[name]]
    assert names(segments=[ranked[5], ranked[1]]) == [ranked[1], ranked[5]]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (CTR, {"context": CONTEXT, "rows": [AD, {"ad_id": "a1"}]}, 422, 'rows[1] has no "bid"'),
        (CTR, {"context": CONTEXT, "rows": [AD | {"bid": "0.4"}]}, 422, 'rows[0]: "bid"'),
        (CTR, {"context": CONTEXT | {"slot": ["top"]}, "rows": [AD]}, 422, 'context: "slot"'),
        (CTR, {"context": CONTEXT, "rows": [AD], "top_k": 1}, 422, "segment models only"),
        (CTR, {"row": []}, 422, "row"),
        (CTR, b"{", 422, "not a valid request"),
        (CTR, b'{"rows": [{"a": ' + b"[" * 100_000, 422, "nested too deeply"),
        (CTR, {"rows": [{}] * 10_001}, 413, "10,000"),
        (CTR, (b" " * (1 << 20) for _ in range(9)), 413, "8 MiB"),
        (SEGMENTS, {"rows": [{"user_id": 1}], "segments": ["travle"]}, 422, 'Did you mean "travel"'),
        ("/v1/models/ctrr/predict", {"rows": []}, 404, 'Did you mean "ctr"'),
        (CTR + "?version=9", {"rows": []}, 404, "not loaded"),
        ("/v1/features/users", {"keys": []}, 404, "user_profile"),
        ("/v1/features/user_profile", {"keys": [[1, 2]]}, 422, "keys[0]"),
    ],
    ids=lambda value: str(value)[:20].partition(" at 0x")[0],
)
def test_a_bad_request_is_refused_with_its_cause(client, path, body, status, words):
    response = client.post(path, content=json.dumps(body) if isinstance(body, dict) else body)
    assert response.status_code == status and words in response.json()["error"]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
some_fields = st.dictionaries(st.sampled_from([*CONTEXT, *AD, "age", "category"]), values, max_size=2)


@given(some_fields, st.lists(some_fields, max_size=3))
def test_no_values_cause_a_server_error(client, context, rows):
    response = client.post(CTR, json={"context": CONTEXT | context, "rows": [AD | row for row in rows]})
    assert response.status_code in (200, 422)


def test_among_concurrent_requests_only_the_malformed_one_fails_and_each_gets_its_own_scores(client):
    bodies = [[AD | {"bid": i / 20}] * (1 + i % 3) if i != 17 else [AD | {"bid": "x"}] for i in range(60)]
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda rows: client.post(CTR, json={"context": CONTEXT, "rows": rows}), bodies))
    assert responses.pop(17).status_code == 422 and bodies.pop(17)
    for rows, response in zip(bodies, responses, strict=True):
        assert response.json()["scores"] == pytest.approx(scores(client, rows), abs=1e-6)


def test_a_model_describes_its_inputs_and_the_service_its_health(client):
    described = client.get("/v1/models/ctr").json()
    assert set(described["inputs"]) == {*CONTEXT, *AD} and described["metrics"]["auc"] > 0.65
    assert [client.get(path).status_code for path in ("/healthz", "/readyz", CTR)] == [200, 200, 405]


def test_list_inputs_and_list_features_score_alike_over_http(folder, clicks):
    folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c1", "c2"], "likes": [["a"], ["a", "b"], []]}))
    rows = clicks().with_columns(tags=pl.concat_list("c", pl.lit("all")))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "lists": ["likes"]}}}
    assert folder.model(rows, top=views, numeric=["x"], lists=["tags"], features=["v"]).ship().outcome == "promoted"
    expected = folder.load().predict(pl.DataFrame({"x": 1.0, "c": ["c1", "c9"], "tags": "c1|all"}))
    for tags in (["c1", "all"], "c1|all", {"c1": 1, "all": 1.0}):
        body = {"context": {"x": 1, "tags": tags}, "rows": [{"c": "c1"}, {"c": "c9"}]}
        assert folder.client.post("/v1/models/m/predict", json=body).json()["scores"] == pytest.approx(
            expected, abs=1e-5
        )
    assert folder.client.post("/v1/features/v", json={"keys": ["c1"]}).json()["rows"] == [{"likes": ["a", "b"]}]


def test_an_unreachable_feature_store_is_a_503(folder, clicks, redis_server):
    folder.write("v.parquet", pl.DataFrame({"c": ["c0", "c1"], "size": [1, 2]}))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "numeric": ["size"]}}}
    assert folder.model(clicks(), top=views, features=["v"]).ship().outcome == "promoted"
    redis_server.kill(), redis_server.wait()
    response = folder.client.post("/v1/models/m/predict", json={"rows": [{"x": 1, "c": "c1"}]})
    assert response.status_code == 503 and response.headers["retry-after"] and "sesame" not in response.text


def test_names_that_a_spreadsheet_would_run_stay_text_in_csv(folder, clicks):
    rows = clicks(500).with_columns(
        y=pl.when(pl.col("y") == 1).then(pl.lit("=1+1")).otherwise(pl.lit('<b>,"x"</b>')), id=pl.lit("-5")
    )
    folder.model(rows, task="segments").train()
    wide = pl.read_csv(io.StringIO(folder.cli("predict", "m", "rows.parquet", "--version", "1").stdout))
    assert wide.columns[1] == "'=1+1"
    folder.cli("predict", "m", "rows.parquet", "--version", "1", "--top-k", "2", "--keep", "id", "-o", "top.csv")
    top = pl.read_csv(folder.root / "top.csv")
    assert {*top["segment_1"], *top["segment_2"]} == {'<b>,"x"</b>', "'=1+1"} and set(top["id"]) == {-5}
    assert top["score_1"].to_numpy() == pytest.approx(np.max(wide.to_numpy(), axis=1))
