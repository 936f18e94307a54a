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


def gather_rows(ids: Tensor, sources: Tensor, scales: Tensor, gradients: Tensor) -> tuple[Tensor, ...]:
    """Every worker's touched rows, never the table. Lists make their number differ between workers."""
    if count() == 1:
        return ids, sources, scales, gradients
    sizes = ids.new_zeros(2, count())
    sizes[0, rank()], sizes[1, rank()] = len(ids), len(gradients)
    dist.all_reduce(sizes)
    occurrences, rows = sizes.tolist()
    own = ids, sources + sum(rows[: rank()]), scales
    return *(_gathered(tensor, occurrences) for tensor in own), _gathered(gradients, rows)


def _gathered(own: Tensor, sizes: list[int]) -> Tensor:
    padded = torch.cat([own, own.new_zeros(max(sizes) - len(own), *own.shape[1:])])
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded)
    return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
