"""IPNN (Qu et al., 2016): an MLP over the embeddings and the inner product of each pair of fields."""

import torch
from torch import Tensor, nn

from ...settings import Architecture
from ..layers import mlp


class Backbone(nn.Module):
    wide = False
    pairs: Tensor

    def __init__(self, fields: int, dim: int, settings: Architecture) -> None:
        super().__init__()
        first, second = torch.triu_indices(fields, fields, offset=1)
        self.register_buffer("pairs", first * fields + second, persistent=False)
        self.deep = mlp([fields * dim + len(first), *settings.hidden], settings.dropout)

    def forward(self, embeddings: Tensor) -> Tensor:
        products = (embeddings @ embeddings.transpose(1, 2)).flatten(1)
        chosen = products.gather(1, self.pairs.expand(products.shape[0], -1))
        return self.deep(torch.cat([embeddings.flatten(1), chosen], dim=1))
