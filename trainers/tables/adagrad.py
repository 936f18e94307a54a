"""Row-wise Adagrad that touches only the rows in the batch, and carries their L2."""

from typing import NamedTuple

import torch
from torch import Tensor

from .priors import Prior

EPSILON = 1e-10


class Occurrences(NamedTuple):
    """The ids in a batch, with repeats. Occurrence i has the gradient `scales[i] · gradients[sources[i]]`."""

    ids: Tensor  # (occurrences,)
    sources: Tensor  # (occurrences,)
    scales: Tensor  # (occurrences,)
    gradients: Tensor  # (outputs, width). All ids of a summed bag share one output.


class RowAdagrad:
    """Each occurrence of an id adds `λ/2 · ‖row‖² / count(id)` to the loss. Over an epoch, that is plain L2.

    No update needs the distinct ids, so every shape is fixed and a CUDA graph can capture it.
    """

    def __init__(self, weight: Tensor, *, rate: float, prior: Prior, shares: Tensor) -> None:
        """`shares` is, for each id, the part of its λ that one occurrence carries."""
        self.weight = weight
        self.rate = rate
        self.prior = prior
        self.shares = shares
        self.squares = torch.zeros_like(shares)  # (ids,) Adagrad's sum of squared gradients
        self._pending_penalties = torch.zeros_like(shares)  # scratch space of the CPU's kernel
        self.fused = self._load_kernel()

    def update(self, occurrences: Occurrences, *, columns: int = 1) -> None:
        """Take one step. If the ids were a matrix with a column for each field, `columns` says how many it had."""
        if self.fused:
            self._update_with_kernel(occurrences, columns)
        else:
            self._update_with_torch(occurrences)

    def temper_new_rows(self) -> None:
        """Keep the steps of rows that have had none to gradient / λ, which is as far as their L2 would let them go.

        Adagrad's first step has the full size, however weak the gradient. In a single pass, nothing would undo it.
        """
        tempered = (self.rate * self.prior.strengths).square()
        self.squares.copy_(torch.where(self.squares == 0, tempered, self.squares))

    def _update_with_torch(self, occurrences: Occurrences) -> None:
        """Do what the kernels do, in torch's own operations. This is their definition."""
        ids = occurrences.ids
        gradients = occurrences.gradients.index_select(0, occurrences.sources)  # (occurrences, width)
        gradients *= occurrences.scales.unsqueeze(1)
        self.prior.information.index_add_(0, ids, _squared_lengths(gradients))

        penalties = self.prior.strengths.index_select(0, ids) * self.shares.index_select(0, ids)
        gradients.addcmul_(self.weight.index_select(0, ids), penalties.unsqueeze(1))
        self.squares.index_add_(0, ids, _squared_lengths(gradients), alpha=1 / gradients.shape[1])

        step_sizes = -self.rate * (self.squares.index_select(0, ids) + EPSILON).rsqrt()
        gradients *= step_sizes.unsqueeze(1)
        self.weight.scatter_add_(0, ids.unsqueeze(1).expand_as(gradients), gradients)

    def _update_with_kernel(self, occurrences: Occurrences, columns: int) -> None:
        state = self.prior.strengths, self.shares, self.prior.information, self.squares
        tensors = [tensor.detach().contiguous() for tensor in (self.weight, *occurrences, *state)]
        if self.weight.is_cuda:
            from . import kernel_gpu

            kernel_gpu.update_rows(self.rate, EPSILON, *tensors, fields=columns)
        else:
            from . import kernel_cpu

            arrays = [tensor.numpy() for tensor in (*tensors, self._pending_penalties)]
            kernel_cpu.update_rows(self.rate, EPSILON, *arrays)

    def _load_kernel(self) -> bool:
        """Compile the kernel now, and not inside the first epoch. Say whether that worked."""
        no_ids = self.shares.new_zeros(0, dtype=torch.int64)
        nothing = Occurrences(ids=no_ids, sources=no_ids, scales=self.shares[:0], gradients=self.weight[:0])
        try:
            self._update_with_kernel(nothing, columns=1)
        except (ImportError, RuntimeError):  # a bare host may lack Numba, or the C compiler that Triton needs
            return False
        return True


def _squared_lengths(rows: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(rows, dim=1)
    return lengths * lengths
