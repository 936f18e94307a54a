"""Muon (Jordan et al., 2024): momentum, made nearly orthogonal before each step.

torch's own always computes in bfloat16, which is many times slower on a processor without it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import has_bfloat16

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of this take every singular value to about 1
ADAM_RMS = 0.2  # steps are scaled to Adam's usual size, so that the two share learning rates


class Muon:
    def __init__(self, matrices: Sequence[Tensor], rate: float, decay: float) -> None:
        self._matrices = list(matrices)
        self._velocities = [torch.zeros_like(matrix) for matrix in matrices]
        self._rate, self._decay = rate, decay
        self._dtype = torch.bfloat16 if has_bfloat16(matrices[0].device) else torch.float32

    @torch.no_grad()
    def step(self) -> None:
        for matrix, velocity in zip(self._matrices, self._velocities, strict=True):
            assert matrix.grad is not None
            direction = matrix.grad.lerp(velocity.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)  # Nesterov's
            size = self._rate * ADAM_RMS * max(matrix.shape) ** 0.5
            matrix.mul_(1 - self._rate * self._decay).add_(_orthogonal(direction.to(self._dtype)), alpha=-size)

    def state(self) -> list[Tensor]:
        return self._velocities


def _orthogonal(matrix: Tensor) -> Tensor:
    tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], QUINTIC
    x = matrix.t() if tall else matrix
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.t()
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.t() if tall else x
