"""MLFM at the poster's size, beside its printed formulas and LR; and its top 10 on delicious, beside napkinXC."""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor, nn

from adloom.features.encoding.frames import labels_of, rows_of
from adloom.features.rows import Ragged
from adloom.features.sources.columns import LABEL
from adloom.serving import load_model
from adloom.serving.offline.evaluation import labelled_rows
from adloom.trainers.allocator import reuse_freed_memory
from adloom.trainers.metrics.probability import sigmoid
from adloom.trainers.metrics.scored import Scored
from adloom.trainers.metrics.segments import label_aucs, ranked_labels

from .accuracy import prepare
from .harness import adloom, peer, print_table, scratch, trained, write_project

FIELDS = 18
LABELS = 1098
DIM = 16
RANK = 4
BATCH = 1024
SIZES = [2, 3, 5, 8, 12, 24, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000, 40_000, 55_000, 66_096]  # 200,000
STARTS = np.cumsum([0, *SIZES[:-1]])
FORMS = ("mlfm", "mlfm_light")
NAMES = [f"f{field}" for field in range(FIELDS)]


def simulate(rows: int, seed: int) -> tuple[np.ndarray, Ragged]:
    """Draw ids, half by Zipf's law and half uniform so that nearly all occur, and about eight labels a row."""
    market, random = np.random.default_rng(0), np.random.default_rng(seed)
    vectors, tastes = market.normal(size=(sum(SIZES), 4)), market.normal(size=(8, LABELS))
    draws = random.random((rows, FIELDS))
    ids = STARTS + np.where(random.random((rows, 1)) < 0.5, np.power(SIZES, draws) - 1, draws * SIZES).astype(int)
    traits = np.hstack([vectors[ids].sum(1) / FIELDS**0.5, vectors[ids[:, 3]] * vectors[ids[:, 4]] / 2]) / 2
    blocks = [random.random((len(part), LABELS)) < sigmoid(part @ tastes - 5.5) for part in np.array_split(traits, 50)]
    found = sparse.vstack([sparse.csr_matrix(block) for block in blocks]).tocsr()
    return ids, Ragged(found.indptr, found.indices, np.ones(found.nnz, np.float32))


class Printed(nn.Module):
    """The poster's formulas, each label by itself, as batched tensor operations."""

    def __init__(self, form: str) -> None:
        super().__init__()
        self.form, self.bias = form, nn.Parameter(torch.full((LABELS,), -5.0))
        self.linear = nn.EmbeddingBag.from_pretrained(torch.zeros(sum(SIZES), LABELS), freeze=False, mode="sum")
        self.table = nn.Embedding.from_pretrained(torch.randn(sum(SIZES), DIM) * 0.1, freeze=False)
        self.strength = nn.Parameter(torch.randn(LABELS, FIELDS, RANK if form == "light" else FIELDS) * 0.1)

    def forward(self, ids: Tensor) -> Tensor:
        logits = self.bias + self.linear(ids)
        if self.form == "lr":
            return logits
        vectors = self.table(ids)
        if self.form == "full":
            return logits + torch.einsum("bfg,lfg->bl", vectors @ vectors.transpose(1, 2), self.strength.triu(1))
        summed = torch.einsum("lfh,bfd->blhd", self.strength, vectors).square().sum((2, 3))
        return logits + (summed - vectors.square().sum(2) @ self.strength.square().sum(2).t()) / 2


