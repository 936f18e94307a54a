"""FNN (Zhang et al., 2016): an MLP over the concatenated embeddings."""

from torch import Tensor, nn

from ...settings import Architecture
from ..layers import mlp


class Backbone(nn.Module):
    wide = False

    def __init__(self, fields: int, dim: int, settings: Architecture) -> None:
        super().__init__()
        self.deep = mlp([fields * dim, *settings.hidden], settings.dropout)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.deep(embeddings.flatten(1))
