"""Resuming from a checkpoint, and warm starts."""

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch

from adloom.features.encoding.frames import rows_of
from adloom.features.encoding.hashing import hash_keys
from adloom.flows.steps import warm_start
from adloom.trainers import settings as training_settings
from adloom.trainers.checkpoints import Checkpoints


class Killed(BaseException):
    pass


def weights(folder, version):
    return safetensors.torch.load_file(folder.bundle_folder(version) / "weights.safetensors")


def interrupt(monkeypatch, folder, after, *settings):
    """Start a run, and end it at its `after`-th checkpoint."""
    offer, calls = Checkpoints.offer, []

    def dying(self, trainer):
        self._due = 0
        calls.append(offer(self, trainer))
        if len(calls) == after:
            raise Killed

    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(Checkpoints, "offer", dying)
        folder.train(*settings)


@pytest.mark.parametrize(
    ("after", "settings"),
    [
        (3, []),
        (20, ["model.dropout=0.2", "train.negative_rate=0.5"]),
        (16, ["train.optimizer=adam", "train.refit=false"]),
    ],
)
def test_a_run_that_is_killed_and_started_again_ends_with_the_very_same_weights(
    folder, clicks, monkeypatch, after, settings
):
    folder.model(clicks()).train(*settings)
    interrupt(monkeypatch, folder, after, *settings)
    folder.train(*settings)
    assert "resumed in epoch" in next(s.result for s in folder.registry.run(3).steps if s.title == "Training")
    whole, resumed = weights(folder, 1), weights(folder, 2)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert not list((folder.root / ".adloom/artifacts/experiments").rglob("*.pt"))


@pytest.mark.parametrize("change", ["data", "settings", "damage"])
def test_a_checkpoint_of_other_data_or_settings_or_a_damaged_one_is_not_used(folder, clicks, monkeypatch, change):
    interrupt(monkeypatch, folder.model(clicks()), 3)
    (checkpoint,) = (folder.root / ".adloom/artifacts/experiments").rglob("*.pt")
    if change == "damage":
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    folder.model(clicks(seed=change == "data")).train(f"train.seed={int(change == 'settings')}")
    assert folder.registry.run(2).outcome == "trained" and "resumed" not in str(folder.registry.run(2).steps)


def feed(clicks, rows):
    """After row 8,000 a new category appears, which is nearly always clicked."""
    index = pl.int_range(pl.len())
    new = (index >= 8000) & (index % 7 == 0)
    return clicks(12_000)[:rows].with_columns(
        c=pl.when(new).then(pl.lit("new")).otherwise("c"),
        y=pl.when(new).then(pl.col("noise") > 0.1).otherwise("y").cast(pl.Int8),
        d=index % 3,
    )


def warm(folder, clicks, rows, **train):
    section = {
        "timestamp": "t",
        "numeric": ["x"],
        "categorical": ["c", "d"],
        "rollout": {"shadow": False, "canary": []},
    }
    return folder.model(feed(clicks, rows), train={"epochs": 8, "warm_start": True, **train}, **section)


def split_result(folder):
    return next(step.result for step in folder.registry.runs("m", 1)[0].steps if step.title == "Split")


def test_a_warm_start_learns_new_rows_and_new_keys_with_a_sample_of_the_old_and_beats_the_champion(
    folder, clicks, monkeypatch
):
    monkeypatch.setattr(warm_start, "FEWEST_REPLAYED", 0)
    monkeypatch.setattr(warm_start, "REPLAYED_PER_NEW_ROW", 1)
    assert warm(folder, clicks, 8000).ship().outcome == "promoted"
    report = warm(folder, clicks, 12_000).train()
    assert split_result(folder).startswith(
        "6,840 training, 360 validation and 1,200 holdout"
    ) and "from version 1" in split_result(folder)
    old, new = folder.load(version=1).bundle, folder.load().bundle
    assert new.encoder.vocabularies == (old.encoder.vocabularies[0] + 1, old.encoder.vocabularies[1])
    assert new.manifest.recipe.split.fitted_until > old.manifest.recipe.split.fitted_until
    assert report.metrics["auc"] == pytest.approx(folder.train("train.warm_start=false").metrics["auc"], abs=0.015)
    assert ": better" in folder.promote(version=2).reasons[0]


