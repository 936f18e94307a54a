"""Row-wise Adagrad that touches only the rows in the batch, and carries their L2."""

import torch
from torch import Tensor, nn

from . import workers
from .priors import Prior

EPSILON = 1e-10


class TouchedRows:
    """Each occurrence of an id adds `λ/2 · ‖row‖² / count(id)` to the loss: over an epoch, plain L2 on every row.

    No step needs the distinct ids, so every shape is fixed and a CUDA graph can capture it.
    """

    def __init__(self, table: nn.Embedding | nn.EmbeddingBag, rate: float, prior: Prior, shares: Tensor) -> None:
        """`shares` is the part of its id's λ that one occurrence carries."""
        table.sparse = True
        self.weight, self.rate, self.prior, self.shares = table.weight, rate, prior, shares
        self.squares = torch.zeros_like(shares)

    @torch.no_grad()
    def step(self) -> None:
        sparse, self.weight.grad = self.weight.grad, None
        if sparse is None:
            return
        ids, gradients = workers.gather_rows(sparse._indices()[0], sparse._values())
        self.prior.information.index_add_(0, ids, _squared_lengths(gradients))
        penalty = self.prior.strengths.index_select(0, ids) * self.shares.index_select(0, ids)
        gradients = gradients.addcmul_(self.weight.index_select(0, ids), penalty.unsqueeze(1))
        self.squares.index_add_(0, ids, _squared_lengths(gradients), alpha=1 / gradients.shape[1])
        gradients *= (-self.rate * (self.squares.index_select(0, ids) + EPSILON).rsqrt()).unsqueeze(1)
        self.weight.scatter_add_(0, ids.unsqueeze(1).expand_as(gradients), gradients)


def _squared_lengths(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=1)
    return lengths * lengths
