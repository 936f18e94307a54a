import json
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
import pytest
import torch
from shapes import shape_of
from sklearn.metrics import roc_auc_score

from adloom.features.rows import Examples, Ragged, Rows
from adloom.infra.errors import AdloomError
from adloom.trainers.loop import feed, muon
from adloom.trainers.models.click import ClickNetwork
from adloom.trainers.settings import Backbone, NumericEmbedding, SegmentForm
from adloom.trainers.tables import priors
from adloom.trainers.tables.id_tables import IdTables
from adloom.trainers.tables.priors import Prior

EMBEDDINGS, BACKBONES = get_args(NumericEmbedding), get_args(Backbone)


@pytest.mark.parametrize(
    ("embedding", "backbone"),
    [(embedding, BACKBONES[index % len(BACKBONES)]) for index, embedding in enumerate(EMBEDDINGS)],
)
def test_each_embedding_and_backbone_learns_and_scores_alike_in_any_batch(folder, clicks, embedding, backbone):
    folder.model(clicks(), model={"numeric_embedding": embedding, "backbone": backbone}).train()
    fresh, model = clicks(1500, seed=1), folder.load()
    scores = model.predict(fresh)
    assert roc_auc_score(fresh["y"], scores) > 0.72
    assert np.concatenate([model.predict(fresh[i]) for i in range(5)]) == pytest.approx(scores[:5], abs=1e-6)


@pytest.mark.parametrize("form", get_args(SegmentForm))
def test_each_segment_form_learns_and_keeps_rows_without_labels(folder, clicks, form):
    labels = pl.concat_str(
        pl.when(pl.col("y") == 1).then(pl.lit("keen")),
        pl.when(pl.col("c") < "c2").then("c"),
        separator="|",
        ignore_nulls=True,
    )
    rows = clicks().with_columns(y=labels, tags=pl.concat_list("c", pl.lit("all")))
    report = folder.model(rows, task="segments", numeric=["x"], lists=["tags"], model={"backbone": form}).train()
    assert report.metrics["macro_auc"] > 0.9 and report.metrics["rows"] > 300
    model = folder.load()
    assert model.labels == ("c0", "c1", "keen")
    assert model.predict(rows[:5]) == pytest.approx(model.predict(rows)[:5], abs=1e-6)


def test_the_simulated_models_come_close_to_the_best_possible_auc(example):
    data = example.root / "data"
    rows, truth = (pl.read_parquet(sorted(data.glob(f))[-1]) for f in ("impressions/*", "truth/impressions-*"))
    best = roc_auc_score(rows["clicked"], truth["probability"])
    assert best - 0.04 < roc_auc_score(rows["clicked"], example.load("ctr").predict(rows))
    assert example.load("ctr").version.auc < best + 0.015  # which is measured before those rows are learnt

    rows, truth = (
        pl.read_parquet(data / name).tail(600) for name in ("memberships.parquet", "truth/memberships.parquet")
    )
    model = example.load("segments")
    member = np.array([[name in row for name in model.labels] for row in rows["segments"].to_list()])
    best = roc_auc_score(member, truth.select(model.labels).to_numpy())
    assert best - 0.03 < roc_auc_score(member, model.predict(rows)) < best + 0.01


def test_the_same_seed_and_data_give_the_same_model(folder, clicks):
    folder.model(clicks())
    scores = [folder.train(f"train.seed={seed}") and folder.load().predict(clicks(50)) for seed in (1, 1, 2)]
    assert (scores[0] == scores[1]).all() and (scores[0] != scores[2]).any()


def test_down_sampled_negatives_still_give_calibrated_scores(folder, clicks):
    folder.model(clicks(20_000)).train("train.negative_rate=0.2")
    fresh = clicks(20_000, seed=1)
    assert folder.load().predict(fresh).mean() == pytest.approx(fresh["y"].mean(), rel=0.06)
    assert folder.load().bundle.manifest.epochs[0].rows < 0.6 * 16_000


def test_rows_count_by_their_weight(folder, clicks):
    true, flipped = clicks().with_columns(w=1), clicks(seed=1).with_columns(y=1 - pl.col("y"), w=0)
    folder.model(pl.concat([true, flipped], how="vertical_relaxed"), weight="w").train()
    assert roc_auc_score(clicks(seed=2)["y"], folder.load().predict(clicks(seed=2))) > 0.8


