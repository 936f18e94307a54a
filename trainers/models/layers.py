"""The dense layers that the networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..torch_private import onednn_linear

FIRST_LAYER_GAIN = 4.0  # L2 keeps embeddings small, and the usual start would take epochs to make up for that
MANY_ROWS = 512  # oneDNN compiles a kernel for each batch size, which smaller batches do not repay
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute x·Wᵀ + b, for many rows by oneDNN.

    In float32 torch calls MKL, which leaves AMD's AVX-512 unused. oneDNN is then twice as fast.
    """
    is_scoring_many_rows = x.shape[0] >= MANY_ROWS and not torch.is_grad_enabled()
    if is_scoring_many_rows and x.is_cpu and x.dtype == torch.float32 and _ONEDNN_PAYS:
        return onednn_linear(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Logit(nn.Linear):
    """A linear layer with one output."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # a sum is fused with the kernels around it, and a matrix product is not
            return (input * self.weight).sum(1, keepdim=True) + self.bias
        return super().forward(input)


def hidden_layers(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Build layers from `widths[0]` inputs to `widths[-1]` outputs, with a ReLU after each layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [Linear(inputs, outputs), nn.ReLU(inplace=True)]
        if dropout:
            layers.append(nn.Dropout(dropout))
    if layers:
        layers[0].get_parameter("weight").data *= FIRST_LAYER_GAIN
    return nn.Sequential(*layers)


def mlp(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Build hidden layers that end in one logit."""
    return nn.Sequential(*hidden_layers(widths, dropout), Logit(widths[-1]))