def train_printed(train: tuple[np.ndarray, Ragged], test: tuple[np.ndarray, Ragged]) -> dict[str, float]:
    torch.manual_seed(0)
    model, started = Printed("full"), time.perf_counter()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    for rows in torch.randperm(len(train[0])).split(BATCH):
        labels, targets = train[1][rows.numpy()], torch.zeros(len(rows), LABELS)
        targets[labels.row_of_item(), labels.values] = 1
        nn.functional.binary_cross_entropy_with_logits(model(torch.tensor(train[0][rows])), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    rate = len(train[0]) / (time.perf_counter() - started)
    scored = Scored.collect([""] * LABELS, len(test[0]), [(model(torch.tensor(test[0])).detach().numpy(), test[1])])
    return {
        "rate": rate,
        "auc": float(np.mean([area for area in label_aucs(scored) if area is not None])),
        "ids": sum(SIZES),
    }


def fastest(action: Callable[[], object]) -> float:
    with torch.inference_mode():
        return min(timeit.repeat(action, number=1, repeat=15))


def time_training(folder: Path, rows: int) -> None:
    """Train the printed formula and both forms of MLFM, which become versions 1 and 2 of the model "m"."""
    sizes = {"train": rows, "valid": 1000, "test": 10_000}
    parts = {name: simulate(count, seed) for seed, (name, count) in enumerate(sizes.items(), start=1)}
    for name, (ids, labels) in parts.items():
        label_lists = [row.tolist() for row in np.split(labels.values, labels.offsets[1:-1])]
        pl.DataFrame(ids, NAMES).with_columns(y=pl.Series(label_lists)).write_parquet(folder / f"{name}.parquet")
    model = {
        "task": "segments",
        "source": "train.parquet",
        "label": "y",
        "categorical": NAMES,
        "split": {"validation": "valid.parquet", "holdout": "test.parquet"},
        "model": {"min_count": 1},
        "train": {"epochs": 1, "batch_size": BATCH, "refit": False},
    }
    write_project(folder, models={"m": model})

    baseline = train_printed(parts["train"], parts["test"])
    results = {"the printed formula, dense Adam": baseline}
    for form in FORMS:
        results[f"`adloom train`, {form}"] = trained(folder, "train", f"model.backbone={form}")
    table = []
    for name, result in results.items():
        ratio = result["rate"] / baseline["rate"]
        table.append([name, f"{result['ids']:,}", f"{result['rate']:,.0f}", f"{ratio:.1f}×", f"{result['auc']:.4f}"])
    print_table(["training", "ids", "rows/s", "ratio", "macro AUC"], table)


def time_scoring(folder: Path) -> None:
    """Score one batch with the printed forms, and with the versions that `time_training` has left."""
    torch.set_num_threads(1)
    frame = pl.read_parquet(folder / "test.parquet")[:BATCH].select(NAMES)
    ids = torch.tensor(frame.to_numpy(order="c"))
    seconds = {}
    for form, title in (("lr", "one-vs-all LR"), ("light", "the printed lightweight form")):
        printed = Printed(form)
        printed.linear.weight.data.normal_()  # untouched zeros would all be one page of memory
        seconds[title] = fastest(partial(printed, ids))
    for version, form in enumerate(FORMS, start=1):
        bundle = load_model("m", version, folder).bundle
        encoded = bundle.encoder.encode(rows_of(frame.cast(pl.String), bundle.fields))
        inputs = torch.tensor(encoded.numeric), torch.tensor(encoded.categorical).long()
        seconds[f"adloom, {form}"] = fastest(partial(bundle.network, *inputs))
    lr, light, *_ = seconds.values()
    table = [
        [name, f"{time * 1000:.1f}", f"{time / lr:.2f}×", f"{light / time:.1f}×"] for name, time in seconds.items()
    ]
    print_table([f"scoring {BATCH:,} rows, one thread", "ms", "of LR's time", "faster than the printed form"], table)


def top_ten(folder: Path) -> None:
    prepare("delicious", folder)
    adloom(folder, "train")
    torch.set_num_threads(1)
    model = load_model("m", "latest", folder)
    table, bundle = model.bundle.manifest.recipe.table, model.bundle
    sets = [
        pl.concat(labelled_rows(model, model.source_files(str(folder / path), to_score=False)))
        for path in (table.source.path, str(table.split.holdout))
    ]
    for name, frame in zip(("train", "test"), sets, strict=True):
        (items,) = bundle.encoder.encode(rows_of(frame, bundle.fields)).lists
        sparse.save_npz(
            folder / name,
            sparse.csr_matrix(
                (items.weights, items.values, items.offsets), (len(frame), sum(bundle.encoder.vocabularies))
            ),
        )
    truth = labels_of(sets[0][LABEL], model.labels)
    sparse.save_npz(folder / "labels", sparse.csr_matrix((truth.weights, truth.values, truth.offsets)))
    rows = rows_of(sets[1], bundle.fields)
    ours = fastest(lambda: [sigmoid(ranked_labels(logits, 10)[1]) for logits in bundle.logits(rows)])
    theirs = peer("napkinxc_top_ten.py", folder)["seconds"]
    print_table(
        ["top 10 on delicious, one thread", "adloom", "napkinXC", "ratio"],
        [["rows/s", f"{len(rows) / ours:,.0f}", f"{len(rows) / theirs:,.0f}", f"{theirs / ours:.1f}×"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    reuse_freed_memory()  # as adloom does for itself, so that the printed forms gain from it too
    with scratch() as first, scratch() as second:
        time_training(first, parser.parse_args().rows)
        time_scoring(first)
        top_ten(second)


if __name__ == "__main__":
    main()