def test_a_training_only_input_is_logged_for_evaluation_and_constant_for_scoring(folder, clicks):
    report = folder.model(clicks(), training_only={"x": 0}).train()
    rows = clicks(200, seed=1)
    assert report.metrics["auc"] > 0.8
    assert len(set(folder.load().predict(rows).round(5))) == 5
    assert (folder.load().predict(rows.drop("x")) == folder.load().predict(rows)).all()


@pytest.mark.parametrize("refit", [True, False])
def test_training_stops_early_and_goes_on_through_the_validation_rows(folder, clicks, refit):
    rows = clicks().with_columns(y=pl.when(pl.int_range(pl.len()).is_between(3200, 3600)).then(1).otherwise("y"))
    folder.model(rows, timestamp="t", train={"epochs": 50, "refit": refit}).train()
    manifest = folder.load().bundle.manifest
    assert len(manifest.epochs) < 50
    assert manifest.recipe.split.fitted_until.replace(tzinfo=None) == rows["t"][3599]
    assert folder.load().predict(rows).mean() > rows["y"][:3200].mean() + 0.02


def test_touched_row_penalties_add_up_to_plain_l2_and_spare_other_rows():
    table, ids = IdTables(torch.randn(4, 3)), torch.tensor([0, 0, 0, 1, 2, 2])
    before, counts = table.weight.detach().clone(), torch.tensor([3.0, 1, 2, 5])
    table.start_training(rate=0.1, prior=Prior([4], 7.0, counts.device), shares=1 / counts)
    upstream = torch.randn(6, 3)
    (table.lookup(ids) * upstream).sum().backward()
    table.step()
    for row in range(3):
        each = upstream[ids == row] + 7 * before[row] / counts[row]
        assert torch.allclose(each.sum(0), upstream[ids == row].sum(0) + 7 * before[row], atol=1e-5)
        expected = before[row] - 0.1 * each.sum(0) / each.square().mean(1).sum().sqrt()
        assert torch.allclose(table.weight[row], expected, atol=1e-5)
    assert torch.equal(table.weight[3], before[3])


@pytest.mark.parametrize("workers", [1, 2])
def test_an_epoch_meets_each_row_once_and_gives_every_worker_as_many_batches(monkeypatch, workers):
    monkeypatch.setattr(feed, "WINDOW_VALUES", 500)
    monkeypatch.setattr(feed, "BLOCKS_PER_WINDOW", 16)
    numbers = np.arange(1001, dtype=np.float32)
    nothing = Ragged.of_lengths(np.zeros(1001, int), np.zeros(0, np.int32), np.zeros(0, np.float32))
    examples = Examples(Rows(numbers[:, None], np.zeros((1001, 0), np.int32)), nothing, numbers)
    feeds = [feed.Feed(examples, 1, 50, torch.device("cpu"), rank, workers) for rank in range(workers)]
    epochs = [[batch.weights.flatten().tolist() for batch in own.shuffled(np.random.default_rng(0))] for own in feeds]
    seen = [row for epoch in epochs for batch in epoch for row in batch]
    assert len(seen) == len(set(seen)) > 1001 - workers and seen != sorted(seen)
    assert len({len(epoch) for epoch in epochs}) == 1


@pytest.mark.parametrize("bags", [False, True])
def test_the_fused_table_step_is_the_plain_one(bags):
    results = []
    for fused in (True, False):
        torch.manual_seed(0)
        table = IdTables(torch.randn(30, 21))
        table.start_training(rate=0.1, prior=Prior([10, 20], 5.0, torch.device("cpu")), shares=torch.rand(30))
        rows = table.optimizer
        rows.fused, rows.squares[7] = fused, torch.inf
        for _ in range(5):
            ids, starts = torch.randint(30, (50,)), torch.tensor([0, 4, 4, 30])
            output = table.lookup_sums(ids, starts, torch.randn(50)) if bags else table.lookup(ids.view(10, 5))
            (output * torch.randn_like(output)).sum().backward()
            table.step()
        results.append([table.weight, rows.squares, rows.prior.information])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_shard_that_stays_on_the_device_gives_the_same_batches(monkeypatch):
    monkeypatch.setattr(feed, "WINDOW_VALUES", 2000)
    random = np.random.default_rng(0)
    clicked = random.random(1001) < 0.3
    labels = Ragged.of_lengths(clicked, np.zeros(clicked.sum(), np.int32), np.ones(clicked.sum(), np.float32))
    examples = Examples(Rows(random.random((1001, 2)), random.integers(9, size=(1001, 3))), labels, random.random(1001))
    epochs = []
    for room in (0, 1 << 20):
        monkeypatch.setattr(feed, "room_on", lambda _, room=room: room)
        own = feed.Feed(examples, 1, 50, torch.device("cpu"))
        epochs.append([*own.shuffled(np.random.default_rng(0), 0.5), *own.in_order()])
        assert (own._resident is None) == (not room)
    torch.testing.assert_close(*epochs)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_table_is_mapped_from_its_file_so_that_replicas_share_it(folder, clicks):
    folder.model(clicks()).train()
    address = (model := folder.load()).bundle.network.table.weight.data_ptr()
    maps = [
        line.split()[0].split("-")
        for line in Path("/proc/self/maps").read_text().splitlines()
        if model.version.bundle in line
    ]
    assert any(int(start, 16) <= address < int(end, 16) for start, end in maps)


