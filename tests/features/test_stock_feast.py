"""adloom's Feast repository, as a stock client and the `feast` command use it."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, RequestSource, ValueType
from feast.on_demand_feature_view import on_demand_feature_view
from feast.types import Float64, String

from adloom.features.sources.columns import TIME
from adloom.features.store.lookup import Lookups
from adloom.features.store.repository import Repository
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import UsageError

NOW = datetime.now(UTC).replace(microsecond=0)
HOUR = timedelta(hours=1)
ROWS = pl.DataFrame(
    [("a", NOW - 9 * HOUR, 1.0, "x"), ("a", NOW - 2 * HOUR, 2.0, "y"), ("b", NOW - 9 * HOUR, 30.0, "z")],
    ["id", "t", "spend", "tier"],
    orient="row",
)
EVENTS = pd.DataFrame(
    {
        "id": ["a", "a", "b"],
        "seller": ["b", "nobody", "a"],
        "bid": [0.5, 2.0, 3.0],
        "event_timestamp": [NOW - 5 * HOUR, NOW - HOUR, NOW],
    }
)


def materialized(folder):
    folder.write("users.parquet", ROWS)
    view = {"source": "users.parquet", "entity": "id", "timestamp": "t", "numeric": ["spend"], "categorical": ["tier"]}
    materialize(folder.configure(features={"users": view}).project)
    return folder


def client_of(folder):
    return FeatureStore(str(folder.root / ".adloom" / "feast"))


def add_services(store):
    users = store.get_feature_view("users")
    request = RequestSource(name="request", schema=[Field(name="bid", dtype=Float64)])
    schema = [Field(name="worth", dtype=Float64), Field(name="unasked", dtype=Float64)]

    @on_demand_feature_view(sources=[users[["spend"]], request], schema=schema)
    def priced(inputs: pd.DataFrame) -> pd.DataFrame:
        return inputs.assign(worth=inputs["spend"] * inputs["bid"], unasked=0.0)[["worth", "unasked"]]

    def sellers():
        return store.get_feature_view("users").with_name("sellers").with_join_key_map({"id": "seller"})

    services = {
        "mapped": [store.get_feature_view("users").with_join_key_map({"id": "seller"})],
        "named": [users.with_name("buyers")],
        "both_sides": [users.with_name("buyers"), sellers()],
        "on_demand": [users[["tier"]], priced],
    }
    store.apply([priced, *(FeatureService(name=name, features=views) for name, views in services.items())])


@pytest.fixture(scope="module")
def stores(new_folder):
    """adloom's repository, and one with the same rows on Feast's own file and SQLite stores."""
    folder = materialized(new_folder())
    settings = "project: stock\nprovider: local\nregistry: registry.db\noffline_store: {type: file}\n"
    path = folder.write("stock/feature_store.yaml", settings + "online_store: {type: sqlite, path: online.db}")
    stock = FeatureStore(str(path.parent))
    entity = Entity(name="id", value_type=ValueType.STRING)
    source = FileSource(path=str(folder.root / "users.parquet"), timestamp_field="t")
    schema = [Field(name="spend", dtype=Float64), Field(name="tier", dtype=String)]
    stock.apply([entity, FeatureView(name="users", entities=[entity], schema=schema, source=source)])
    stock.materialize(NOW - 99 * HOUR, NOW)
    ours = client_of(folder)
    add_services(ours)
    add_services(stock)
    return ours, stock


def requested(store, features):
    return store.get_feature_service(features) if isinstance(features, str) else features


REQUESTS = [
    ("mapped", False),
    ("named", False),
    ("named", True),
    ("both_sides", True),
    ("on_demand", False),
    ("on_demand", True),
    (["priced:worth"], False),
]


@pytest.mark.parametrize(("features", "full_names"), REQUESTS)
def test_projections_and_on_demand_views_give_feasts_own_history(stores, features, full_names):
    found, expected = (
        store.get_historical_features(EVENTS, requested(store, features), full_names).to_arrow() for store in stores
    )
    assert expected.num_columns > len(EVENTS.columns)
    assert found.to_pylist() == expected.sort_by("event_timestamp").to_pylist()


@pytest.mark.parametrize(("features", "full_names"), REQUESTS)
def test_projections_and_on_demand_views_give_feasts_own_online_values(stores, features, full_names):
    columns = {"mapped": ["seller"], "named": ["id"], "both_sides": ["id", "seller"]}.get(str(features), ["id", "bid"])
    rows = EVENTS[columns].to_dict("records")
    found, expected = (
        store.get_online_features(requested(store, features), rows, full_names).to_dict() for store in stores
    )
    assert found == expected


def test_the_only_time_column_of_an_entity_frame_may_have_any_name(stores):
    events = EVENTS.rename(columns={"event_timestamp": "seen"})
    found, expected = (store.get_historical_features(events, ["users:spend"]).to_df() for store in stores)
    assert found["spend"].tolist() == expected.sort_values("seen")["spend"].tolist() == [1, 2, 30]


def feast(folder, *arguments):
    command = [str(Path(sys.executable).with_name("feast")), *arguments]
    return subprocess.run(command, cwd=folder.root / ".adloom" / "feast", capture_output=True, text=True, timeout=200)


def assert_adloom_still_works(folder):
    project = folder.project
    views = project.settings.features
    assert Lookups(project.workspace, folder.registry).of("users", views["users"])([("a",)]) == [(2.0, "y")]
    events = pl.DataFrame({"id": "a", TIME: NOW})
    assert Repository(project.workspace, folder.registry).join(events, views)["spend"].item() == 2


OWN_DEFINITIONS = """
from adloom_views import users
from feast import FeatureService

ours = FeatureService(name="ours", features=[users])
"""


def test_feast_apply_keeps_the_views_and_adds_a_teams_own_definitions(folder):
    materialized(folder).write(".adloom/feast/ours.py", OWN_DEFINITIONS)
    done = feast(folder, "apply")
    assert done.returncode == 0, done.stderr
    store = client_of(folder)
    assert store.get_online_features(store.get_feature_service("ours"), [{"id": "a"}]).to_dict()["spend"] == [2]
    assert store.get_historical_features(EVENTS, ["users:spend"]).to_df()["spend"].tolist() == [1, 2, 30]
    assert_adloom_still_works(folder)


def test_a_teardown_is_refused(folder):
    with pytest.raises(UsageError, match="Nothing was removed"):
        client_of(materialized(folder)).teardown()
    assert client_of(folder).get_online_features(["users:spend"], [{"id": "a"}]).to_dict()["spend"] == [2]
    assert_adloom_still_works(folder)


def test_deleting_views_from_feasts_registry_takes_nothing_from_adloom(folder):
    store = client_of(materialized(folder))
    store.apply([], objects_to_delete=store.list_feature_views(), partial=False)
    assert_adloom_still_works(folder)
