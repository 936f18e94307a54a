"""L2 strengths that each field learns for itself, by MacKay's evidence rule.

The right strength differs a hundredfold between fields: a rare id is mostly noise, a country is not,
and one number's effect is smooth where another's has spikes. After each epoch, a field's λ moves to

    λ = (how many of its rows the data determines) / Σ ‖row‖²,

where a row with Fisher information h is determined to the degree h / (h + λ).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

WEAKEST = 3.0
STRONGEST = 30_000.0
LARGEST_MOVE = 3.0  # a factor, per epoch
CAUTION = 1.75  # rows are fitted to the very gradients that measure h, which makes the rule's own λ too weak


class Prior:
    """The L2 strength of each row of a matrix, in groups that share one: an id table, or a numeric field's buckets.

    Its tensors change in place, because a captured CUDA graph holds their addresses.
    """

    def __init__(self, sizes: Sequence[int], strength: float | Sequence[float], device: torch.device) -> None:
        """`sizes` is the number of rows in each group. `strength` is one value to start from, or one per group."""
        self._sizes = list(sizes)
        by_group = torch.tensor(strength, dtype=torch.float32).expand(len(sizes))
        self.strengths = by_group.repeat_interleave(torch.tensor(sizes, dtype=torch.int64)).to(device)  # (rows,) λ
        self.information = torch.zeros_like(self.strengths)  # (rows,) h: Σ ‖gradient‖² since the last update

    def update(self, rows: Tensor) -> None:
        """Move each group's strength toward what the rule asks of the (rows, dim) weights."""
        groups = zip(
            self.strengths.split(self._sizes),
            self.information.split(self._sizes),
            rows.square().sum(1).split(self._sizes),
            strict=True,
        )
        for strengths, information, squared_lengths in groups:
            current = strengths[0].clone()
            determined_rows = (information / (information + current)).sum()
            wanted = CAUTION * determined_rows / squared_lengths.sum().clamp(min=1e-12)
            move = (wanted / current).sqrt().clamp(1 / LARGEST_MOVE, LARGEST_MOVE)  # halfway, on a log scale
            strengths.fill_((current * move).clamp(WEAKEST, STRONGEST))
        self.information.zero_()
