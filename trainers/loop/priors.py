"""L2 strengths that each field learns for itself, by MacKay's evidence rule.

The right strength differs a hundredfold between fields: a rare id is mostly noise, a country is not,
and one number's effect is smooth where another's has spikes. After each epoch, a field's λ moves to

    λ = (how many of its rows the data determines) / Σ ‖row‖²,

where a row with Fisher information h is determined to the degree h / (h + λ).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

BOUNDS = 3.0, 30_000.0
LARGEST_MOVE = 3.0  # a factor, per epoch
CAUTION = 1.75  # rows are fitted to the very gradients that measure h, which makes the rule's own λ too weak


class Prior:
    """Tensors change in place, because a captured CUDA graph holds their addresses."""

    def __init__(self, sizes: Sequence[int], strength: float, device: torch.device) -> None:
        """`sizes` is the number of rows in each field."""
        self._sizes = list(sizes)
        self.strengths = torch.full((sum(sizes),), float(strength), device=device)  # per row
        self.information = torch.zeros_like(self.strengths)  # Σ ‖gradient‖² since the last update

    def update(self, rows: Tensor) -> None:
        """`rows` is (rows, dim)."""
        tensors = (self.strengths, self.information, rows.square().sum(1))
        for strengths, information, squares in zip(*(tensor.split(self._sizes) for tensor in tensors), strict=True):
            old = strengths[0].clone()
            wanted = CAUTION * (information / (information + old)).sum() / squares.sum().clamp(min=1e-12)
            strengths.fill_((old * (wanted / old).sqrt().clamp(1 / LARGEST_MOVE, LARGEST_MOVE)).clamp(*BOUNDS))
        self.information.zero_()
