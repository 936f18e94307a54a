import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from adloom.infra.errors import AdloomError, UsageError
from adloom.infra.registry import Note, Rollout, alerts, predictions, tables, traffic, transitions
from adloom.infra.registry.replica_state import PairedRequest, ReplicaState, TrialState


@pytest.fixture
def registry(folder):
    return folder.configure().registry


def add(registry):
    return registry.add_version("m", "key", "print", {"auc": 0.7}, registry.start_run("m"))


def stage(registry, version):
    return transitions.begin_rollout(registry, version, version.run_id)


def ship(registry):
    version, champion = add(registry), registry.aliases_of("m").champion
    stage(registry, version)
    assert transitions.promote(registry, version, replaces=champion, anchors=True, reason="")
    return version


def test_the_migrations_give_exactly_the_tables_in_the_code(registry):
    with registry.engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_a_registry_from_a_newer_release_is_refused(folder, registry):
    with registry.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(AdloomError, match="newer adloom"):
        _ = folder.registry


def test_a_promotion_needs_the_champion_that_it_was_judged_against(registry):
    ship(registry)
    late = add(registry)
    stage(registry, late)
    assert not transitions.promote(registry, late, replaces=None, anchors=True, reason="")
    assert registry.aliases_of("m").champion == 1


def test_a_lapsed_lease_ends_the_rollout_for_good(registry, monkeypatch):
    version = add(registry)
    monkeypatch.setattr(transitions, "LEASE", timedelta(seconds=-1))
    stage(registry, version)
    monkeypatch.undo()
    assert registry.aliases_of("m").rollout is None
    assert not transitions.renew_lease(registry, version)
    assert not transitions.promote(registry, version, replaces=None, anchors=True, reason="")


@contextmanager
def clock_off_by(seconds):
    """As on a machine whose clock differs from the database's."""

    class Skewed(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=seconds)

    with patch("adloom.infra.registry.registry.datetime", Skewed):
        yield


@pytest.mark.parametrize("seconds", [-15, 15, -7200, 7200])
def test_machines_whose_clocks_differ_agree_on_leases_replicas_and_recent_traffic(registry, seconds):
    version = add(registry)
    with clock_off_by(seconds):
        stage(registry, version)
        assert transitions.renew_lease(registry, version)
        registry.record_replica("one", "up", {})
        traffic.add_counts(registry, "m", 1, {"rows": [1]})
    with clock_off_by(-seconds):
        registry.record_replica("two", "up", {})
        assert registry.aliases_of("m").rollout == Rollout(1, "parity")
        assert len(registry.replicas("up")) == 2
        ((period, *_),) = traffic.recent_counts(registry, "m", timedelta(minutes=1))
        assert transitions.promote(registry, version, replaces=None, anchors=True, reason="")
    assert abs(datetime.now(UTC) - period) < 2 * traffic.PERIOD


def test_a_clock_that_is_ahead_keeps_no_lease_and_no_replica_alive(registry, monkeypatch, until):
    monkeypatch.setattr(transitions, "LEASE", timedelta(seconds=0.3))
    monkeypatch.setattr("adloom.infra.registry.registry.SILENCE", timedelta(seconds=0.3))
    with clock_off_by(7200):
        stage(registry, add(registry))
        registry.record_replica("one", "up", {})
    until(lambda: not registry.aliases_of("m").rollout and not registry.replicas("up"), 10)


def test_rollbacks_go_ever_further_back_and_pause_the_schedule(registry):
    for _ in range(3):
        ship(registry)
    assert [transitions.roll_back(registry, "m", reason="bad") for _ in range(2)] == [2, 1]
    with pytest.raises(UsageError, match="no earlier champion"):
        transitions.roll_back(registry, "m")
    event = registry.events("m", 1)[0]
    assert (event.action, event.version, event.reason) == ("rolled_back", 1, "bad")
    assert event.who and registry.aliases_of("m").paused


def test_a_rollback_never_returns_to_a_version_that_was_abandoned(registry):
    ship(registry), ship(registry)
    transitions.roll_back(registry, "m")
    ship(registry), ship(registry)
    assert [transitions.roll_back(registry, "m") for _ in range(2)] == [3, 1]


def test_a_rollback_during_a_canary_ends_it_and_keeps_the_champion(registry):
    ship(registry), ship(registry)
    stage(registry, add(registry))
    transitions.advance_rollout(registry, "m", Rollout(3, "canary", 25))
    assert transitions.roll_back(registry, "m") == 2
    assert registry.aliases_of("m").rollout is None


@pytest.mark.parametrize("case", ["to the previous", "to the champion", "there and back", "during a rollout"])
def test_a_run_that_began_before_a_rollback_can_never_stage_its_version(registry, case):
    ship(registry), ship(registry)
    version = add(registry)
    if case == "during a rollout":
        assert stage(registry, version)
    transitions.roll_back(registry, "m", to=2 if case == "to the champion" else None)
    if case == "there and back":
        transitions.roll_back(registry, "m", to=2)
    transitions.set_paused(registry, "m", False)
    assert not stage(registry, version)
    assert registry.aliases_of("m").rollout is None
    assert registry.events("m", 1)[0].action == "resumed"
    assert ship(registry).number == registry.aliases_of("m").champion == 4


def test_a_rollback_outranks_no_run_of_another_model(registry):
    ship(registry), ship(registry)
    other = registry.add_version("other", "key", "print", {}, registry.start_run("other"))
    transitions.roll_back(registry, "m")
    assert stage(registry, other)


