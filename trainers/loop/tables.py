"""Row-wise Adagrad that touches only the rows in the batch, and carries their L2."""

from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import workers
from .priors import Prior

EPSILON = 1e-10
Table = nn.Embedding | nn.EmbeddingBag


class Lookup(NamedTuple):
    ids: Tensor
    output: Tensor  # a leaf, whose gradient is that of the rows
    starts: Tensor | None  # of each bag, which is one row of the output
    scales: Tensor | None


class TouchedRows:
    """Each occurrence of an id adds `λ/2 · ‖row‖² / count(id)` to the loss: over an epoch, plain L2 on every row.

    No step needs the distinct ids, so every shape is fixed and a CUDA graph can capture it.
    """

    def __init__(self, table: Table, rate: float, prior: Prior, shares: Tensor) -> None:
        """`shares` is the part of its id's λ that one occurrence carries. From here on, autograd stops at the table."""
        self.weight, self.rate, self.prior, self.shares = table.weight.requires_grad_(False), rate, prior, shares
        self.squares = torch.zeros_like(shares)
        self.fused = not shares.is_cuda and _has_numba()
        self._pending, self._lookup = torch.zeros_like(shares), None
        table.register_forward_hook(self._remember)
        if self.fused:  # loads the kernel now, and not inside the first epoch
            none = torch.zeros(0, dtype=torch.int64)
            self._fused(none, none, shares[:0], self.weight[:0])

    @torch.no_grad()
    def step(self) -> None:
        lookup, self._lookup = self._lookup, None
        if lookup is None or lookup.output.grad is None:
            return
        ids, gradients = lookup.ids.flatten(), lookup.output.grad.reshape(-1, self.weight.shape[1])
        sources = torch.arange(len(gradients), device=ids.device)
        if lookup.starts is not None:
            sizes = lookup.starts.diff(append=lookup.starts.new_full((1,), len(ids)))
            sources = sources.repeat_interleave(sizes, output_size=len(ids))
        scales = gradients.new_ones(len(ids)) if lookup.scales is None else lookup.scales
        (self._fused if self.fused else self._plain)(*workers.gather_rows(ids, sources, scales, gradients))

    def _remember(self, _table: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if torch.is_grad_enabled():
            starts, scales = inputs[1:] or (None, None)
            self._lookup = Lookup(inputs[0], output.requires_grad_(), starts, scales)

    def _plain(self, ids: Tensor, sources: Tensor, scales: Tensor, gradients: Tensor) -> None:
        gradients = gradients.index_select(0, sources).mul_(scales.unsqueeze(1))
        self.prior.information.index_add_(0, ids, _squared_lengths(gradients))
        penalty = self.prior.strengths.index_select(0, ids) * self.shares.index_select(0, ids)
        gradients = gradients.addcmul_(self.weight.index_select(0, ids), penalty.unsqueeze(1))
        self.squares.index_add_(0, ids, _squared_lengths(gradients), alpha=1 / gradients.shape[1])
        gradients *= (-self.rate * (self.squares.index_select(0, ids) + EPSILON).rsqrt()).unsqueeze(1)
        self.weight.scatter_add_(0, ids.unsqueeze(1).expand_as(gradients), gradients)

    def _fused(self, *touched: Tensor) -> None:
        from .table_kernel import update_rows

        state = self.prior.strengths, self.shares, self.prior.information, self.squares, self._pending
        arrays = [tensor.detach().contiguous().numpy() for tensor in (self.weight, *touched, *state)]
        update_rows(self.rate, EPSILON, *arrays)


def _has_numba() -> bool:
    """A bare GPU host may lack it. The CPU then takes the plain step, which is the same and slower."""
    try:
        import_module("numba")
    except ImportError:
        return False
    return True


def _squared_lengths(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=1)
    return lengths * lengths
