from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from adloom.infra.errors import AdloomError, UsageError
from adloom.infra.registry import Rollout, tables, transitions


@pytest.fixture
def registry(folder):
    return folder.configure().registry


def add(registry):
    return registry.add_version("m", "key", "print", {"auc": 0.7}, registry.start_run("m"))


def ship(registry):
    version, champion = add(registry), registry.aliases_of("m").champion
    transitions.begin_rollout(registry, version)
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
    transitions.begin_rollout(registry, late)
    assert not transitions.promote(registry, late, replaces=None, anchors=True, reason="")
    assert registry.aliases_of("m").champion == 1


def test_a_lapsed_lease_ends_the_rollout_for_good(registry, monkeypatch):
    version = add(registry)
    monkeypatch.setattr(transitions, "LEASE", timedelta(seconds=-1))
    transitions.begin_rollout(registry, version)
    monkeypatch.undo()
    assert registry.aliases_of("m").rollout is None
    assert not transitions.renew_lease(registry, version)
    assert not transitions.promote(registry, version, replaces=None, anchors=True, reason="")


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
    transitions.begin_rollout(registry, add(registry))
    transitions.advance_rollout(registry, "m", Rollout(3, "canary", 25))
    assert transitions.roll_back(registry, "m") == 2
    assert registry.aliases_of("m").rollout is None


def test_a_rollback_cannot_ship_a_version_that_never_passed(registry):
    ship(registry), add(registry)
    with pytest.raises(UsageError, match="never the champion"):
        transitions.roll_back(registry, "m", to=2)


def test_a_new_run_closes_the_one_that_died(registry):
    registry.start_run("m"), registry.start_run("m")
    assert [run.outcome for run in registry.runs("m", 5)] == [None, "failed"]


@pytest.mark.parametrize(("which", "message"), [(None, "--version latest"), ("7", "latest is 1"), ("x", "no version")])
def test_asking_for_a_version_that_is_not_there_says_what_is(registry, which, message):
    add(registry)
    with pytest.raises(UsageError, match=message):
        registry.version("m", which)
