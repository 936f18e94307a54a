"""A window counts a label only from when it was known, and a run sees one state of each view."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from adloom.features.sources.columns import TIME
from adloom.features.sources.snapshot import scan_snapshot
from adloom.features.store.lookup import Lookups
from adloom.features.store.repository import Repository
from adloom.features.store.snapshots import ensure_snapshot
from adloom.flows.steps.materialize import materialize
from adloom.flows.steps.split import split_and_join
from adloom.flows.steps.validate import validate

START, HOUR = datetime(2026, 1, 1, tzinfo=UTC), timedelta(hours=1)
LOG = {"source": "installs.csv", "key": "id", "timestamp": "installed_at", "within": "6h"}
AGGREGATES = {
    "share": {"rate": "installed", "window": "1d"},
    "installs": {"sum": "installed", "window": "1d"},
    "clicks": {"count": "*", "window": "1d"},
}


@pytest.fixture
def rows(folder):
    """Simulated clicks, of which some lead to an install within six hours."""
    random, rows = np.random.default_rng(0), []
    for index, minute in enumerate(np.sort(random.integers(4 * 24 * 60, size=900))):
        time = START + timedelta(minutes=int(minute))
        installed_at = time + timedelta(minutes=int(random.integers(360))) if random.random() < 0.4 else None
        row = {"id": index, "ad": f"a{random.integers(3)}", "t": time, "installed_at": installed_at}
        rows.append(row | {"installed": int(bool(installed_at))})
    folder.write("clicks.csv", pl.DataFrame(rows))
    folder.write("installs.csv", pl.DataFrame(rows).drop_nulls().select("id", "installed_at"))
    return rows


def configure(folder, label_delay=None, **view):
    view = {"source": "clicks.csv", "entity": "ad", "timestamp": "t", "aggregate": AGGREGATES} | view
    model = {"source": "clicks.csv", "label": "installed", "timestamp": "t", "features": ["ads"]}
    present = (START + 80 * HOUR).isoformat()
    folder.configure(now=present, features={"ads": view}, models={"m": model | {"label_delay": label_delay}})


def offline_and_online(folder, instants):
    project, view = folder.project, folder.project.settings.features["ads"]
    materialize(project)
    events = pl.DataFrame({"ad": "a1", TIME: instants})
    joined = Repository(project.workspace, folder.registry).join(events, {"ads": view})
    return [*joined.select(view.names).rows(), *Lookups(project.workspace, folder.registry).of("ads", view)([["a1"]])]


def in_day_before(instant, times):
    return sum(bool(time) and instant - 24 * HOUR <= time < instant for time in times)


INSTANTS = [START + hours * HOUR for hours in (9, 30, 47, 61)]


def test_a_window_over_a_delayed_label_takes_the_models_delay_by_itself(folder, rows):
    configure(folder, label_delay="6h")
    clicks = [row["t"] for row in rows if row["ad"] == "a1"]
    installs = [row["t"] for row in rows if row["ad"] == "a1" and row["installed"]]
    expected = []
    for instant in [*INSTANTS, START + 80 * HOUR]:
        mature = in_day_before(instant - 6 * HOUR, installs)
        expected.append((mature / in_day_before(instant - 6 * HOUR, clicks), mature, in_day_before(instant, clicks)))
    assert offline_and_online(folder, INSTANTS) == expected


@pytest.mark.parametrize(
    ("source", "rule"),
    [({"derive": {"won": "installed * 1"}}, {"sum": "won"}), ({"where": "installed = 1"}, {"count": "*"})],
)
def test_so_does_one_that_reaches_the_label_through_sql(folder, rows, source, rule):
    configure(folder, "6h", source={"path": "clicks.csv"} | source, aggregate={"n": rule | {"window": "1d"}})
    installs = [row["t"] for row in rows if row["ad"] == "a1" and row["installed"]]
    expected = [(in_day_before(instant - 6 * HOUR, installs),) for instant in [*INSTANTS, START + 80 * HOUR]]
    assert offline_and_online(folder, INSTANTS) == expected


@pytest.mark.parametrize("label", [{"known_at": "installed_at"}, LOG], ids=["column", "log"])
def test_a_label_counts_from_the_time_when_it_came(folder, rows, label):
    if label is LOG:
        folder.write("clicks.csv", pl.DataFrame(rows).drop("installed", "installed_at"))
    configure(folder, labels={"installed": label})
    own, expected = [row for row in rows if row["ad"] == "a1"], []
    for instant in [*INSTANTS, START + 80 * HOUR]:
        installs, clicks = (in_day_before(instant, [row[name] for row in own]) for name in ("installed_at", "t"))
        expected.append((installs / clicks, installs, clicks))
    assert offline_and_online(folder, INSTANTS) == expected


def test_a_view_is_refreshed_when_only_its_label_log_has_changed(folder, rows):
    configure(folder, labels={"installed": LOG})
    before = offline_and_online(folder, INSTANTS)[-1]
    row = next(row for row in rows if row["ad"] == "a1" and not row["installed"] and row["t"] > START + 70 * HOUR)
    with (folder.root / "installs.csv").open("a") as log:
        log.write(f"{row['id']},{(row['t'] + HOUR).isoformat()}\n")
    assert offline_and_online(folder, INSTANTS)[-1][1] == before[1] + 1


def test_a_run_joins_the_state_of_a_view_that_it_checked(folder, clicks):
    sizes = pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": 1.0})
    folder.write("sizes.csv", sizes)
    view = {"source": "sizes.csv", "entity": "c", "numeric": ["size"]}
    folder.model(clicks(500), top={"features": {"sizes": view}}, features=["sizes"])
    model, scratch = folder.unrecorded()
    snapshot = validate(model, scratch)
    folder.write("sizes.csv", sizes.with_columns(size=1.1))
    ensure_snapshot(model.workspace, "sizes", model.views["sizes"], fresh=True)
    assert set(scan_snapshot(split_and_join(model, scratch, snapshot).training).collect()["size"]) == {1.0}
