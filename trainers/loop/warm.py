"""What a later run needs to continue from a fitted network, and how that grows with the vocabulary."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.network import Network
from ..tables.id_tables import id_tables_in, is_new_id

# What the optimizer has learnt, by the names below. Bundles store it, so the names are part of their format.
OptimizerState = dict[str, Tensor]
ID_COUNTS = "id/counts"  # (ids,) how often the epochs so far have met each id
EPOCH_ROWS = "rows"  # how many rows those epochs had


def table_key(name: str, index: int) -> str:
    """Name a part of the `state` of the network's `index`-th IdTables."""
    return f"id/{name}/{index}"


def autodis_key(index: int) -> str:
    """Name the L2 strengths of the network's `index`-th AutoDis."""
    return f"strengths/{index}"


class StartingPoint(NamedTuple):
    weights: dict[str, Tensor]
    optimizer: OptimizerState


def grown(network: Network, earlier: OptimizerState, id_sources: np.ndarray) -> StartingPoint:
    """Give the starting point of a network with larger tables, in which id i starts as the old id `id_sources[i]`.

    A new key's source is the shared id that it had until now, so no score changes before training does.
    """
    sources = torch.from_numpy(id_sources).long()
    weights = dict(network.state_dict())
    state = dict(earlier)
    state[ID_COUNTS] = earlier[ID_COUNTS][sources].masked_fill(is_new_id(sources), 0)
    for index, (weight_name, tables) in enumerate(id_tables_in(network).items()):
        table_state = {name: earlier[table_key(name, index)] for name in tables.STATE_NAMES}
        weights[weight_name], table_state = tables.grow(sources, table_state)
        state |= {table_key(name, index): tensor for name, tensor in table_state.items()}
    return StartingPoint(weights, state)
