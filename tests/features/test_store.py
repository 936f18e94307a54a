import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from feast import Entity, FeatureStore, FeatureView, FileSource, ValueType
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.point_in_time.join import as_of, current
from adloom.features.settings import View
from adloom.features.sources.columns import CREATED, TIME, view_columns
from adloom.features.sources.reading import convert
from adloom.features.store.lookup import Lookups
from adloom.features.store.online import OnlineRows, online_address, view_id
from adloom.features.store.repository import Repository
from adloom.features.store.snapshots import snapshot_path
from adloom.features.values.times import INSTANT
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import DataRefused, StoreUnreachable

NOW = datetime.now(UTC).replace(microsecond=0)
HOUR = timedelta(hours=1)
keys, times = st.sampled_from(["a", "b", None]), st.integers(0, 8)


class Store:
    """A project with one view, "v"."""

    def __init__(self, folder):
        self.folder = folder

    def load(self, rows, now="clock", source="v.parquet", **view):
        if isinstance(rows, list):
            rows = pl.DataFrame(rows, ["id", "t", "value"], orient="row")
        self.folder.write(source, rows)
        view = {"source": source, "entity": "id", "timestamp": "t", "numeric": ["value"], **view}
        self.folder.configure(now=now, features={"v": {key: value for key, value in view.items() if value}})
        materialize(self.folder.project)
        self.view = self.folder.project.settings.features["v"]
        self.id = view_id("v", self.view)

    def online(self, *wanted):
        rows = OnlineRows(online_address(self.folder.project.workspace), self.folder.registry.identity)
        return [
            row and row.values[0] for row in rows.read(self.id, [k if isinstance(k, tuple) else (k,) for k in wanted])
        ]

    def offline(self, *events):
        frame = pl.DataFrame(list(events), {"id": pl.String, TIME: INSTANT}, orient="row")
        return (
            Repository(self.folder.project.workspace, self.folder.registry)
            .join(frame, {"v": self.view})[self.view.names[0]]
            .to_list()
        )

    @property
    def stock(self):
        return FeatureStore(str(self.folder.root / ".adloom" / "feast"))


@pytest.fixture(params=["sqlite", "redis"])
def store(request, folder):
    if request.param == "redis":
        request.getfixturevalue("redis_server")
    return Store(folder)


def frame(rows, **columns):
    typed = pl.DataFrame(rows, {"id": pl.String, TIME: pl.Int64, **columns}, orient="row")
    return typed.with_columns((pl.col(name) * 10**6).cast(INSTANT) for name in (TIME, CREATED) if name in typed.columns)


queries = st.lists(st.tuples(keys, times), max_size=12)


@given(queries, st.lists(st.tuples(keys, times, times), max_size=12), st.none() | st.integers(1, 3), st.booleans())
def test_the_join_and_the_online_rows_match_a_brute_force_join(events, rows, ttl, corrected):
    def newest(key, time):
        known = [
            (at, made * corrected, index)
            for index, (own, at, made) in enumerate(rows)
            if key and own == key and 0 <= time - at <= (ttl or 99) and made * corrected <= time
        ]
        return max(known)[2] if known else None

    view = View(
        source="-",
        entity="id",
        timestamp="t",
        numeric="value",
        ttl=ttl and f"{ttl}s",
        created="c" if corrected else None,
    )
    source = frame(rows, **{CREATED: pl.Int64}).with_row_index("value").lazy()
    assert as_of(frame(events), source, view)["value"].to_list() == [newest(*event) for event in events]
    online = dict(current(source, view, datetime.fromtimestamp(5, UTC)).select("id", "value").rows())
    assert [online.get(key) for key in "ab"] == [newest(key, 5) for key in "ab"]


