"""A real Redis that runs out of memory, evicts or loses rows. Serving gets a whole view, or an error."""

import os
from datetime import UTC, datetime

import polars as pl
import pytest
import redis
from feast import FeatureStore

from adloom.features.store.lookup import Lookups
from adloom.features.store.online import OnlineRows, view_id
from adloom.flows.operations.doctor import examine
from adloom.flows.steps.materialize import materialize
from adloom.infra.errors import AdloomError, StoreUnreachable

MEGABYTE = 1 << 20


@pytest.fixture
def server(redis_server):
    with redis.Redis.from_url(os.environ["ADLOOM_REDIS_URL"]) as client:
        yield client


def declare(folder, rows, names=("v",), first_value=0):
    """Views in which each entity's value is its id, except for entity 0."""
    folder.write("v.parquet", pl.DataFrame({"id": range(rows), "value": [first_value, *range(1, rows)]}))
    view = {"source": "v.parquet", "entity": "id", "numeric": ["value"]}
    return folder.configure(features={name: dict(view) for name in names}).project


def served(folder, rows, name="v"):
    project = folder.project
    lookup = Lookups(project.workspace, folder.registry).of(name, project.settings.features[name])
    return [row and row[0] for row in lookup([(str(key),) for key in range(rows)])]


def table_of(folder):
    return f"{folder.registry.identity}:{view_id('v', folder.project.settings.features['v'])}"


def leave_room(server, room, policy):
    server.config_set("maxmemory", server.info("memory")["used_memory"] + room)
    server.config_set("maxmemory-policy", policy)


def finding(folder):
    return next(each for each in examine(folder.project, False) if each.check == "online features")


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_a_view_that_does_not_fit_is_not_published_and_arrives_whole_once_there_is_room(folder, server, policy):
    project = declare(folder, 100_000)
    leave_room(server, 4 * MEGABYTE, policy)
    with pytest.raises(AdloomError, match="Give Redis more memory"):
        materialize(project)
    assert server.keys() == []
    server.config_set("maxmemory", 0)
    materialize(project)
    assert served(folder, 100_000) == list(range(100_000))


def test_a_view_that_evicts_another_fails_the_materialization(folder, server, monkeypatch):
    replace = OnlineRows.replace
    monkeypatch.setattr(OnlineRows, "replace", lambda *arguments: server.flushall() and replace(*arguments))
    with pytest.raises(AdloomError, match="dropped first_"):
        materialize(declare(folder, 10, names=("first", "second")))


def test_a_view_that_is_evicted_while_a_few_rows_are_written_is_written_whole(folder, server, monkeypatch):
    materialize(declare(folder, 1000))
    pack = OnlineRows._pack

    def evict_once_and_pack(self, rows):
        monkeypatch.setattr(OnlineRows, "_pack", pack)
        leave_room(server, -MEGABYTE // 2, "allkeys-lru")
        assert server.keys() == []
        server.config_set("maxmemory", 0)
        return pack(self, rows)

    monkeypatch.setattr(OnlineRows, "_pack", evict_once_and_pack)
    materialize(declare(folder, 1000, first_value=7))
    assert served(folder, 1000) == [7, *range(1, 1000)]


def test_lost_rows_are_named_by_the_doctor_and_mended_by_the_next_materialization(folder, server):
    materialize(declare(folder, 100))
    server.hdel(table_of(folder), *map(str, range(40)))
    assert "60 of its 100 rows" in finding(folder).message
    materialize(folder.project)
    assert served(folder, 100) == list(range(100)) and finding(folder).passed


def test_a_stock_client_cannot_begin_a_lost_view_anew_with_a_few_rows(folder, server):
    materialize(declare(folder, 100))
    server.flushall()
    stock = FeatureStore(str(folder.root / ".adloom" / "feast"))
    row = {"id": ["1"], "value": [5.0], stock.get_feature_view("v").batch_source.timestamp_field: [datetime.now(UTC)]}
    with pytest.raises(StoreUnreachable, match="adloom materialize"):
        stock.write_to_online_store("v", inputs=row)
    assert server.keys() == []


@pytest.mark.parametrize(
    ("policy", "safe"), [("allkeys-lru", False), ("allkeys-random", False), ("volatile-lru", True)]
)
def test_the_doctor_names_a_policy_that_can_evict_a_view(folder, server, policy, safe):
    materialize(declare(folder, 10))
    leave_room(server, 100 * MEGABYTE, policy)
    assert finding(folder).passed == safe
    assert (policy in finding(folder).message) != safe
