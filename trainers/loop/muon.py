"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal before each step.

torch's own always computes in bfloat16, which is many times slower on a processor without it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import has_bfloat16

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.7750, 2.0315
ROUNDS = 5
ADAM_RMS = 0.2  # steps are scaled to Adam's usual size, so that the two share learning rates


class Muon:
    def __init__(self, matrices: Sequence[Tensor], rate: float, decay: float) -> None:
        self._matrices = list(matrices)
        self._velocities = [torch.zeros_like(matrix) for matrix in matrices]
        self._rate = rate
        self._decay = decay
        self._dtype = torch.bfloat16 if has_bfloat16(matrices[0].device) else torch.float32

    @torch.no_grad()
    def step(self) -> None:
        """Update the matrices that have a gradient."""
        for matrix, velocity in zip(self._matrices, self._velocities, strict=True):
            if matrix.grad is None:
                continue
            velocity.lerp_(matrix.grad, 1 - MOMENTUM)
            direction = matrix.grad.lerp(velocity, MOMENTUM)  # Nesterov's momentum
            step_size = self._rate * ADAM_RMS * max(matrix.shape) ** 0.5
            matrix.mul_(1 - self._rate * self._decay)
            matrix.add_(_orthogonalized(direction.to(self._dtype)), alpha=-step_size)

    def state(self) -> list[Tensor]:
        return self._velocities


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Take every singular value to about 1, by the Newton-Schulz iteration x ← a·x + (b·G + c·G²)·x, with G = x·xᵀ."""
    a, b, c = QUINTIC
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.t() if is_tall else matrix  # so that G is the smaller square
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = x @ x.t()
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, polynomial, x, beta=a)
    return x.t() if is_tall else x
