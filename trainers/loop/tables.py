"""Row-wise Adagrad that touches only the rows in the batch, and carries their L2."""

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
        self._pending, self._lookup = torch.zeros_like(shares), None
        self.fused = self._load_kernel()
        table.register_forward_hook(self._remember)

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
        touched = workers.gather_rows(ids, sources, scales, gradients)
        if self.fused:
            self._fused(*touched, fields=lookup.ids.shape[1:].numel())
        else:
            self._plain(*touched)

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

    def _fused(self, *touched: Tensor, fields: int) -> None:
        state = self.prior.strengths, self.shares, self.prior.information, self.squares
        tensors = [tensor.detach().contiguous() for tensor in (self.weight, *touched, *state)]
        if self.weight.is_cuda:
            from . import table_kernel_gpu

            table_kernel_gpu.update_rows(self.rate, EPSILON, *tensors, fields=max(fields, 1))
        else:
            from . import table_kernel_cpu

            table_kernel_cpu.update_rows(self.rate, EPSILON, *(tensor.numpy() for tensor in (*tensors, self._pending)))

    def _load_kernel(self) -> bool:
        """Compile the kernel now, and not inside the first epoch. Without it, the plain step does the same, slower."""
        no_ids = self.shares.new_zeros(0, dtype=torch.int64)
        try:
            self._fused(no_ids, no_ids, self.shares[:0], self.weight[:0], fields=1)
        except (ImportError, RuntimeError):  # a bare host may lack Numba, or the C compiler that Triton needs
            return False
        return True


def _squared_lengths(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=1)
    return lengths * lengths
