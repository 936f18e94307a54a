"""DCN V2 (Wang et al., 2021), in its parallel form: DCN with cross layers `x0 ⊙ (W·x + b) + x`."""

from torch import Tensor, nn

from ..layers import Linear
from . import dcn


class Cross(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = Linear(width, width)

    def forward(self, first: Tensor, x: Tensor) -> Tensor:
        return first * self.mix(x) + x


class Backbone(dcn.Backbone):
    cross_layer = Cross
