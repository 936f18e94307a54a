"""Whether bfloat16 is fast here."""

import torch

from ..torch_private import cpu_has_bfloat16


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bfloat16()