def test_no_rollout_survives_a_rollback_that_races_with_its_start(registry):
    ship(registry)
    with ThreadPoolExecutor(2) as pool:
        for attempt in range(30):
            version = add(registry)
            rollback = pool.submit(transitions.roll_back, registry, "m", to=1)
            time.sleep(attempt / 2000)
            stage(registry, version)
            rollback.result()
            assert registry.aliases_of("m").rollout is None


def test_a_rollback_cannot_ship_a_version_that_never_passed(registry):
    ship(registry), add(registry)
    with pytest.raises(UsageError, match="never the champion"):
        transitions.roll_back(registry, "m", to=2)


def test_a_new_run_closes_the_one_that_died(registry):
    with registry.locks.hold("run-m"):
        dead, _ = registry.start_run("m"), registry.start_run("m")
        assert [run.outcome for run in registry.runs("m", 5)] == [None, "failed"]
        with pytest.raises(AdloomError, match="lost its lock"):
            registry.add_version("m", "key", "print", {}, dead)
    assert registry.runs("m", 1)[0].outcome == "failed"  # its lock is free, so its process is gone


def test_an_alert_is_raised_once_whatever_it_quotes(registry):
    assert [alerts.raise_alert(registry, "m", "refused", text) for text in ("a\0b", "a\0b", "other")] == [
        True,
        False,
        True,
    ]
    assert [alert.message for alert in alerts.open_alerts(registry)] == ["other"]


def test_counts_that_many_replicas_add_at_once_all_arrive(registry):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: traffic.add_counts(registry, "m", 1, {"rows": [1], "bins": [2, 0.5]}), range(40)))
    assert traffic.lifetime_counts(registry, "m", [1]) == {1: {"rows": [40], "bins": [80, 20]}}
    assert traffic.total(own for *_, own in traffic.recent_counts(registry, "m", timedelta(hours=1)))["rows"] == [40]
    traffic.forget_counts(registry, "m", datetime.now(UTC))
    assert not traffic.recent_counts(registry, "m", timedelta(hours=1)) and traffic.lifetime_counts(registry, "m", [1])


def test_the_prediction_log_is_cut_to_its_age_and_its_size(registry, monkeypatch):
    now, size = datetime.now(UTC), predictions.ENTRY_BYTES + 4
    entries = [predictions.LoggedPrediction(f"r{i}", "m", 1, now - timedelta(hours=i), b"1234") for i in range(10)]
    predictions.log_predictions(registry, entries)
    predictions.add_feedback(registry, "m", [("r0", 0, 1), ("r9", 0, None), ("unknown", 0, 1)])
    monkeypatch.setattr(predictions, "EARLY_FEEDBACK", timedelta(0))
    for before, most, left in ((now - timedelta(hours=7.5), 100, 8), (now - timedelta(days=9), 3, 3)):
        predictions.forget_predictions(registry, "m", before, most * size)
        kept = predictions.predictions_since(registry, "m", now - timedelta(days=9), only_labelled=False)
        assert sorted(kept, key=lambda entry: entry.request_id) == entries[:left]
    assert predictions.feedback_since(registry, "m", now - timedelta(days=9)) == [("r0", 0, 1)]


def test_a_removed_version_is_never_a_rollback_target_and_an_alias_is_never_removed(registry):
    first, second, third, fourth = (ship(registry) for _ in range(4))
    assert [registry.remove_version(version) for version in (second, third, fourth)] == [True, False, False]
    with pytest.raises(UsageError, match="Retention"):
        transitions.roll_back(registry, "m", to=second.number)
    assert [transitions.roll_back(registry, "m") for _ in range(2)] == [third.number, first.number]


@pytest.mark.parametrize(("which", "message"), [(None, "--version latest"), ("7", "latest is 1"), ("x", "no version")])
def test_asking_for_a_version_that_is_not_there_says_what_is(registry, which, message):
    add(registry)
    with pytest.raises(UsageError, match=message):
        registry.version("m", which)


def test_a_note_gives_back_its_type_and_reads_what_was_stored_as_plain_json(registry):
    newest, noon = Note("newest", datetime), datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert newest.about("m").read(registry) is None
    registry.set_note("newest/m", noon.isoformat())
    newest.about("other").write(registry, noon + timedelta(days=1))
    assert [newest.about(model).read(registry) for model in ("m", "other")] == [noon, noon + timedelta(days=1)]


def test_a_replicas_report_comes_back_as_it_was_sent(registry):
    trial = TrialState(requests=1, live=1, comparisons=[PairedRequest(True, 0.01, 0.02, 0.3, 0.4)])
    state = ReplicaState(champion=1, loaded=[1, 3], failures={2: "cut"}, rollout=Rollout(3, "canary", 5), trial=trial)
    registry.record_replica("one", "up", {"m": state})
    assert registry.replicas_of("up", "m") == [state]


@pytest.mark.own_servers
@pytest.mark.parametrize("frozen", ["2", "3"])
def test_the_runs_and_replicas_of_earlier_revisions_are_read_into_their_types(folder, frozen):
    shutil.copytree(Path(__file__).parents[1] / "formats" / frozen, folder.root, dirs_exist_ok=True)
    (folder.root / "state").rename(folder.root / ".adloom")
    run = folder.registry.runs("ctr", 1)[0]
    assert run.verdict.bounds["auc"][0] < run.verdict.auc.value and run.verdict.findings[0].check == "min_auc"
    assert all(check.passed for check in run.checks) and "Gate" in [step.title for step in run.steps]
    assert all(row.models["ctr"].champion == 1 for row in folder.registry.read(tables.replicas.select()))
