"""Counts, drift, live quality and alerts, from real requests to a replica in this process."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import roc_auc_score

from adloom.flows.monitoring.alerting import send_alerts
from adloom.flows.monitoring.checkup import check_up
from adloom.flows.monitoring.drift import stability_index
from adloom.flows.monitoring.quality import live_quality
from adloom.flows.operations.rollback import roll_back
from adloom.flows.steps.materialize import refresh
from adloom.infra.errors import Unreachable
from adloom.infra.registry.alerts import open_alerts
from adloom.infra.registry.predictions import predictions_since
from adloom.serving.replica.versions import Versions
from adloom.serving.requests import PredictRequest

PATH = "/v1/models/m"
QUICK = {"shadow": False, "canary": []}


def ask(folder, rows, size=4):
    """Each row, with the request id, the position and the score that it got."""
    answered = []
    for part in rows.iter_slices(size):
        answer = folder.client.post(f"{PATH}/predict", json={"rows": part.select("x", "c").to_dicts()}).json()
        answered.append(part.with_columns(request_id=pl.lit(answer["request_id"]), score=pl.Series(answer["scores"])))
    return pl.concat(part.with_row_index("row") for part in answered)


def tell(folder, rows, label=pl.col("y")):  # noqa: B008
    labels = rows.select("request_id", "row", label=label).to_dicts()
    return folder.client.post(f"{PATH}/feedback", json={"labels": labels}).json()


def alerts(folder):
    check_up(folder.project, folder.saved(), "m")
    return {alert.kind: alert.message for alert in open_alerts(folder.registry)}


@pytest.fixture
def shipped(folder, clicks):
    assert folder.model(clicks(), rollout=QUICK, monitor={"label_delay": "6h"}).ship().outcome == "promoted"
    return folder


def test_metrics_add_up_over_replicas_and_leave_out_replays(shipped):
    rows = pl.DataFrame({"x": [0.5, None, 2.0], "c": ["c1", "never seen", None]})
    scores = ask(shipped, rows)["score"]
    shipped.client.post(f"{PATH}/predict", json={"rows": [{"x": "text", "c": "c1"}]})
    other = Versions(shipped.project.workspace, "test", shipped.project.settings.serving)
    scorer = other.routes["m"].champion
    scorer.score([(scorer.read(PredictRequest(rows.to_dicts()), live=True), 3)], live=True)
    scorer.tally.answered(3, 0.003)
    other.save(), other.save(), shipped.saved()
    families = text_string_to_metric_families(shipped.client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = [s.value for s in samples if s.name == f"adloom_{name}" and labels.items() <= s.labels.items()]
        return found

    assert [value("requests_total", model="m", version="1", status=s) for s in ("200", "422", "503")] == [2, 1, 0]
    assert value("rows_total") == value("score_count") == value("values_total", field="x") == 6
    assert [value("missing_values_total", field=name) for name in "xc"] == [2, 2] and value("unseen_values_total") == 2
    assert value("score_sum") == pytest.approx(2 * scores.sum()) and value("score_bucket", le="0.2") == 2 * sum(
        scores <= 0.2
    )
    assert value("request_seconds_count") == value("replicas") == 2


def test_the_stability_index_is_the_textbook_one_less_chance():
    expected, found = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    assert stability_index(expected * 1e9, found * 7, 10**9) == pytest.approx(0.6 * np.log(2.5))
    draws = np.random.default_rng(0).multinomial(200, [0.1] * 10, (200, 2))
    assert max(stability_index(first, second, 200) for first, second in draws) < 0.25


def test_usual_requests_raise_nothing_and_a_changed_unit_raises_drift_once(webhook, shipped, clicks):
    ask(shipped, clicks(250, seed=1), size=1)
    assert alerts(shipped) == {}
    ask(shipped, clicks(1000, seed=2).with_columns(pl.col("x") * 100))
    assert '"x"' in (drift := alerts(shipped)["drift"]) and '"c"' not in drift
    ask(shipped, clicks(100, seed=3).with_columns(pl.col("x") * 100))
    alerts(shipped), send_alerts(shipped.project, shipped.registry), send_alerts(shipped.project, shipped.registry)
    assert len(webhook.texts) == 1 and "DRIFT" in shipped.cli("status").stdout
    shipped.model(clicks(), monitor={"max_drift": 50})
    assert alerts(shipped) == {}


def test_live_auc_and_calibration_are_those_of_the_labelled_rows_and_bad_ones_raise_an_alert(shipped, clicks):
    rows = ask(shipped, clicks(1500, seed=1), size=10)
    assert tell(shipped, rows[:1000]) == {"received": 1000, "logged": 1000}
    tell(shipped, rows[:100])  # a repeat changes nothing
    assert "live_quality" not in alerts(shipped)
    (live,), told = check_up(shipped.project, shipped.registry, "m").quality, rows[:1000]
    assert (live.rows, live.auc) == (1000, pytest.approx(roc_auc_score(told["y"], told["score"]), abs=1e-4))
    assert live.calibration == pytest.approx(told["score"].sum() / told["y"].sum(), rel=1e-4)
    tell(shipped, rows[1000:], 1 - pl.col("y"))
    assert "on 1,500 live rows" in alerts(shipped)["live_quality"]


@pytest.mark.parametrize("all_shown", [False, True])
def test_an_impression_without_a_click_is_a_negative_only_after_the_delay(shipped, clicks, all_shown):
    rows = ask(shipped, clicks(1000, seed=1), size=10)
    shown = rows if all_shown else rows.filter(pl.col("row") < 5)
    tell(shipped, shown.filter(y=1), pl.lit(True))
    if not all_shown:
        tell(shipped, shown, pl.lit(None))  # after the clicks, which must stand
    monitor = shipped.project.settings.models["m"].monitoring.model_copy(update={"all_shown": all_shown})

    def after(hours):
        return live_quality(
            shipped.saved(), "m", monitor, lambda _: ["score"], datetime.now(UTC) + timedelta(hours=hours)
        )

    assert after(5) == [] and after(31) == []
    (live,) = after(7)
    assert (live.rows, live.auc) == (len(shown), pytest.approx(roc_auc_score(shown["y"], shown["score"]), abs=1e-4))


def test_segment_feedback_gives_a_live_macro_auc(folder, clicks):
    def labelled(rows):
        return rows.with_columns(
            y=pl.concat_list(pl.format("y{}", "y"), pl.format("big{}", pl.col("x") + pl.col("noise") > 1))
        )

    folder.model(labelled(clicks()), task="segments", gate={"max_auc": 1}).ship()
    rows = labelled(clicks(400, seed=1))
    answer = folder.client.post(f"{PATH}/predict", json={"rows": rows.select("x", "c").to_dicts()}).json()
    tell(folder, rows.with_row_index("row").with_columns(request_id=pl.lit(answer["request_id"])))
    (live,), model = check_up(folder.project, folder.saved(), "m").quality, folder.load()
    truth = [[name in own for name in model.labels] for own in rows["y"].to_list()]
    assert live.auc == pytest.approx(roc_auc_score(truth, model.predict(rows)), abs=1e-4)


def test_the_log_keeps_to_its_budget_and_feedback_on_other_requests_is_dropped(folder, clicks):
    folder.model(clicks(), monitor={"log_mb": 0.1}).ship()
    receipt = tell(folder, ask(folder, clicks(200, seed=1), size=1))
    logged = predictions_since(folder.saved(), "m", datetime.now(UTC) - timedelta(hours=1), only_labelled=False)
    assert receipt["logged"] == len(logged) == 10  # 2% of 100 kB, at 204 bytes each


@pytest.mark.parametrize(
    ("entry", "words"), [({"request_id": "x"}, "request_id"), ({"label": ["a"]}, "labels[0]"), ({"label": 2}, "label")]
)
def test_malformed_feedback_is_refused(example, entry, words):
    response = example.serve().post("/v1/models/ctr/feedback", json={"labels": [{"request_id": "1" * 32} | entry]})
    assert response.status_code == 422 and words in response.json()["error"]


def test_each_bad_outcome_reaches_the_webhook_as_text_and_one_that_is_down_loses_none(webhook, shipped, clicks):
    shipped.train("train.seed=1")
    webhook.status = 500
    assert shipped.promote("gate.min_auc=0.99").outcome == "rejected"
    with pytest.raises(Unreachable) as failure:
        send_alerts(shipped.project, shipped.registry)
    assert "secret-path" not in str(failure.value)
    webhook.status = 200
    shipped.promote(force=True)
    roll_back(shipped.project, "m", None, "<!channel> & more")
    shipped.write("rows.parquet", clicks().drop("x"))
    assert [shipped.promote().outcome for _ in range(3)] == ["refused"] * 3
    assert [text.split(":")[0] for text in webhook.texts] == [
        f"[adloom] m, {kind}" for kind in ("rejected", "rollback", "refused")
    ]
    assert "&lt;!channel&gt; &amp; more" in webhook.texts[1]
    assert set(alerts(shipped)) == {"rollback", "refused", "stale"}
    shipped.cli("resume", "m")
    assert "rollback" not in alerts(shipped)


def test_an_old_champion_is_stale_even_if_no_run_fails(shipped, clicks, until):
    shipped.model(clicks(), monitor={"max_age": "1s"})
    assert "days ago" in until(lambda: alerts(shipped))["stale"]


def test_a_view_whose_data_is_refused_keeps_its_values_and_raises_an_alert(webhook, folder):
    project = folder.configure(features={"v": {"source": "v.csv", "entity": "id", "numeric": ["a"]}}).project
    for text, value, kinds in (("1,5", 5, []), ("1,five", 5, ["refused"]), ("1,6", 6, [])):
        folder.write("v.csv", f"id,a\n{text}\n")
        refresh(project, "v")
        assert folder.json("features", "v", "1")["values"] == {"a": value}
        assert [alert.kind for alert in open_alerts(folder.registry)] == kinds
    assert len(webhook.texts) == 1 and "view v, refused" in webhook.texts[0]


def test_a_champion_whose_bundle_is_damaged_raises_alerts_until_it_is_mended(shipped, until):
    shipped.train("train.seed=1"), shipped.promote(force=True)
    whole = (manifest := shipped.bundle_folder(2) / "manifest.json").read_bytes()
    manifest.write_bytes(whole[:100])
    restarted = Versions(shipped.project.workspace, "up", shipped.project.settings.serving)
    raised = alerts(shipped)
    assert "Version 2, the champion, does not load, and version 1 serves" in raised["not_served"]
    assert "damaged" in raised["unmeasured"]
    manifest.write_bytes(whole)
    until(lambda: restarted.refresh() or not alerts(shipped))
