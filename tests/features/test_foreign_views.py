"""Views in a team's own Feast repository give training and serving the same values."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, PushSource, ValueType
from feast.types import Array, Float32, Int64, UnixTimestamp

from adloom.features.sources.columns import TIME
from adloom.features.store.lookup import Lookups
from adloom.features.store.repository import Repository
from adloom.flows.rollout.feature_parity import check_features
from adloom.flows.rollout.replay import Stopped

HOUR = timedelta(hours=1)
THEN = datetime(2026, 1, 1, 0, 0, 0, 250_000, tzinfo=UTC)
LARGE = 2**53 + 1


class Team:
    """A team's repository with one view, "theirs", of one feature, and a project that reads it."""

    def __init__(self, folder, values, dtype, role="categorical", offline="file", pushed=False, ttl=None, now="clock"):
        settings = f"project: theirs\nprovider: local\nregistry: registry.db\noffline_store: {{type: {offline}}}\n"
        path = folder.write("theirs/feature_store.yaml", settings + "online_store: {type: sqlite, path: online.db}")
        self.file = path.with_name("rows.parquet")
        self.write(ids=[1, 2], times=[THEN, THEN], values=values)
        source = FileSource(path=str(self.file), timestamp_field="t")
        if pushed:
            source = PushSource(name="stream", batch_source=source)
        entity = Entity(name="id", value_type=ValueType.INT64)
        schema = [Field(name="value", dtype=dtype)]
        self.store = FeatureStore(str(path.parent))
        self.store.apply([entity, FeatureView(name="theirs", entities=[entity], schema=schema, source=source, ttl=ttl)])
        self.store.materialize(THEN - HOUR, THEN + HOUR)
        project = folder.configure(
            now=now, features={"theirs": {"feast": "theirs", "entity": "id", role: ["value"]}}
        ).project
        self.views = project.settings.features
        self.join = Repository(project.workspace, folder.registry).join
        self.lookups = Lookups(project.workspace, folder.registry)

    def write(self, ids, times, values):
        pq.write_table(pa.table({"id": ids, "t": times, "value": values}), self.file)

    def offline(self):
        return self.join(pl.DataFrame({"id": ["1", "2", "404"], TIME: THEN + 9 * HOUR}), self.views)

    def online(self):
        return [row and row[0] for row in self.lookups.of("theirs", self.views["theirs"])([("1",), ("2",), ("404",)])]

    def check_parity(self):
        check_features(self.lookups, self.join, self.views, self.offline())


@pytest.mark.parametrize("offline", ["file", "duckdb"])
@pytest.mark.parametrize(
    ("values", "dtype", "keys"),
    [
        (pa.array([0.1, 3.0], pa.float32()), Float32, ["0.1", "3"]),
        (pa.array([0.1, 1 / 3], pa.float64()), Float32, ["0.1", "0.33333334"]),
        ([LARGE, -LARGE - 2], Int64, ["9007199254740993", "-9007199254740995"]),
    ],
    ids=["float32", "narrowed", "int64"],
)
def test_a_category_has_one_key_offline_and_online(folder, values, dtype, keys, offline):
    team = Team(folder, values, dtype, offline=offline)
    assert team.offline()["value"].to_list() == team.online() == [*keys, None]
    team.check_parity()


@pytest.mark.parametrize(
    ("values", "dtype", "role"),
    [
        ([0.1, 1 / 3], Float32, "numeric"),
        ([THEN, THEN + HOUR], UnixTimestamp, "categorical"),
        (pa.array([[0.1, 0.2], [0.3]], pa.list_(pa.float32())), Array(Float32), "lists"),
    ],
    ids=["number", "time", "list"],
)
def test_numbers_times_and_lists_are_equal_offline_and_online(folder, values, dtype, role):
    team = Team(folder, values, dtype, role)
    assert team.offline()["value"].to_list()[:2] == team.online()[:2]
    assert all(team.online()[:2])
    team.check_parity()


def test_parity_stops_at_a_value_that_was_corrected_offline_alone(folder):
    team = Team(folder, [1, 2], Int64, "numeric")
    team.write(ids=[1, 2], times=[THEN, THEN], values=[1, 200])
    with pytest.raises(Stopped, match=r"holds \(2.0,\) online for 2, and \(200.0,\) offline"):
        team.check_parity()


def test_parity_stops_at_a_whole_number_that_feast_rounded_on_its_way_online(folder):
    team = Team(folder, [LARGE, None], Int64, offline="duckdb")
    with pytest.raises(Stopped, match="keep that feature as a String"):
        team.check_parity()


def test_parity_accepts_rows_that_are_not_materialized_yet_and_a_source_without_history(folder):
    team = Team(folder, [1, 2], Int64, "numeric")
    team.write(ids=[1, 1, 2], times=[THEN, THEN + 2 * HOUR, THEN + 2 * HOUR], values=[1, 10, 20])
    assert team.offline()["value"].to_list() == [10, 20, None] and team.online() == [1, 2, None]
    team.check_parity()


def test_parity_accepts_rows_that_were_pushed_online_alone(folder):
    team = Team(folder, [1, 2], Int64, "numeric", pushed=True)
    team.store.push("stream", pl.DataFrame({"id": 1, "t": THEN + 2 * HOUR, "value": 10}).to_pandas())
    assert team.online() == [10, 2, None]
    team.check_parity()


@pytest.mark.parametrize(("now", "online"), [("clock", [None] * 3), ("data", [1.0, 2.0, None])])
def test_a_row_past_its_ttl_is_missing_online_as_it_is_in_training(folder, now, online):
    team = Team(folder, [1, 2], Int64, "numeric", ttl=2 * HOUR, now=now)
    assert team.offline()["value"].to_list() == [None] * 3
    assert team.online() == online
