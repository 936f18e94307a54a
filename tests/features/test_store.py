from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from feast import FeatureStore
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.sources.columns import INSTANT, TIME
from adloom.features.store.join import as_of
from adloom.features.store.online import OnlineRows, online_address, view_id
from adloom.features.store.repository import Repository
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


@given(
    st.lists(st.tuples(keys, times), max_size=12),
    st.lists(st.tuples(keys, times), max_size=12),
    st.none() | st.integers(1, 3),
)
def test_the_join_matches_a_brute_force_one(events, rows, ttl):
    def frame(pairs):
        typed = pl.DataFrame(pairs, {"id": pl.String, TIME: pl.Int64}, orient="row")
        return typed.with_columns(pl.col(TIME).cast(INSTANT)).lazy()

    def newest(key, time):
        known = [(at, i) for i, (k, at) in enumerate(rows) if key and k == key and 0 <= time - at <= (ttl or 99)]
        return max(known)[1] if known else None

    joined = as_of(frame(events), frame(rows).with_row_index("value"), ["id"], ttl and timedelta(microseconds=ttl))
    assert joined.collect()["value"].to_list() == [newest(*event) for event in events]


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
    reference = [f"{store.id}:value"]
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
