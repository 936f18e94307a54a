"""What a later run needs, beside the weights, to continue from a fitted network with a larger vocabulary."""

import numpy as np
import torch
from torch import Tensor, nn

from ..models.network import Network

OptimizerState = dict[str, Tensor]  # see `Optimizer.memory`
PER_ID = "id/"  # starts the names of tensors with a row for each id


def regrown(network: Network, memory: OptimizerState, sources: np.ndarray) -> tuple[dict[str, Tensor], OptimizerState]:
    """Id i starts from the row of the old id `sources[i]`.

    A new key's source is the shared id that it had until now, so no score changes before training does.
    Every source's first use is the old id itself. Later ones are new keys, which nothing has been learnt of.
    """
    rows, new = torch.from_numpy(sources).long(), torch.ones(len(sources), dtype=torch.bool)
    new[np.unique(sources, return_index=True)[1]] = False
    tables = {
        f"{n}.weight" for n, module in network.named_modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag)
    }
    weights = {name: tensor[rows] if name in tables else tensor for name, tensor in network.state_dict().items()}
    grown = {name: tensor[rows] if name.startswith(PER_ID) else tensor for name, tensor in memory.items()}
    for name, tensor in grown.items():
        if name.startswith((f"{PER_ID}counts", f"{PER_ID}squares")):
            tensor[new] = 0
    return weights, grown
