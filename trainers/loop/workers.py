"""What workers exchange. With one worker, each function does nothing."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def sum_in_place(tensors: Sequence[Tensor]) -> None:
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def gather_rows(ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Every worker's touched rows, never the table. Lists make their number differ between workers."""
    if count() == 1:
        return ids, rows
    sizes = ids.new_zeros(count())
    sizes[rank()] = len(ids)
    dist.all_reduce(sizes)
    gathered = []
    for own in (ids, rows):
        padded = torch.cat([own, own.new_zeros(int(sizes.max()) - len(own), *own.shape[1:])])
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded)
        gathered.append(torch.cat([part[:size] for part, size in zip(parts, sizes.tolist(), strict=True)]))
    return gathered[0], gathered[1]
