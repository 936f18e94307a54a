"""The fit loop on a real GPU, held against the CPU. The rows are simulated.

On a host with only torch, NumPy and pytest: `pip install --no-deps -e . && pytest --noconftest` with this file.
"""

import copy
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from shapes import shape_of, training

from adloom.features.rows import Examples, Ragged, Rows
from adloom.trainers.loop import feed, fit, step
from adloom.trainers.loop.fit import Trainer
from adloom.trainers.loop.warm import StartingPoint
from adloom.trainers.models.network import predict_logits
from adloom.trainers.settings import Backbone, SegmentForm
from adloom.trainers.tables.id_tables import IdTables
from adloom.trainers.tables.priors import Prior
from adloom.trainers.tasks import TASKS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

VOCABULARIES = (4, 50, 2000)
LIST_KEYS = 100
SETTINGS = training(
    epochs=3,
    batch_size=512,
    learning_rate=2e-3,
    table_learning_rate=0.05,
    l2=30.0,
    numeric_l2=30.0,
    optimizer="adam",
    weight_decay=0.1,
    device="cuda",
)


def network(**changes):
    usual = {"backbone": "deepfm", "dim": 8, "hidden": (64, 32), "wide_scale": 0.3}
    return shape_of(**usual | {"buckets": (32, 32), "categorical": VOCABULARIES} | changes)


CLICKS = network()


def simulate(shape, count, seed):
    """Every input moves every label, and a twentieth of the numbers are missing."""
    random = np.random.default_rng(seed)
    sizes = np.array([shape.table_sizes[name] for name in shape.categorical], dtype=np.int64)
    ids = (np.cumsum(sizes) - sizes + sizes ** random.random((count, len(sizes))) - 1).astype(np.int32)
    numbers = random.random((count, len(shape.numeric)), np.float32)
    phases = np.arange(shape.labels)
    logits = np.sin(6 * numbers[:, :, None] + phases).sum(1) + np.sin(13.0 * ids[:, :, None] + phases).sum(1) - 1
    numbers[random.random(numbers.shape) < 0.05] = np.nan
    lists = ()
    if shape.lists:
        lengths = random.integers(4, size=count)
        keys = (sizes.sum() + random.integers(LIST_KEYS, size=lengths.sum())).astype(np.int32)
        lists = (Ragged.of_lengths(lengths, keys, np.ones(len(keys), np.float32)),)
        np.add.at(logits, lists[0].row_of_item(), np.sin(13.0 * keys[:, None] + phases))
    positive = random.logistic(size=logits.shape) < logits
    labels = positive.nonzero()[1].astype(np.int32)
    ragged_labels = Ragged.of_lengths(positive.sum(1), labels, np.ones(len(labels), np.float32))
    return Examples(Rows(numbers, ids, lists), ragged_labels, np.ones(count, np.float32))


def trainer_of(shape, settings, compiled=True):
    task = TASKS["click" if shape.labels == 1 else "segments"]
    rows, validation = simulate(shape, 40_000, seed=0), simulate(shape, 4000, seed=1)
    return Trainer(task, shape, settings, rows, validation, compiled=compiled)


def finish(trainer, shape):
    """Train to the end, and give the log loss on new rows as a share of the loss of a constant score."""
    list(trainer.epochs())
    rows = simulate(shape, 10_000, seed=2)
    logits = np.concatenate([*predict_logits(trainer.finish(), rows.rows)])
    targets = rows.targets(shape.labels)
    rates = targets.mean(0)
    constant = -(rates * np.log(rates) + (1 - rates) * np.log(1 - rates)).mean()
    return (np.logaddexp(0, logits) - targets * logits).mean() / constant


@pytest.fixture(autouse=True)
def forget_compilations():
    yield
    torch.compiler.reset()