@given(
    queries,
    st.lists(st.tuples(keys, times, st.none() | st.integers(-2, 2)), max_size=20),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_every_aggregate_matches_a_brute_force_one_as_stale_as_the_online_store(events, rows, window, refresh):
    def expected(key, time):
        instant = time // refresh * refresh
        inside = [(at, value) for own, at, value in rows if key and own == key and instant - window <= at < instant]
        values = [value for _, value in inside if value is not None]
        some = [statistics.fmean(values), min(values), max(values)] if values else [None] * 3
        latest = [sum(values) / len(inside), instant - max(at for at, _ in inside)] if inside else [None] * 2
        return [len(inside), len(values), len(set(values)), sum(values), *some, *latest, len(inside) * 86400 / window]

    rules = [("count", "*"), *((f, "v") for f in ("count", "distinct", "sum", "mean", "min", "max", "rate"))]
    rules += [("time_since_last", "*"), ("rate", "*")]
    aggregates = {f"a{i}": {function: column, "window": f"{window}s"} for i, (function, column) in enumerate(rules)}
    view = View(source="-", entity="id", timestamp="t", aggregate=aggregates, refresh=f"{refresh}s")
    raw = frame(rows, v=pl.Int64).rename({TIME: "t"})
    found = as_of(frame(events), convert(raw, view_columns(view))[0].lazy(), view).rows()
    assert [list(row) for row in found] == [pytest.approx(expected(*event)) for event in events]
    assert list(view.blank) == expected("nobody", 0)


def test_a_correction_counts_only_from_when_it_was_created(store):
    ten = NOW - 5 * HOUR
    store.load(pl.DataFrame({"id": "a", "t": ten, "made": [ten + 2 * HOUR, ten], "value": [2.0, 1.0]}), created="made")
    assert store.offline(("a", ten + HOUR), ("a", ten + 3 * HOUR)) == [1.0, 2.0] and store.online("a") == [2.0]


def test_a_window_leaves_out_the_event_itself_and_falls_to_zero_online_and_offline(store):
    clicked = NOW.replace(minute=0, second=0) - 30 * HOUR
    window = {"numeric": None, "aggregate": {"clicks": {"sum": "value", "window": "1d"}}}
    store.load([("a", clicked, 1.0)], now=(clicked + HOUR).isoformat(), **window)
    assert store.offline(("a", clicked), ("a", clicked + HOUR)) == [0, 1] and store.online("a") == [1]
    store.load([("a", clicked, 1.0)], **window)
    assert store.offline(("a", NOW)) == store.online("a") == [0]


def test_a_second_materialization_writes_only_what_changed_and_empties_the_cache(store, monkeypatch):
    rows = [(str(i), NOW - HOUR, 1.0) for i in range(50)]
    store.load(rows)
    reader, written, pack = (
        Lookups(store.folder.project.workspace, store.folder.registry).of("v", store.view),
        [],
        OnlineRows._pack,
    )
    assert reader([("0",), ("50",)]) == [(1.0,), None]
    monkeypatch.setattr(OnlineRows, "_pack", lambda self, rows: written.extend(packed := pack(self, rows)) or packed)
    store.load([("0", NOW - HOUR, 2.0), *rows[1:], ("50", NOW - HOUR, 3.0)])
    assert sorted(written) == ["0", "50"] and reader([("0",), ("50",)]) == [(2.0,), (3.0,)]


def test_a_materialization_that_dies_halfway_publishes_nothing_and_the_next_one_finishes(store, monkeypatch):
    store.load([("a", NOW - HOUR, 1.0), ("b", NOW - HOUR, 1.0)])
    newer = [("a", NOW - HOUR, 2.0), ("b", NOW - HOUR, 2.0)]
    pack = OnlineRows._pack

    def die_at_b(self, rows):
        packed = pack(self, rows)
        return 1 / 0 if "b" in packed else packed

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("adloom.features.store.publishing.CHUNK_ROWS", 1)
        patch.setattr(OnlineRows, "_pack", die_at_b)
        store.load(newer)
    assert store.online("a", "b") == [1.0, 1.0]
    assert store.offline(("a", NOW)) == [2.0]
    store.load(newer)
    assert store.online("a", "b") == [2.0, 2.0]


def test_a_join_reads_a_pinned_snapshot_while_other_threads_read_the_current_one(folder, tmp_path):
    store = Store(folder)
    store.load([("a", NOW - HOUR, 1.0)])
    workspace = folder.project.workspace
    shutil.copy(snapshot_path(workspace, "v", store.view), tmp_path)
    store.load([("a", NOW - HOUR, 2.0)])
    events = pl.DataFrame([("a", NOW)], {"id": pl.String, TIME: INSTANT}, orient="row")
    repositories = [Repository(workspace, folder.registry, pinned) for pinned in (tmp_path, None, tmp_path / "empty")]
    with ThreadPoolExecutor(3) as pool:
        joined = pool.map(lambda repository: repository.join(events, {"v": store.view}), repositories * 5)
    assert [rows["value"].item() for rows in joined] == [1.0, 2.0, 2.0] * 5


def test_a_key_may_come_from_an_earlier_view(folder, clicks):
    folder.write("a.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "owner": [7, 7, 8, 8, 9]}))
    folder.write("b.parquet", pl.DataFrame({"owner": [7.0, 8.0, 9.0], "budget": [1, 2, 3]}))
    views = {
        "a": {"source": "a.parquet", "entity": "c", "categorical": ["owner"]},
        "b": {"source": "b.parquet", "entity": "owner", "numeric": ["budget"]},
    }
    assert (
        folder.model(clicks(), top={"features": views}, numeric=["x"], features=["a", "b"]).ship().outcome == "promoted"
    )
    rows = [{"x": 0.0, "c": "c0"}, {"x": 0.0, "c": "c4"}]
    served = folder.client.post("/v1/models/m/predict", json={"rows": rows}).json()["scores"]
    assert served == pytest.approx(folder.load().predict(pl.DataFrame(rows)), abs=1e-5)
    assert folder.json("features", "b", "8")["values"] == {"budget": 2}
    assert folder.json("features")["views"]["a"]["coverage"] == 1


def stock_repository(folder, rows, offline="file"):
    """A team's own Feast repository, with one view, "theirs"."""
    path = folder.write("theirs/rows.parquet", rows)
    settings = f"project: theirs\nprovider: local\nregistry: registry.db\noffline_store: {{type: {offline}}}\n"
    folder.write("theirs/feature_store.yaml", settings + "online_store: {type: sqlite, path: online.db}")
    store, entity = FeatureStore(str(path.parent)), Entity(name="id", value_type=ValueType.INT64)
    source = FileSource(path=str(path), timestamp_field="t")
    store.apply([entity, FeatureView(name="theirs", entities=[entity], source=source, ttl=100 * HOUR)])
    return store


def test_the_join_matches_feasts_duckdb_store(folder):
    random = np.random.default_rng(0)
    rows, events = (
        pl.DataFrame(
            {"id": random.integers(40, size=500), "t": [NOW - int(h) * HOUR for h in random.permutation(2000)[:500]]}
        )
        for _ in range(2)
    )
    rows = rows.with_columns(value=random.random(500))
    asked = events.rename({"t": "event_timestamp"}).to_pandas()
    theirs = stock_repository(folder, rows, "duckdb").get_historical_features(asked, ["theirs:value"]).to_arrow()
    expected = dict(pl.DataFrame(theirs).select("event_timestamp", "value").rows())
    (ours := Store(folder)).load(rows, ttl="100h")
    found = ours.offline(*((str(key), time) for key, time in events.rows()))
    assert found == [expected[time] for time in events["t"]] and 100 < found.count(None) < 400


def test_a_model_trains_and_serves_on_a_view_in_a_teams_own_repository(folder, clicks):
    rows = clicks().with_columns(id=pl.col("c").str.slice(1), t=pl.col("t").dt.truncate("1h"))
    start = rows["t"][0].replace(tzinfo=UTC)
    theirs = stock_repository(folder, pl.DataFrame({"id": range(5), "t": start, "value": np.arange(5.0)}))
    theirs.materialize(start - HOUR, NOW)
    views = {"now": "data", "features": {"theirs": {"feast": "theirs", "entity": "id", "numeric": ["value"]}}}
    report = folder.model(rows, top=views, timestamp="t", numeric=["noise"], features=["theirs"]).ship()
    assert report.outcome == "promoted" and report.metrics["auc"] > 0.62
    assert folder.client.post("/v1/features/theirs", json={"keys": ["3", "03"]}).json()["rows"] == [{"value": 3}, None]


def test_a_row_past_its_ttl_is_missing_online_as_in_training(store, monkeypatch):
    store.load([("old", NOW - 2 * HOUR, 1.0), ("new", NOW - HOUR / 2, 2.0)], ttl="1h")
    assert store.online("old", "new") == store.offline(("old", NOW), ("new", NOW)) == [None, 2.0]
    monkeypatch.setattr("time.time_ns", lambda: int((NOW + HOUR).timestamp() * 1e9))
    assert store.online("new") == [None]  # with no materialization in between


def test_old_data_stays_online_when_the_present_is_the_data(store):
    store.load([("old", NOW - 900 * HOUR, 1.0), ("new", NOW - 800 * HOUR, 2.0)], now="data", ttl="1h")
    assert store.online("old", "new") == [None, 2.0]


def test_late_corrected_and_removed_rows_all_reach_the_online_store(store):
    store.load([("a", NOW - HOUR, 1.0), ("gone", NOW - HOUR, 5.0)])
    store.load([("a", NOW - HOUR, 1.5), ("late", NOW - 9 * HOUR, 2.0), ("future", NOW + HOUR, 3.0)])
    assert store.online("a", "late", "gone", "future") == [1.5, 2.0, None, None]


def test_materializing_an_older_range_keeps_the_newer_value(store):
    store.load([("a", NOW - 5 * HOUR, 1.0), ("a", NOW - HOUR, 2.0)])
    store.stock.materialize(NOW - 6 * HOUR, NOW - 4 * HOUR)
    assert store.online("a") == [2.0]


def test_keys_and_zones_are_read_alike_from_any_spelling(store):
    rows = "id,t,value\n7.0,2026-01-01T10:00+02:00,1\n007,2026-01-01,2\n9007199254740993,2026-01-01,3\n,2026-01-01,4\n"
    store.load(rows, source="v.csv")
    assert store.online("7", "007", "9007199254740993", "9007199254740992", None) == [1, 2, 3, None, None]
    morning = datetime(2026, 1, 1, 8, 30, tzinfo=UTC)
    assert store.offline(("7", morning), ("7", morning), ("7", morning - HOUR)) == [1, 1, None]


def test_a_view_may_have_several_keys(store):
    store.load(pl.DataFrame({"z": [1, 2], "a": [2, 1], "value": [10, 20]}), entity=["z", "a"], timestamp=None)
    assert store.online(("1", "2"), ("2", "1"), ("1", "1"), ("1", None)) == [10, 20, None, None]


def test_a_stock_feature_store_returns_the_same_values(store):
    store.load([(7, NOW - 3 * HOUR, 1.0), (7, NOW - HOUR, 2.0), (8, NOW - HOUR, None)])
    reference = ["v:value"]
    found = store.stock.get_online_features(reference, [{"id": key} for key in ("7", "8", "9")]).to_dict()
    assert found["value"] == store.online("7", "8", "9") == [2.0, None, None]
    events = pd.DataFrame({"id": [7, 7], "event_timestamp": [NOW, NOW - 2 * HOUR]})
    assert store.stock.get_historical_features(events, reference).to_df()["value"].tolist() == [2.0, 1.0]


def test_refused_feature_data_never_reaches_the_online_store(store):
    store.load(pl.DataFrame({"id": [1, 2], "value": [1, 2]}), timestamp=None)
    with pytest.raises(DataRefused, match="id is not unique"):
        store.load(pl.DataFrame({"id": [1, 1], "value": [8, 9]}), timestamp=None)
    assert store.online("1", "2") == [1, 2]


def test_a_redis_that_is_emptied_or_down_is_an_error_and_its_password_is_never_stored(folder, redis_server):
    import os

    import redis

    store = Store(folder)
    store.load([("a", NOW, 1.0)])
    assert not [path for path in folder.root.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]
    redis.Redis.from_url(os.environ["ADLOOM_REDIS_URL"]).flushall()
    with pytest.raises(StoreUnreachable, match="adloom materialize"):
        store.online("a")
    redis_server.kill(), redis_server.wait()
    with pytest.raises(StoreUnreachable, match="Redis"):
        store.online("a")
