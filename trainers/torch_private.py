"""Every use of a private name of torch. `tests/trainers/test_torch_private.py` fails if an upgrade changes one."""

import torch
from torch import Tensor


def cpu_has_bfloat16() -> bool:
    """Say whether the processor multiplies bfloat16 matrices natively."""
    return torch.cpu._is_avx512_bf16_supported()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute x·Wᵀ + b with oneDNN. The public `linear` gives no choice of library."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target. On a GPU, tensors of one type take a single launch."""
    torch._foreach_copy_(targets, sources)


def cause_of_compile_error(error: Exception) -> Exception:
    """Unwrap the exception that `torch.compile` puts around a compiler's own error."""
    return getattr(error, "inner_exception", error)
