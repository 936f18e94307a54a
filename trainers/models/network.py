"""What the fit loop needs of any task's network, and how a network is called to score."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ...features.rows import Rows
from .inputs import Bag, Inputs

BLOCK_ROWS = 1024  # scored at once: enough to amortize the calls, and few enough to stay in cache


class Network(nn.Module):
    """A module from the three parts of `Inputs` to (batch, labels) logits. It keeps its id tables in `IdTables`."""

    bias: Tensor  # (labels,). Training starts it at each label's base rate.
    can_capture = True  # whether a GPU may replay its step as a CUDA graph
    can_compile = False  # whether `forward` is `embed_keys` and then `dense`, of which a GPU may compile the second

    def embed_keys(self, ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
        raise NotImplementedError

    def dense(self, numeric: Tensor, keyed: Tensor) -> Tensor:
        raise NotImplementedError


def blocks(rows: int) -> Iterator[slice]:
    """Cut a number of rows into the blocks that are scored at once."""
    return (slice(start, start + BLOCK_ROWS) for start in range(0, rows, BLOCK_ROWS))


def predict_logits(network: Network, encoded: Rows) -> Iterator[np.ndarray]:
    """Yield the (rows, labels) logits of each of `blocks`, in float32."""
    is_one_block = len(encoded) <= BLOCK_ROWS  # as a request usually is, which then needs no slicing
    for block in blocks(len(encoded)):
        with torch.inference_mode():
            logits = network(*Inputs.of(encoded if is_one_block else encoded[block]))
        yield logits.numpy()
