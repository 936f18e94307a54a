"""DCN (Wang et al., 2017): cross layers `x0 · <w, x> + b + x` beside an MLP."""

import torch
from torch import Tensor, nn

from ...settings import Architecture
from ..layers import Logit, hidden_layers


class Cross(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, 1) * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return first * (x @ self.weight) + self.bias + x


class Backbone(nn.Module):
    wide = False
    cross_layer: type[nn.Module] = Cross

    def __init__(self, fields: int, dim: int, settings: Architecture) -> None:
        super().__init__()
        widths = [fields * dim, *settings.hidden]
        self.cross = nn.ModuleList(self.cross_layer(widths[0]) for _ in range(settings.cross_layers))
        self.deep = hidden_layers(widths, settings.dropout)
        self.output = Logit(widths[0] + widths[-1])

    def forward(self, embeddings: Tensor) -> Tensor:
        first = crossed = embeddings.flatten(1)
        for layer in self.cross:
            crossed = layer(first, crossed)
        return self.output(torch.cat([crossed, self.deep(first)], dim=1))