@pytest.mark.parametrize("file", ["weights.safetensors", "encoder.safetensors", "manifest.json"])
def test_a_damaged_bundle_never_loads(folder, clicks, file):
    folder.model(clicks(300)).train()
    path = folder.bundle_folder(1) / file
    content = path.read_bytes()
    path.write_bytes(
        content.replace(b'"x"', b'"z"') if file.endswith("json") else content[:-1] + bytes([content[-1] ^ 1])
    )
    with pytest.raises(AdloomError, match="damaged"):
        folder.load()


@pytest.mark.parametrize(("number", "words"), [(99, "newer adloom"), (1, "too old")])
def test_a_bundle_of_an_unknown_format_says_so(folder, clicks, number, words):
    folder.model(clicks(300)).train()
    path = folder.bundle_folder(1) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": number}))
    with pytest.raises(AdloomError, match=words):
        folder.load()


def test_each_field_learns_an_l2_strength_that_follows_the_true_spread_of_its_effects():
    """A Gaussian model, in which the best strength is known: one over the variance of the effects."""
    torch.manual_seed(0)
    effects, information = torch.randn(2, 5000) * torch.tensor([[0.3], [0.03]]), 2000.0
    observed = (effects + torch.randn(2, 5000) / information**0.5).flatten()
    prior = Prior([5000, 5000], 100.0, torch.device("cpu"))
    for _ in range(20):
        prior.information += information
        prior.update((observed * information / (information + prior.strengths)).unsqueeze(1) * priors.CAUTION**0.5)
    assert prior.strengths[[0, -1]].tolist() == pytest.approx([1 / 0.3**2, 1 / 0.03**2], rel=0.1)


@pytest.mark.parametrize("shape", [(24, 8), (8, 24)])
@pytest.mark.parametrize("bfloat16", [True, False])
def test_muon_follows_torchs_own_in_either_precision(monkeypatch, shape, bfloat16):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: bfloat16)
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    rules = muon.Muon([ours], 0.1, 0.5), torch.optim.Muon([theirs], 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for rule in rules:
            rule.step()
    assert torch.allclose(ours, theirs, atol=5e-3)


def test_the_dense_part_of_the_click_network_traces_as_one_graph_with_the_same_gradients():
    """What the CUDA path compiles, as far as a CPU can tell."""
    network = ClickNetwork(shape_of("deepfm", 4, buckets=[8], categorical=[5]))
    numeric, keyed = torch.rand(300, 1), torch.randn(300, 1, 5, requires_grad=True)
    compiled = torch.compile(network.dense, backend="aot_eager", fullgraph=True)
    ours, plain = (torch.autograd.grad(dense(numeric, keyed).sum(), keyed)[0] for dense in (compiled, network.dense))
    assert torch.allclose(ours, plain, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("task", ["click", "segments"])
def test_the_captured_step_on_a_gpu_reaches_the_auc_of_the_cpu(folder, clicks, task):
    folder.model(clicks(20_000), task=task)
    cpu, cuda = (folder.train(f"train.device={device}").metrics for device in ("cpu", "cuda"))
    assert cuda["logloss"] == pytest.approx(cpu["logloss"], rel=0.02)


def test_the_pass_over_validation_rows_does_not_throw_an_id_that_training_never_met(folder, clicks):
    rows = clicks().with_columns(fresh=pl.int_range(pl.len()))  # every later row has an unseen key
    folder.model(rows, timestamp="t", numeric=["x"], categorical=["fresh"]).train(
        "model.min_count=1", "train.refit=false"
    )
    assert folder.load().bundle.network.table.weight[1].abs().max() < 0.01
