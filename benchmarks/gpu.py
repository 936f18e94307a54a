"""Checks and times the fit loop on generated shards of Criteo's shape, beside a tuned dense PyTorch loop.

It needs only torch and NumPy, so it runs on a bare GPU host: `python -m benchmarks.gpu`, in a checkout.
"""

import argparse
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

# Stands in for installing adloom, with all that its other parts depend on.
sys.modules.setdefault("adloom", types.ModuleType("adloom")).__path__ = [str(Path(__file__).parents[1])]

from adloom.features.rows import Examples, Field, Ragged, Rows
from adloom.trainers.loop.device import choose_device, first_sentence
from adloom.trainers.loop.fit import Trainer
from adloom.trainers.metrics.auc import auc
from adloom.trainers.models.network import predict_logits
from adloom.trainers.models.shape import Shape
from adloom.trainers.settings import ResolvedArchitecture, ResolvedTraining
from adloom.trainers.tasks import TASKS

SIZES = np.array([4, 10, 24, 100, 300, 600, 1500, 3000, 6000, 15_000] * 2 + [100_000, 150_000] + [250_000] * 4)
NUMBERS = 13  # numeric fields
DIM = 16
BATCH = 4096
LEVELS = 32  # buckets of each number, in the dense loop


def generate(rows: int, seed: int) -> Examples:
    random = np.random.default_rng(seed)
    ids = (np.cumsum(SIZES) - SIZES + SIZES ** random.random((rows, len(SIZES))) - 1).astype(np.int32)
    numbers = random.random((rows, NUMBERS), np.float32)
    effects = np.sin(ids * 12.9898)
    logits = (
        0.25 * np.sin(6 * numbers).sum(1) + 0.2 * effects.sum(1) + 0.3 * (effects[:, :4] * effects[:, 10:14]).sum(1)
    )
    clicked = random.logistic(size=rows) < logits - 1.5
    labels = Ragged.of_lengths(clicked, np.zeros(clicked.sum(), np.int32), np.ones(clicked.sum(), np.float32))
    return Examples(Rows(numbers, ids), labels, np.ones(rows, np.float32))


class Result(NamedTuple):
    rate: float  # rows/s in the second epoch, since the first may compile
    first_epoch_s: float  # compilation included
    scores: np.ndarray


def criteo_shape(backbone: str) -> Shape:
    architecture = ResolvedArchitecture(
        backbone=backbone, dim=DIM, hidden=(400, 400, 400), wide_scale=0.3, buckets=128, min_count=1
    )
    buckets = {f"I{index}": architecture.buckets for index in range(NUMBERS)}
    table_sizes = {f"C{index}": size for index, size in enumerate(SIZES.tolist())}
    fields = [Field(name, "numeric", table=None) for name in buckets]
    fields += [Field(name, "categorical", table=name) for name in table_sizes]
    return Shape(architecture=architecture, fields=tuple(fields), buckets=buckets, table_sizes=table_sizes, labels=1)


def ours(backbone: str, device: str, train: Examples, test: Examples, *, compiled: bool) -> Result:
    settings = ResolvedTraining(
        epochs=2,
        batch_size=BATCH,
        learning_rate=1e-3,
        table_learning_rate=0.01,
        l2=1000.0,
        numeric_l2=300.0,
        optimizer="adam",
        weight_decay=0.0,
        refit=False,
        device=device,
    )
    validation = generate(10_000, seed=2)
    trainer = Trainer(TASKS["click"], criteo_shape(backbone), settings, train, validation, compiled=compiled)
    first, second = trainer.epochs()
    print(f"adloom's {backbone} trained on {trainer.device}.", file=sys.stderr)
    scores = np.concatenate([*predict_logits(trainer.best_network(), test.rows)])[:, 0]
    return Result(second.rows / second.seconds, first.seconds, scores)


