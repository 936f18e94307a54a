"""Trains FuxiCTR's DeepFM for one epoch, with its own loader and loop. Prints its rate and test AUC.

Numbers go in as log buckets, as in its published Criteo settings. It runs without a regularizer, which is faster.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from fuxictr.features import FeatureMap
from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
from fuxictr.pytorch.layers import FactorizationMachine, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel


class DeepFM(BaseModel):
    """From FuxiCTR's own layers, because its package leaves the model zoo out."""

    def __init__(self, features: FeatureMap, root: Path) -> None:
        super().__init__(features, verbose=0, model_root=str(root), metrics=["AUC"])
        self.table, self.machine = FeatureEmbedding(features, 16), FactorizationMachine(features)
        self.deep = MLP_Block(features.sum_emb_out_dim(), [400, 400, 400], output_dim=1)
        self.compile("adam", "binary_crossentropy", 1e-3)
        self.reset_parameters()

    def forward(self, batch: dict) -> dict:
        ids = self.get_inputs(batch)
        vectors = self.table(ids)
        return {"y_pred": self.output_activation(self.machine(ids, vectors) + self.deep(vectors.flatten(1)))}


folder, batch_size = Path(sys.argv[1]), 4096
frames = {name: pl.read_csv(folder / f"{name}.csv") for name in ("train", "test")}
bucket = pl.selectors.starts_with("n")
frames = {
    name: frame.with_columns(pl.when(bucket > 2).then(bucket.log().pow(2).floor()).otherwise(bucket))
    for name, frame in frames.items()
}
keys = {name: frames["train"][name].unique().drop_nulls() for name in frames["train"].columns[1:]}
for name, frame in frames.items():
    ids = {
        c: frame[c].replace_strict(known, range(1, len(known) + 1), default=0).to_numpy() for c, known in keys.items()
    }
    np.savez(folder / f"{name}.npz", click=frame["click"].to_numpy(), **ids)

features = [{name: {"source": "", "type": "categorical", "vocab_size": len(known) + 1}} for name, known in keys.items()]
description = {"dataset_id": "bench", "labels": ["click"], "features": features}
(folder / "feature_map.json").write_text(json.dumps(description))
feature_map = FeatureMap("bench", str(folder))
feature_map.load(str(folder / "feature_map.json"), {"embedding_dim": 16})

torch.manual_seed(0)
model = DeepFM(feature_map, folder)
train, test = (
    NpzDataLoader(feature_map, str(folder / f"{name}.npz"), batch_size, shuffle=name == "train", num_workers=0)
    for name in ("train", "test")
)
model._max_gradient_norm, model._total_steps, model._eval_steps, model._stop_training = 10.0, 0, 10**9, False
started = time.perf_counter()
model.train_epoch(train)
rate = len(frames["train"]) / (time.perf_counter() - started)
print(json.dumps({"rate": rate, "auc": model.evaluate(test)["AUC"], "ids": sum(map(len, keys.values()))}))
