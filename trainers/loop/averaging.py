"""An average of recent weights, which scores better than the last ones."""

import copy

import torch
from torch import Tensor

from ..models.network import Network

RECENCY = 3


class WeightAverage:
    """The n-th update has a share of (RECENCY + 1) / (RECENCY + n), so the horizon grows with the training."""

    def __init__(self, source: Network, enabled: bool) -> None:
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self._source, self._enabled, self._updates = source, enabled, 0

    @torch.no_grad()
    def update(self) -> None:
        self._updates += 1
        share = (RECENCY + 1) / (RECENCY + self._updates) if self._enabled else 1.0
        for average, current in zip(self.network.parameters(), self._source.parameters(), strict=True):
            average.lerp_(current, share)

    def state(self) -> tuple[int, dict[str, Tensor]]:
        """Its tensors are those of the average, and change with it."""
        return self._updates, dict(self.network.state_dict())

    def restore(self, state: tuple[int, dict[str, Tensor]]) -> None:
        self._updates = state[0]
        self.network.load_state_dict(state[1])
