"""The feature store beside stock Feast: the point-in-time join, materialization, and online lookups."""

import argparse
import io
import os
import socket
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from feast import Entity, FeatureStore, FeatureView, FileSource, ValueType
from feast.data_format import ParquetFormat

from adloom.features.store.online import OnlineRows, online_address, view_id
from adloom.features.store.repository import Repository
from adloom.features.store.snapshots import refresh_snapshot
from adloom.features.values.times import INSTANT
from adloom.flows.project.file import load_project
from adloom.infra.ray_node import free_port
from adloom.infra.registry import Registry

from .harness import print_table, scratch, write_project

FEATURES = [f"f{i}" for i in range(20)]
START, DAYS = datetime(2026, 1, 1, tzinfo=UTC), 30
random = np.random.default_rng(0)


def events(rows: int, entities: int) -> pl.DataFrame:
    times = pl.Series(random.integers(DAYS * 86_400 * 10**6, size=rows) + int(START.timestamp()) * 10**6)
    return pl.DataFrame(
        {"id": pl.Series(random.integers(entities, size=rows)).cast(pl.String), "t": times.cast(INSTANT)}
    )


class Pair:
    """The same view in adloom and in stock Feast, on the same kind of online store."""

    def __init__(self, folder: Path, rows: int, entities: int, online: str) -> None:
        table = events(rows, entities).with_columns(pl.Series(name, random.random(rows)) for name in FEATURES)
        table.write_parquet(folder / "v.parquet")
        view = {"source": "v.parquet", "entity": "id", "timestamp": "t", "ttl": "3650d", "numeric": FEATURES}
        write_project(folder, features={"v": view})
        project, self.entities = load_project(folder), table["id"].n_unique()
        self.workspace, self.view, registry = (
            project.workspace,
            project.settings.features["v"],
            Registry(project.workspace),
        )
        refresh_snapshot(self.workspace, "v", self.view)
        self.ours, self.id = Repository(self.workspace, registry), view_id("v", self.view)
        self.ours.materialize([("v", self.view)], START, START, [("v", self.view)])  # as `apply` below does
        self.rows = OnlineRows(online_address(self.workspace), registry.identity, cached_rows=0)
        self.rows.drop(self.id)

        settings = "project: stock\nprovider: local\nregistry: registry.db\noffline_store: {type: duckdb}\n"
        (folder / "feature_store.yaml").write_text(f"{settings}online_store: {online}\n")
        self.stock, entity = FeatureStore(str(folder)), Entity(name="id", value_type=ValueType.STRING)
        source = FileSource(path=str(folder / "v.parquet"), timestamp_field="t", file_format=ParquetFormat())
        self.stock.apply([entity, FeatureView(name="v", entities=[entity], source=source, ttl=timedelta(days=3650))])


def timed(action: Callable[[], object]) -> float:
    with redirect_stdout(io.StringIO()):
        return timeit.timeit(action, number=1)


def join(count: int) -> list[object]:
    with scratch() as folder:
        pair = Pair(folder, count // 5, count // 20, "{type: sqlite, path: online.db}")
        frame = events(count, count // 20).rename({"t": "event_timestamp"}).to_pandas()

        def seconds(store: FeatureStore) -> float:
            """The better of two, so that neither side pays for what it loads on first use."""
            references = [f"v:{name}" for name in FEATURES]
            return min(timed(lambda: store.get_historical_features(frame, references).to_arrow()) for _ in range(2))

        ours, stock = seconds(pair.ours.store), seconds(pair.stock)
    return [f"join, {count:,} events", f"{ours:.2f} s", f"{stock:.2f} s", f"{stock / ours:.1f}×"]


def online(kind: str, settings: str) -> Iterator[list[object]]:
    with scratch() as folder:
        pair, now = Pair(folder, 100_000, 50_000, settings), datetime.now(UTC)
        ours = pair.entities / timed(lambda: pair.ours.materialize([("v", pair.view)], None, now))
        stock = pair.entities / timed(lambda: pair.stock.materialize(START, now))
        yield [f"materialization, {kind}", f"{ours:,.0f} rows/s", f"{stock:,.0f} rows/s", f"{ours / stock:.1f}×"]

        batches, references = (
            random.integers(50_000, size=(200, 100)).astype(str).tolist(),
            [f"v:{f}" for f in FEATURES],
        )
        ours = np.median([timed(partial(pair.rows.read, pair.id, [(key,) for key in keys])) for keys in batches])

        def stock_lookup(keys: list[str]) -> object:
            return pair.stock.get_online_features(references, {"id": keys}).to_dict()

        stock = np.median([timed(partial(stock_lookup, keys)) for keys in batches])
        yield [
            f"lookup of 100 entities, {kind}",
            f"{ours * 1000:.2f} ms",
            f"{stock * 1000:.2f} ms",
            f"{stock / ours:.1f}×",
        ]


@contextmanager
def redis_server() -> Iterator[int]:
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[1_000_000, 10_000_000])
    os.environ.pop("ADLOOM_REDIS_URL", None)
    table = [*map(join, parser.parse_args().events), *online("SQLite", "{type: sqlite, path: online.db}")]
    with redis_server() as port:
        os.environ["ADLOOM_REDIS_URL"] = f"redis://127.0.0.1:{port}"
        table += online("Redis", f'{{type: redis, connection_string: "127.0.0.1:{port}"}}')
    print_table(["20 features", "adloom", "stock Feast", "ratio"], table)


if __name__ == "__main__":
    main()
