"""Each network against its paper's formula, written out as slow loops."""

import math
from dataclasses import replace
from itertools import combinations
from typing import get_args

import numpy as np
import pytest
import torch
from shapes import shape_of

from adloom.trainers import MLFM, AutoDis
from adloom.trainers.models.backbones.deepfm import PairSum
from adloom.trainers.models.click import ClickNetwork
from adloom.trainers.models.inputs import Bag
from adloom.trainers.models.numeric import LEVELS, Tabulated
from adloom.trainers.settings import Backbone


def scrambled(module, scale=0.5):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, scale)
    return module.eval().requires_grad_(False)


def aggregate(logits, meta, aggregation):
    weights = [math.exp(logit - max(logits)) for logit in logits]
    p = [weight / sum(weights) for weight in weights]  # eq. 6
    ranked = sorted(range(len(p)), key=lambda h: -logits[h])
    if aggregation == "weighted_average":
        return sum(p[h] * meta[h] for h in range(len(p)))  # eq. 10
    return meta[ranked[0]] if aggregation == "max" else sum(meta[h] for h in ranked[:2])  # eq. 8 and 9


@pytest.mark.parametrize("aggregation", ["weighted_average", "top_k_sum", "max"])
@pytest.mark.parametrize("paper", [True, False])
def test_autodis_follows_its_equations_with_h_and_temperature_per_field(paper, aggregation):
    buckets, taus = [5, 3], [0.3, 0.07]
    layer = scrambled(AutoDis(2, 4, buckets, taus, aggregation, top_k=2, paper=paper))
    x = torch.rand(6, 2)
    found = layer(x)
    for row, field in np.ndindex(6, 2):
        value, tau, logits = float(x[row, field]), taus[field], []
        for h in range(buckets[field]):
            w, centre = float(layer.slope[field, h]), h / (buckets[field] - 1)
            if paper:
                logits.append(w * value / tau)  # eq. 5
            else:
                logits.append((2 * centre * value - centre**2) / tau + w * value + float(layer.offset[field, h]))
        expected = aggregate(logits, layer.meta_embeddings()[field], aggregation)
        assert torch.allclose(found[row, field], expected, atol=1e-4)


def test_autodis_starts_with_buckets_that_tile_the_range_and_has_a_vector_for_missing():
    layer = AutoDis(1, 4, buckets=11)
    assert layer.weights(torch.linspace(0, 1, 11)[:, None])[0].argmax(0).tolist() == list(range(11))
    assert torch.equal(layer(torch.tensor([[torch.nan]]))[0], layer.missing)


def test_autodis_stays_in_float32_under_mixed_precision():
    layer, x = scrambled(AutoDis(3, 4)), torch.rand(9, 3)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(x)
    assert torch.equal(mixed, layer(x))


def test_the_table_of_levels_gives_the_values_and_gradients_of_autodis_itself():
    layer = scrambled(AutoDis(3, 4)).requires_grad_(True)
    x = torch.randint(LEVELS, (1000, 3)) / (LEVELS - 1)
    x[::7, 1] = torch.nan
    direct, tabulated = layer(x), Tabulated(layer, 3)(x)
    assert torch.allclose(direct, tabulated, atol=1e-4)
    gradients = [
        torch.autograd.grad(output.square().mean(), list(layer.parameters())) for output in (direct, tabulated)
    ]
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in zip(*gradients, strict=True))


@pytest.mark.parametrize("rank", [None, 2])
def test_mlfm_follows_the_posters_formula_in_both_forms(rank):
    fields, groups, labels = 2, 3, 4
    model = scrambled(MLFM(30, fields, labels, dim=5, lists=1, groups=groups, rank=rank))
    ids = torch.tensor([[0, 5], [1, 6], [2, 5]])
    bag = Bag(torch.tensor([10, 13, 14, 19, 12]), torch.tensor([1, 0.5, 2, 1, 3.0]), torch.tensor([0, 4, 4, 5]))
    found = model(ids, (bag,))
    v, total = model.table.weight, fields + groups
    w = model.linear.weight + v @ model.shared
    for row, label in np.ndindex(3, labels):
        active = [(int(i), field, 1.0) for field, i in enumerate(ids[row])]  # feature, field, value
        for item in range(bag.offsets[row], bag.offsets[row + 1]):
            active.append((int(bag.ids[item]), fields + int(bag.ids[item]) % groups, float(bag.weights[item])))
        expected = model.bias[label] + sum(w[i, label] * x for i, _, x in active)
        if rank:  # ½ Σ_k [(Σ_i q_ik·x_i)² − Σ_i (q_ik·x_i)²], with q_i the outer product of u[l, F(i)] and v_i
            q = torch.stack([torch.outer(model.strength[label, f], v[i]).flatten() * x for i, f, x in active])
            expected += model.pair_scale * (q.sum(0).square() - q.square().sum(0)).sum() / 2
        else:
            for (i, f, xi), (j, g, xj) in combinations(active, 2):
                r = model.pair_weights()[model.pairs.tolist().index(min(f, g) * total + max(f, g)), label]
                expected += r * (v[i] @ v[j]) * xi * xj
        assert float(found[row, label]) == pytest.approx(float(expected), abs=1e-4)
    model.freeze()
    assert torch.allclose(model(ids, (bag,)), found, atol=1e-4)


