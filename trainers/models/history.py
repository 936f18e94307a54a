"""The part of a click network that reads the history of ids. Its logit is added to the backbone's.

A history is many numbers that say much the same. As fields of the backbone, their pairs would only add noise.
"""

import torch
from torch import Tensor, nn

from .layers import mlp
from .numeric import numeric_embedding
from .shape import Shape

DIM = 8
HIDDEN = 128


class HistoryTower(nn.Module):
    """A first-order weight for each figure, and one hidden layer over the figures and the row's other fields."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.wide_scale = shape.architecture.wide_scale
        self.embedding = numeric_embedding(shape, shape.history, dim=DIM + 1)
        other_fields = len(shape.fields) - len(shape.history)
        inputs = len(shape.history) * DIM + other_fields * shape.architecture.dim
        self.layers = mlp([inputs, HIDDEN], shape.architecture.dropout)

    def forward(self, history: Tensor, others: Tensor) -> Tensor:
        """(batch, figures) and the (batch, other fields, dim) embeddings -> (batch, 1)."""
        embeddings, first_order = self.embedding(history).split([DIM, 1], dim=2)
        deep = self.layers(torch.cat([embeddings.flatten(1), others.flatten(1)], dim=1))
        return torch.add(deep.float(), first_order.sum(1), alpha=self.wide_scale)
