"""Row-wise Adagrad that touches only the rows in the batch, and carries their L2."""

import torch
from torch import Tensor, nn

from . import workers

EPSILON = 1e-10


class TouchedRows:
    """Each occurrence of an id adds `λ/2 · ‖row‖² / count(id)` to the loss: over an epoch, plain L2 on every row.

    No step needs the distinct ids, so every shape is fixed and a CUDA graph can capture it.
    """

    def __init__(self, table: nn.Embedding | nn.EmbeddingBag, rate: float, penalty: Tensor) -> None:
        """`penalty` is λ / count, for each id."""
        table.sparse = True
        self.weight, self.rate = table.weight, rate
        self.penalty = penalty
        self.squares = torch.zeros_like(self.penalty)

    @torch.no_grad()
    def step(self) -> None:
        sparse, self.weight.grad = self.weight.grad, None
        if sparse is None:
            return
        ids, gradients = workers.gather_rows(sparse._indices()[0], sparse._values())
        gradients = self.weight.index_select(0, ids).mul_(self.penalty[ids].unsqueeze(1)).add_(gradients)
        self.squares.index_add_(0, ids, gradients.square().mean(1))
        gradients *= (-self.rate * (self.squares[ids] + EPSILON).rsqrt()).unsqueeze(1)
        self.weight.scatter_add_(0, ids.unsqueeze(1).expand_as(gradients), gradients)
