"""Trains DeepFM on TorchRec's CPU build for one epoch. Prints its rate and test AUC.

It reads the ids that `fuxictr_deepfm.py` saved. Its tables are FBGEMM's, with row-wise Adagrad fused into the backward
pass, and its MLP runs in bfloat16 where the processor has it, as adloom's does.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.modules.mlp import MLP
from torchrec.optim import RowWiseAdagrad

BATCH, DIM, WIDTH = 4096, 16, 20  # a row is an embedding and a first-order weight, padded to FBGEMM's multiple of 4
train, test = (dict(np.load(Path(sys.argv[1]) / f"{name}.npz")) for name in ("train", "test"))
names = [name for name in train if name != "click"]
sizes = [int(train[name].max()) + 1 for name in names]
torch.manual_seed(0)
configs = [
    EmbeddingBagConfig(name=name, feature_names=[name], embedding_dim=WIDTH, num_embeddings=size)
    for name, size in zip(names, sizes, strict=True)
]
tables = FusedEmbeddingBagCollection(configs, RowWiseAdagrad, {"lr": 0.01}, device=torch.device("cpu"))
for weights in tables.parameters():
    weights.data.uniform_(-0.01, 0.01)
deep = torch.nn.Sequential(MLP(len(names) * DIM, [400, 400, 400]), torch.nn.Linear(400, 1))
optimizer = torch.optim.Adam(deep.parameters(), 1e-3, fused=True)


def logits(ids: torch.Tensor) -> torch.Tensor:
    jagged = KeyedJaggedTensor(names, ids.t().flatten(), offsets=torch.arange(ids.numel() + 1))
    rows = tables(jagged).values().view(len(ids), len(names), WIDTH)
    vectors = rows[..., :DIM].contiguous()
    pairs = (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))) / 2
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        hidden = deep(vectors.flatten(1))
    return hidden.float().squeeze(1) + pairs + rows[..., DIM].sum(1)


def matrix(columns: dict) -> torch.Tensor:
    return torch.tensor(np.stack([columns[name] for name in names], 1)).long()


ids, clicks = matrix(train), torch.tensor(train["click"]).float()
started = time.perf_counter()
for batch in torch.randperm(len(ids)).split(BATCH):
    torch.nn.functional.binary_cross_entropy_with_logits(logits(ids[batch]), clicks[batch], reduction="sum").backward()
    optimizer.step()
    optimizer.zero_grad()
rate = len(ids) / (time.perf_counter() - started)
with torch.no_grad():
    scores = torch.cat([logits(part) for part in matrix(test).split(BATCH)])
print(json.dumps({"rate": rate, "auc": roc_auc_score(test["click"], scores), "ids": sum(sizes)}))