def test_mlfm_without_interactions_is_logistic_regression():
    model, ids = scrambled(MLFM(9, 2, 3, interactions=False)), torch.tensor([[0, 5], [2, 8]])
    one_hot = torch.zeros(2, 9).scatter(1, ids, 1.0)
    assert torch.allclose(model(ids), one_hot @ model.linear.weight + model.bias, atol=1e-6)


def test_both_modules_train_in_anyones_network_with_a_stock_optimizer():
    torch.manual_seed(0)
    numbers, model = AutoDis(1, 16), MLFM(4, 1, 1, vectors=1)
    x, ids = torch.rand(500, 1), torch.randint(4, (500, 1))
    y = ((x > 0.5) ^ (ids % 2 == 0)).float()  # no sum of first-order terms can give this
    optimizer = torch.optim.Adam([*numbers.parameters(), *model.parameters()], 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(ids, vectors=numbers(x)), y).backward()
        optimizer.step()
    assert ((model(ids, vectors=numbers(x)) > 0) == y).float().mean() > 0.95


def through(layers, x):
    for layer in layers:
        x = layer.weight @ x + layer.bias if isinstance(layer, torch.nn.Linear) else x.clamp(min=0)
    return x


def backbone_formula(name, net, e, first_order):
    x0, products = torch.cat(e), [a @ b for a, b in combinations(e, 2)]
    if name in ("dcn", "dcn_v2"):
        x = x0
        for layer in net.cross:
            x = x + (x0 * (x @ layer.weight) + layer.bias if name == "dcn" else x0 * through([layer.mix], x))
        return through([net.output], torch.cat([x, through(net.deep, x0)]))
    if name == "ipnn":
        return through(net.deep, torch.cat([x0, torch.stack(products)]))
    return through(net.deep, x0) + {"fnn": 0, "wide_deep": first_order, "deepfm": first_order + sum(products)}[name]


@pytest.mark.parametrize("name", get_args(Backbone))
def test_each_backbone_follows_its_formula(name):
    network = scrambled(ClickNetwork(shape_of(name, 3, hidden=(6, 4), buckets=[4], categorical=[5, 5], lists=[5])))
    numeric, ids = torch.rand(2, 1), torch.tensor([[1, 7], [2, 9]])
    bag = Bag(torch.tensor([11, 12, 14]), torch.tensor([1, 2, 1.0]), torch.tensor([0, 3, 3]))
    found, table = network(numeric, ids, (bag,)), network.table.weight
    for row in range(2):
        pooled = (table[11] + 2 * table[12] + table[14]) / math.sqrt(3) * (row == 0)
        rows = [network.numeric(numeric)[row, 0], *table[ids[row]], pooled]
        first_order = sum(vector[3:].sum() for vector in rows)
        expected = network.bias + backbone_formula(name, network.backbone, [vector[:3] for vector in rows], first_order)
        assert float(found[row]) == pytest.approx(float(expected), abs=1e-4)


def test_history_goes_through_a_tower_of_its_own_and_not_through_the_backbone():
    shape = shape_of("deepfm", 3, hidden=(6,), buckets=[4, 4, 4], categorical=[5])
    network = scrambled(ClickNetwork(replace(shape, history=shape.numeric[1:])))
    numeric, ids = torch.rand(1, 3), torch.tensor([[2]])
    own = [network.numeric(numeric[:, :1])[0, 0], network.table.weight[2]]
    embeddings = [vector[:3] for vector in own]
    backbone = backbone_formula("deepfm", network.backbone, embeddings, sum(vector[3] for vector in own))
    figures = network.history.embedding(numeric[:, 1:])[0]
    tower = through(network.history.layers, torch.cat([*figures[:, :-1], *embeddings])) + figures[:, -1].sum()
    assert float(network(numeric, ids)) == pytest.approx(float(network.bias + backbone + tower), abs=1e-4)


def test_the_written_out_gradient_of_the_pair_sum_is_autograds():
    e, upstream = torch.randn(5, 4, 3, requires_grad=True), torch.randn(5, 1)
    plain = sum((e[:, i] * e[:, j]).sum(1, keepdim=True) for i, j in combinations(range(4), 2))
    ours, theirs = (torch.autograd.grad(value, e, upstream)[0] for value in (PairSum.apply(e), plain))
    assert torch.allclose(ours, theirs, atol=1e-5)
