"""The MLP that every backbone has."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

FIRST_LAYER_GAIN = 4.0  # L2 keeps embeddings small, and the usual start would take epochs to make up for that


def hidden_layers(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """From `widths[0]` inputs to `widths[-1]` outputs, with a ReLU after each layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True), *([nn.Dropout(dropout)] if dropout else [])]
    if layers:
        layers[0].get_parameter("weight").data *= FIRST_LAYER_GAIN
    return nn.Sequential(*layers)


def mlp(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Hidden layers, and then one logit."""
    return nn.Sequential(*hidden_layers(widths, dropout), nn.Linear(widths[-1], 1))
