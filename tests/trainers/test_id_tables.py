"""The owner of the id tables, and fields that share a table."""

import numpy as np
import polars as pl
import pytest
import torch
from shapes import training
from sklearn.metrics import roc_auc_score

from adloom.features.encoding.fitting import add_new_keys, fit_encoder
from adloom.features.encoding.frames import examples_of, rows_of
from adloom.features.encoding.scales import quantile
from adloom.features.settings import Fields
from adloom.features.sources.columns import LABEL
from adloom.trainers.loop.fit import Trainer
from adloom.trainers.models.network import predict_logits
from adloom.trainers.models.shape import Shape
from adloom.trainers.profile import MISSING, UNSEEN, Spread
from adloom.trainers.settings import ResolvedArchitecture
from adloom.trainers.tables.id_tables import IdTables
from adloom.trainers.tables.priors import Prior
from adloom.trainers.tasks import TASKS

FIELDS = Fields(categorical=("item", "slot"), lists=("history",))


def in_training(weight, *, rate=0.1, l2=0.0):
    tables = IdTables(weight.clone())
    tables.start_training(rate=rate, prior=Prior([len(weight)], l2, weight.device), shares=torch.ones(len(weight)))
    return tables


@pytest.mark.parametrize("fused", [True, False])
def test_every_lookup_of_a_step_gets_the_gradient_that_plain_autograd_gives(fused):
    def loss(tables):
        candidate = tables.lookup(torch.tensor([[0, 1], [1, 2]]))
        history = tables.lookup_sums(torch.tensor([2, 3, 3]), torch.tensor([0, 2]), torch.tensor([1.0, 2, -3]))
        other = tables.lookup(torch.tensor([4, 0]))
        tables.lookup(torch.tensor([5]))  # which the loss does not use
        return (candidate.sum(1) * history * other.sin()).sum()

    torch.manual_seed(0)
    weight = torch.randn(7, 3)
    plain, sparse = IdTables(weight.clone()), in_training(weight)
    sparse.optimizer.fused = fused
    loss(plain).backward(), loss(sparse).backward()
    sparse.step()
    assert plain.weight.grad[:5].abs().min() > 0
    step_sizes = 0.1 * (sparse.state()["squares"] + 1e-10).rsqrt().unsqueeze(1)
    torch.testing.assert_close(sparse.weight.data, weight - step_sizes * plain.weight.grad)
    assert torch.equal(sparse.weight[5:], weight[5:])

    stepped = sparse.weight.clone()
    sparse.step()
    assert torch.equal(sparse.weight, stepped)


def test_a_new_id_inherits_its_sources_row_and_l2_but_learns_at_the_full_rate():
    tables = IdTables(torch.arange(3.0).unsqueeze(1))
    state = {"squares": torch.tensor([4.0, 5, 6]), "strengths": torch.tensor([7.0, 8, 9])}
    weight, grown = tables.grow(torch.tensor([0, 1, 1, 1, 2]), state)
    assert weight.flatten().tolist() == [0, 1, 1, 1, 2]
    assert grown["squares"].tolist() == [4, 5, 0, 0, 6] and grown["strengths"].tolist() == [7, 8, 8, 8, 9]


def frame(items, histories, labels=None):
    lists = [[{"key": key, "weight": 1.0} for key in keys] for keys in histories]
    return pl.DataFrame({"item": items, "slot": "a", "history": lists, LABEL: labels or [0] * len(items)})


def shared_encoder(rows):
    return fit_encoder(rows.lazy(), len(rows), FIELDS, quantile, [], 2, 1000, shared_tables={"history": "item"})


def test_fields_that_share_a_table_count_their_keys_together_and_give_a_key_one_id():
    encoder = shared_encoder(frame(["a", "b", "rare"], [["b"], ["c", "c"], ["a"]]))
    assert encoder.table_sizes == {"item": 5, "slot": 3}
    keys = ["a", "b", "c", "rare"]
    raw = rows_of(frame(keys, [[key] for key in keys]), FIELDS)
    encoded = encoder.encode(raw)
    items = encoded.categorical[:, 0].tolist()
    assert items == encoded.lists[0].values.tolist() and len(set(items)) == 4
    assert encoded.categorical[0, 1] not in items  # "a" in another table
    assert encoder.unseen_keys("history", raw.lists[0].values).tolist() == [False, False, False, True]

    spread = Spread([], encoder)
    spread.add(raw, encoded, np.zeros((4, 1)))
    item, _, history = spread.fields.tolist()
    assert item == history and (item[MISSING], item[UNSEEN]) == (0, 1)

    grown, sources = add_new_keys(encoder, frame(["new"], [["new"]]).lazy(), min_count=2, cap=1000)
    assert grown.table_sizes == {"item": 6, "slot": 3} and sources.tolist() == [0, 1, 2, 3, 4, 1, 5, 6, 7]


@pytest.mark.parametrize(("task", "backbone"), [("click", "deepfm"), ("segments", "mlfm")])
def test_what_one_field_learns_of_a_key_reaches_the_fields_that_share_its_table(task, backbone):
    """Training meets the keys only as candidates, and the test only in histories."""
    keys = [f"k{index % 20}" for index in range(4000)]
    labels = [index % 2 for index in range(4000)]
    rows = frame([*keys, None], [*[[]] * 4000, ["rare"]], [*labels, 0])
    encoder = shared_encoder(rows)
    architecture = ResolvedArchitecture(backbone=backbone, dim=2, hidden=(), wide_scale=9, buckets=2, min_count=2)
    shape = Shape(
        architecture=architecture, fields=encoder.fields, buckets={}, table_sizes=encoder.table_sizes, labels=1
    )
    settings = training(epochs=2, batch_size=200, learning_rate=1e-4, table_learning_rate=0.1, device="cpu")
    examples = examples_of(encoder, FIELDS, ["score"], rows)
    trainer = Trainer(TASKS[task], shape, settings, examples, examples)
    list(trainer.epochs())
    unseen = frame(["unseen"] * 20, [[key] for key in keys[:20]])
    (logits,) = predict_logits(trainer.best_network(), encoder.encode(rows_of(unseen, FIELDS)))
    assert roc_auc_score(labels[:20], logits[:, 0]) == 1


def test_a_new_row_moves_no_further_than_its_l2_would_let_it():
    tables = in_training(torch.zeros(2, 3), rate=0.1, l2=1000.0)
    tables.optimizer.squares[1] = 4.0  # it has had steps before
    tables.optimizer.temper_new_rows()
    (0.5 * tables.lookup(torch.tensor([0, 1]))).sum().backward()
    tables.step()
    assert tables.weight[0].tolist() == pytest.approx([-0.5 / 1000] * 3, rel=1e-3)
    assert tables.weight[1].tolist() == pytest.approx([-0.1 * 0.5 / (4 + 0.25) ** 0.5] * 3, rel=1e-3)
