"""A network's weights as a safetensors file."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..infra.errors import AdloomError
from .allocator import reuse_freed_memory
from .models.mlfm import MLFM
from .models.network import Network
from .models.numeric import Tabulated
from .models.shape import Shape
from .models.user_backbone import UserBackbone
from .tasks import Task


def save_network(network: Network, file: Path) -> None:
    """Store a network that has finished training."""
    for module in network.modules():
        if isinstance(module, UserBackbone):
            module.record_probe()
    save_tensors(network.state_dict(), file)


def load_network(task: Task, shape: Shape, file: Path) -> Network:
    """Load a network for scoring. The weights stay mapped from their file, so processes on one machine share them."""
    reuse_freed_memory()
    with torch.random.fork_rng(devices=[]):  # building draws initial weights, which must not move the caller's seed
        network = task.network(shape)
    try:
        network.load_state_dict(safetensors.torch.load_file(file), assign=True)
    except RuntimeError as error:
        raise AdloomError(
            f'The stored weights do not fit the backbone "{shape.architecture.backbone}". If a package that it uses '
            f"has changed, install the earlier release or train again. {' '.join(str(error).split())}"
        ) from error
    network.eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, Tabulated | MLFM):
            module.freeze()
        elif isinstance(module, UserBackbone):
            module.check_probe()
    return network


def save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    """Store tensors by name. safetensors refuses tied and transposed weights, so those are copied first."""
    separate = {}
    storages = set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = (tensor.clone() if storage in storages else tensor).contiguous()
        storages.add(storage)
    safetensors.torch.save_file(separate, file)