class DenseDeepFM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        rows = int(SIZES.sum()) + NUMBERS * LEVELS
        width = (NUMBERS + len(SIZES)) * DIM
        self.table = nn.Embedding.from_pretrained(torch.randn(rows, DIM + 1) * 1e-3, freeze=False)
        layers = [part for inputs in (width, 400, 400) for part in (nn.Linear(inputs, 400), nn.ReLU())]
        self.deep = nn.Sequential(*layers, nn.Linear(400, 1))

    def forward(self, ids: Tensor) -> Tensor:
        vectors, first_order = self.table(ids).split([DIM, 1], dim=2)
        pairs = (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
        with torch.autocast(ids.device.type, torch.bfloat16, cache_enabled=False):
            hidden = self.deep(vectors.flatten(1))
        return hidden.float()[:, 0] + pairs + first_order.sum((1, 2))


def compiled_if_possible(model: nn.Module, ids: Tensor) -> Callable[[Tensor], Tensor]:
    """Compiling needs a C compiler, which a bare host may lack."""
    try:
        compiled = torch.compile(model)
        compiled(ids).sum().backward()
    except Exception as error:
        print(f"The dense loop runs uncompiled: {first_sentence(error)}.", file=sys.stderr)
        return model
    finally:
        model.zero_grad()
    return compiled


def dense(device: str, train: Examples, test: Examples) -> Result:
    """Train the peer: one table, dense Adam, bfloat16, and on a GPU torch.compile and a CUDA graph.

    Its scores are those of its better epoch.
    """

    def bucketed(rows: Rows) -> Tensor:
        levels = (rows.numeric * LEVELS).astype(int) + SIZES.sum() + np.arange(NUMBERS) * LEVELS
        return torch.tensor(np.hstack([rows.categorical, levels]), device=device)

    cuda = device == "cuda"
    ids = bucketed(train.rows)
    clicks = torch.tensor(train.targets(1)[:, 0], device=device)
    batch = torch.arange(BATCH, device=device)  # the rows of the next step, at an address that the graph holds
    scores = []
    model = DenseDeepFM().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True, capturable=cuda)
    ends = [time.perf_counter()]  # of the setup, and then of each epoch
    forward = compiled_if_possible(model, ids[batch]) if cuda else model

    def step() -> None:
        nn.functional.binary_cross_entropy_with_logits(forward(ids[batch]), clicks[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()

    if cuda:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):  # to warm up
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        step = graph.replay
    for _ in range(2):
        started = time.perf_counter()
        for rows in torch.randperm(len(ids), device=device)[: len(ids) // BATCH * BATCH].split(BATCH):
            batch.copy_(rows)
            step()
        batch.cpu()  # waits for the device
        ends.append(time.perf_counter())
        rate = len(ids) // BATCH * BATCH / (ends[-1] - started)
        scores.append(model(bucketed(test.rows)).detach().cpu().numpy())
    return Result(rate, ends[1] - ends[0], max(scores, key=lambda epoch: auc(epoch, test.targets(1)[:, 0] > 0)))


def main() -> None:
    chosen = choose_device("auto")
    device = chosen.kind
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000 if device == "cuda" else 200_000)
    parser.add_argument("--backbones", nargs="*", default=["deepfm"])
    arguments = parser.parse_args()
    train = generate(arguments.rows, seed=0)
    test = generate(50_000, seed=1)
    truth = test.targets(1)[:, 0] > 0
    results = {"dense PyTorch": dense(device, train, test)}
    for name in arguments.backbones:
        results[f"adloom, {name}"] = ours(name, device, train, test, compiled=False)
        if device == "cuda":
            results[f"adloom, {name}, compiled"] = ours(name, device, train, test, compiled=True)
    print(f"| on {chosen} | rows/s | ratio | first epoch, s | AUC |\n|{' --- |' * 5}")
    for name, (rate, first_epoch_s, scores) in results.items():
        ratio = rate / results["dense PyTorch"].rate
        print(f"| {name} | {rate:,.0f} | {ratio:.2f}× | {first_epoch_s:.1f} | {auc(scores, truth):.4f} |")
    if device == "cuda":
        on_gpu, on_cpu = (ours("deepfm", kind, train[:300_000], test, compiled=False) for kind in ("cuda", "cpu"))
        gap = auc(on_gpu.scores, truth) - auc(on_cpu.scores, truth)
        print(f"On 300,000 rows, the GPU's AUC is {gap:+.4f} against the CPU's.")
        sys.exit(int(abs(gap) > 0.005))


if __name__ == "__main__":
    main()
