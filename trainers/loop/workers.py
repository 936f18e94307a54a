"""What the workers of one training job exchange. With one worker, nothing is exchanged."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from ..tables.adagrad import Occurrences


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def sum_in_place(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the workers, in one message."""
    if count() == 1 or not tensors:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    totals = flat.split([tensor.numel() for tensor in tensors])
    for tensor, total in zip(tensors, totals, strict=True):
        tensor.copy_(total.view_as(tensor))


def sum_gradients(weights: Sequence[Tensor]) -> None:
    """Give every worker the sum of all workers' gradients."""
    if count() == 1:
        return
    gradients = []
    for weight in weights:
        if weight.grad is None:  # a user's backbone may skip a layer on this worker, and use it on another
            weight.grad = torch.zeros_like(weight)
        gradients.append(weight.grad)
    sum_in_place(gradients)


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by the first worker's."""
    if count() == 1:
        return
    for tensor in tensors:
        packed = tensor.contiguous()
        dist.broadcast(packed, src=0)
        tensor.copy_(packed)


def gather_occurrences(local: Occurrences) -> Occurrences:
    """Give every worker the ids and gradients of all workers' batches. The tables themselves never travel."""
    if count() == 1:
        return local
    # Lists make the sizes differ between workers.
    sizes = local.ids.new_zeros(2, count())
    sizes[0, rank()] = len(local.ids)
    sizes[1, rank()] = len(local.gradients)
    dist.all_reduce(sizes)
    id_counts, gradient_counts = sizes.tolist()
    earlier_gradients = sum(gradient_counts[: rank()])
    return Occurrences(
        ids=_gathered(local.ids, id_counts),
        sources=_gathered(local.sources + earlier_gradients, id_counts),
        scales=_gathered(local.scales, id_counts),
        gradients=_gathered(local.gradients, gradient_counts),
    )


def _gathered(local: Tensor, sizes: list[int]) -> Tensor:
    """Join every worker's tensor, whose lengths are `sizes`. `all_gather` needs them padded to one length."""
    padding = local.new_zeros(max(sizes) - len(local), *local.shape[1:])
    padded = torch.cat([local, padding])
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded)
    return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
