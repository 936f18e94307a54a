"""An average of recent weights, which scores better than the last ones."""

import copy

import torch
from torch import Tensor

from ..models.network import Network
from . import workers

RECENCY = 3

AverageState = tuple[int, dict[str, Tensor]]  # the number of updates, and the averaged weights


class WeightAverage:
    """The n-th update has a share of (RECENCY + 1) / (RECENCY + n), so the horizon grows with the training.

    If it is not enabled, it holds the weights of the last update.
    """

    def __init__(self, source: Network, *, enabled: bool) -> None:
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self._source = source
        self._enabled = enabled
        self._updates = 0

    @torch.no_grad()
    def update(self) -> None:
        self._updates += 1
        share = (RECENCY + 1) / (RECENCY + self._updates) if self._enabled else 1.0
        for average, current in zip(self.network.parameters(), self._source.parameters(), strict=True):
            average.lerp_(current, share)
        self._update_buffers(share)

    def state(self) -> AverageState:
        """Give the state for a checkpoint. Its tensors are those of the average, and change with it."""
        return self._updates, dict(self.network.state_dict())

    def restore(self, state: AverageState) -> None:
        self._updates, weights = state
        self.network.load_state_dict(weights)

    def _update_buffers(self, share: float) -> None:
        """Average the stored buffers too, such as BatchNorm's running statistics in a user's backbone."""
        buffers = stored_buffers(self._source)
        # Each worker's buffers have followed its own rows, and every worker must end with the same network.
        workers.copy_from_first(buffers)
        for average, current in zip(stored_buffers(self.network), buffers, strict=True):
            if current.is_floating_point():
                blended = average.lerp(current, share)
                average.copy_(torch.where(blended.isnan(), current, blended))  # a mask's infinities do not blend
            else:
                average.copy_(current)


def stored_buffers(network: Network) -> list[Tensor]:
    """List the buffers that are saved with the weights. The built-in networks have none."""
    stored = network.state_dict().keys()
    return [buffer for name, buffer in network.named_buffers() if name in stored]