@pytest.mark.parametrize("task", ["click", "segments"])
def test_before_it_learns_anything_a_warm_start_scores_as_the_champion_does(folder, clicks, task):
    def project(rows):
        warm(folder, clicks, rows, learning_rate=0, table_learning_rate=0.05, epochs=1)
        file = folder.root / "adloom.yaml"
        file.write_text(file.read_text() + f"    task: {task}\n")
        return folder

    project(8000).train(), folder.promote(force=True)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("adloom.trainers.loop.optimizer.Optimizer.step", lambda self: None)
        project(12_000).train()
    old, new, rows = (
        folder.load(version=1).bundle.checked,
        folder.load().bundle,
        feed(clicks, 12_000)[-500:].cast({"d": str}),
    )
    assert new.manifest.lineage.continues == 1 and sum(new.encoder.vocabularies) > sum(old.encoder.vocabularies)
    assert np.allclose(*(next(bundle.logits(rows_of(rows, bundle.fields))) for bundle in (old, new)), atol=1e-5)


def test_a_run_that_cannot_continue_trains_from_scratch_and_says_why(folder, clicks):
    warm(folder, clicks, 6000, warm_runs=1, epochs=1).train()
    assert "no champion" in split_result(folder)
    folder.promote(force=True)
    for rows, settings, words in (
        (6100, [], "are new"),
        (9000, ["model.dim=8"], "settings have changed"),
        (9000, [], "from version 1"),
    ):
        warm(folder, clicks, rows, warm_runs=1, epochs=1).train(*settings)
        assert words in split_result(folder)
    folder.promote(force=True), warm(folder, clicks, 12_000, warm_runs=1, epochs=1).train()
    assert "were warm starts" in split_result(folder)


def days_of(clicks, first, last):
    """1,000 rows a day. Each day has a category of its own, beside the lasting ones."""
    index = pl.int_range(pl.len())
    rows = clicks(10_000).with_columns(
        t=pl.datetime(2026, 1, 1) + pl.duration(seconds=index * 86.4),
        c=pl.when(index % 10 == 0).then(pl.format("day{}", index // 1000)).otherwise("c"),
    )
    return rows[first * 1000 : last * 1000]


def continues(folder):
    return folder.load().bundle.manifest.lineage.continues


def test_keys_that_have_left_the_window_expire_and_the_others_keep_their_scores(folder, clicks, monkeypatch):
    folder.model(days_of(clicks, 0, 6), timestamp="t", train={"epochs": 3, "warm_start": True}).ship()
    folder.write("rows.parquet", days_of(clicks, 2, 8))
    monkeypatch.setattr("adloom.trainers.loop.optimizer.Optimizer.step", lambda self: None)
    folder.train()
    old, new = folder.load(version=1).bundle.checked, folder.load().bundle
    keys = hash_keys([f"day{day}" for day in range(8)])
    assert continues(folder) == 1
    assert list(new.encoder.unseen_keys("c", keys)) == [True] * 2 + [False] * 6
    rows = days_of(clicks, 2, 4)[::5]
    assert np.allclose(*(next(bundle.logits(rows_of(rows, bundle.fields))) for bundle in (old, new)), atol=1e-5)


@pytest.mark.parametrize("mend", ["label", "input", "exclude"])
def test_a_warm_start_does_not_keep_a_day_that_was_mended_or_left_out(folder, clicks, mend):
    folder.model(days_of(clicks, 0, 6), timestamp="t", train={"epochs": 1, "warm_start": True}).ship()
    rows = days_of(clicks, 0, 8)
    if mend == "label":
        rows[2500, "y"] = 1 - rows[2500, "y"]
    if mend == "input":
        rows[2500, "x"] = 0.123
    folder.write("rows.parquet", rows)
    folder.train(*(["source.exclude=[2026-01-03]"] if mend == "exclude" else []))
    assert "from scratch, as the rows of 2026-01-03 have changed" in split_result(folder)


def test_after_a_version_is_held_back_the_next_starts_afresh(folder, clicks):
    train = {"epochs": 1, "warm_start": True}
    folder.model(days_of(clicks, 0, 6), timestamp="t", train=train).ship()
    assert folder.model(days_of(clicks, 0, 7), timestamp="t", train=train, gate={"min_auc": 1}).ship().version == 2
    assert continues(folder) == 1
    folder.model(days_of(clicks, 0, 8), timestamp="t", train=train).train()
    assert "from scratch, as version 2 did not replace the champion" in split_result(folder)


@pytest.mark.parametrize(
    ("small_rows", "asked", "expected"), [(1000, {}, 1), (1000, {"warm_start": False}, None), (200_000, {}, None)]
)
def test_with_many_rows_a_run_continues_by_default(folder, clicks, monkeypatch, small_rows, asked, expected):
    monkeypatch.setattr(training_settings, "SMALL_DATA_ROWS", small_rows)
    folder.model(days_of(clicks, 0, 6), timestamp="t", train={"epochs": 3, **asked}).ship()
    folder.write("rows.parquet", days_of(clicks, 0, 7))
    assert folder.ship().outcome == "promoted" and continues(folder) == expected