CASES = {
    **{name: (network(backbone=name), {}) for name in get_args(Backbone)},
    **{name: (network(backbone=name, labels=5), {}) for name in get_args(SegmentForm)},
    "Muon, with a refit": (CLICKS, {"optimizer": "muon", "refit": True}),
    "small batches": (CLICKS, {"batch_size": 128}),
    "dropout": (network(dropout=0.2), {}),
    "sampled negatives": (CLICKS, {"negative_rate": 0.5}),
    "the printed AutoDis": (network(numeric_embedding="autodis_paper"), {}),
    "top k": (network(aggregation="top_k_sum"), {}),
    "scaled vectors": (network(numeric_embedding="norm"), {}),
    "a history": (replace(CLICKS, history=CLICKS.numeric[1:], ids_with_history=CLICKS.categorical[2:]), {}),
    "no numbers": (network(buckets=()), {}),
    "no categories": (network(categorical=()), {}),
    "clicks with a list": (network(lists=[LIST_KEYS]), {}),
    "segments with a list": (network(backbone="mlfm", labels=5, lists=[LIST_KEYS]), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_learns_as_much_as_a_cpu(case):
    shape, changes = CASES[case]
    on_gpu = trainer_of(shape, replace(SETTINGS, **changes))
    on_cpu = trainer_of(shape, replace(SETTINGS, **changes, device="cpu"))
    loss = finish(on_gpu, shape)
    assert (on_gpu.device.kind, on_gpu.device.compile_fault) == ("cuda", None)
    assert loss < 0.95
    assert loss == pytest.approx(finish(on_cpu, shape), rel=0.01)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_the_captured_step_gives_the_weights_of_the_eager_one(monkeypatch, optimizer, compiled):
    """In float32, so that only the order of sums differs. An epoch's last batch is short, and is not replayed."""
    monkeypatch.setattr(step, "has_bfloat16", lambda device: False)
    monkeypatch.setattr("adloom.trainers.loop.muon.has_bfloat16", lambda device: False)
    settings = replace(SETTINGS, epochs=2, batch_size=4096, optimizer=optimizer)
    captured = trainer_of(CLICKS, settings, compiled=compiled)
    list(captured.epochs())
    monkeypatch.setattr(fit, "make_step", lambda *parts, **options: step.TrainingStep(*parts))
    eager = trainer_of(CLICKS, settings)
    list(eager.epochs())
    # Adam gives a full step even to a gradient that is all rounding, so single weights differ.
    for name, weights in eager.state()["network"].items():
        assert (captured.state()["network"][name] - weights).norm() < 0.02 * weights.norm(), name


@pytest.mark.parametrize("width", [1, 17, 100])
@pytest.mark.parametrize("bags", [False, True])
def test_the_triton_table_step_is_the_plain_one_of_a_cpu(bags, width):
    results = []
    for device in map(torch.device, ("cuda", "cpu")):
        torch.manual_seed(0)
        table = IdTables(torch.randn(300, width)).to(device)
        table.start_training(rate=0.1, prior=Prior([100, 200], 5.0, device), shares=torch.rand(300).to(device))
        rows = table.optimizer
        assert rows.fused
        rows.fused = device.type == "cuda"
        rows.squares[7] = torch.inf
        for count in (5, 1005, 1005, 320):
            ids = (300 ** torch.rand(count) - 1).long().to(device)
            starts = torch.tensor([0, 2, 2, count - 1], device=device)
            scales = torch.randn(count).to(device)
            output = table.lookup_sums(ids, starts, scales) if bags else table.lookup(ids.view(-1, 5))
            if count == 320:  # a second lookup in the same step
                output = output * table.lookup(ids[:3]).sum(0)
            (output * torch.randn(output.shape).to(device)).sum().backward()
            table.step()
        results.append([table.weight, rows.squares, rows.prior.information])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5, check_device=False)


def test_rows_that_do_not_fit_on_the_card_are_streamed(monkeypatch):
    resident = finish(trainer_of(CLICKS, SETTINGS), CLICKS)
    monkeypatch.setattr(feed, "room_on", lambda device: 0)
    monkeypatch.setattr(feed, "WINDOW_VALUES", 30_000)
    assert finish(trainer_of(CLICKS, SETTINGS), CLICKS) == pytest.approx(resident, rel=0.01)


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_checkpoint_resumes_on_either_device(first, second, tmp_path):
    def save_in_the_second_epoch(trainer):
        if len(trainer.progress.epochs) == 1 and trainer.progress.steps < 40:
            torch.save(trainer.state(), tmp_path / "checkpoint")

    whole = trainer_of(CLICKS, replace(SETTINGS, device=first))
    losses = [epoch.validation_loss for epoch in whole.epochs(save_in_the_second_epoch)]
    resumed = trainer_of(CLICKS, replace(SETTINGS, device=second))
    resumed.restore(torch.load(tmp_path / "checkpoint", "cpu", weights_only=True))
    assert [epoch.validation_loss for epoch in resumed.epochs()] == pytest.approx(losses[1:], rel=0.005)


def test_a_gpu_continues_from_a_model_that_a_cpu_trained():
    earlier = trainer_of(CLICKS, replace(SETTINGS, device="cpu"))
    loss = finish(earlier, CLICKS)
    start = StartingPoint(copy.deepcopy(earlier.best_network().state_dict()), earlier.warm_state())
    new_rows = simulate(CLICKS, 5000, seed=3)
    continued = Trainer(TASKS["click"], CLICKS, replace(SETTINGS, epochs=1), new_rows, new_rows[:500], start=start)
    assert finish(continued, CLICKS) == pytest.approx(loss, rel=0.01)
