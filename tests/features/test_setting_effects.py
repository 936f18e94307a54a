"""Digests follow the marks on settings. Stored versions, views and baselines hold them, so their values are pinned."""

import pytest

from adloom.features.settings import Effect, Source, View, settings_affecting
from adloom.flows.project.settings import ModelSettings

LOG = {"source": {"path": "l.csv", "max_age": "1d"}, "key": "k", "timestamp": "t", "within": "1h"}
SOURCE = {"path": "a.csv", "separator": ";", "rename": {"a": "b"}, "derive": {"y": "x+1"}, "where": "x>0"}
MODEL = {
    "source": SOURCE | {"window": "3d", "exclude": ["2026-01-02"], "max_age": "2d"},
    "label": LOG,
    "timestamp": "t",
    "numeric": ["x"],
    "lists": ["l"],
    "classes": {"positive": "a", "negative": "b"},
    "split": {"holdout": 0.2},
    "model": {"dim": 8},
    "train": {"seed": 2},
}
VIEW = {
    "source": {"path": "e.csv", "max_age": "1d"},
    "entity": "u",
    "timestamp": "t",
    "refresh": "2h",
    "aggregate": {"n": {"sum": "c"}},
    "labels": {"c": LOG},
    "expectations": [{"a": {}}],
}


def test_stored_digests_keep_their_values():
    model, view = ModelSettings.model_validate(MODEL), View.model_validate(VIEW)
    assert view.digest() == "3910661f6533508cb66af1ff69de4d54850a25f0222ef71c2ed02552bfeac4db"
    assert model.warm_start_digest([view]) == "51f4d13a7bc2847343444500de0b3caa76278e8c97e960ff8133a98f7b9ec2c5"
    assert model.source.reading_digest() == "4157eb4e0aa46fb65982087ad3266b09c7e57784ccb211456460790c3848ac37"


@pytest.mark.parametrize(
    ("change", "retrains", "ends_warm_starts"),
    [
        ({"gate": {"margin": 0.01}}, False, False),
        ({"schedule": "@daily"}, False, False),
        ({"expectations": [{"a": {}}]}, False, False),
        ({"split": {"holdout": 0.3}}, True, False),
        ({"source": "b.csv"}, True, False),
        ({"numeric": ["x", "z"]}, True, True),
        ({"train": {"seed": 3}}, True, True),
    ],
)
def test_a_change_has_only_the_effects_of_its_setting(change, retrains, ends_warm_starts):
    before, after = ModelSettings.model_validate(MODEL), ModelSettings.model_validate(MODEL | change)
    assert (settings_affecting(Effect.VERSION, before) != settings_affecting(Effect.VERSION, after)) == retrains
    assert (before.warm_start_digest([]) != after.warm_start_digest([])) == ends_warm_starts


@pytest.mark.parametrize("effect", [Effect.VERSION, Effect.WARM_START, Effect.VIEW_ROWS, Effect.READING])
def test_a_new_setting_without_a_mark_counts_once_it_is_set(effect):
    class LaterSource(Source):
        sample: float = 1

    today = settings_affecting(effect, Source(path="a.csv"))
    assert settings_affecting(effect, LaterSource(path="a.csv")) == today
    assert settings_affecting(effect, LaterSource(path="a.csv", sample=0.5)) != today
