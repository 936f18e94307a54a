"""The network that a shape describes, and how it is called to score."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
import torch

from ...features.rows import Rows
from ..settings import SegmentForm
from .click import ClickNetwork
from .inputs import Inputs
from .segments import SegmentNetwork
from .shape import Shape

Network = ClickNetwork | SegmentNetwork
BLOCK_ROWS = 1024  # scored at once: enough to amortize the calls, and few enough to stay in cache


def build_network(shape: Shape) -> Network:
    return (SegmentNetwork if shape.architecture.backbone in get_args(SegmentForm) else ClickNetwork)(shape)


def blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK_ROWS) for start in range(0, rows, BLOCK_ROWS))


def predict_logits(network: Network, encoded: Rows) -> Iterator[np.ndarray]:
    """(rows, labels) for each of `blocks`, in float32."""
    for block in blocks(len(encoded)):
        with torch.inference_mode():
            logits = network(*Inputs.of(encoded if len(encoded) <= BLOCK_ROWS else encoded[block]))
        yield logits.numpy()
