"""DeepFM (Guo et al., 2017): FNN beside a factorization machine on the same embeddings."""

from typing import Any

import torch
from torch import Tensor

from . import fnn


class PairSum(torch.autograd.Function):
    """Σ_{i<j} <e_i, e_j> = (‖Σ e_i‖² − Σ ‖e_i‖²) / 2, as (batch, 1).

    Its gradient is Σ e − e_i. Autograd would take five passes over the embeddings to find that.
    """

    @staticmethod
    def forward(ctx: Any, embeddings: Tensor) -> Tensor:
        total = embeddings.sum(1, keepdim=True)
        ctx.save_for_backward(embeddings, total)
        lengths = torch.linalg.vector_norm(embeddings.flatten(1), dim=1, keepdim=True).float()
        return (total.float().square().sum(2) - lengths.square()) / 2

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        embeddings, total = ctx.saved_tensors
        return (total - embeddings).mul_(gradients[0].to(embeddings.dtype).unsqueeze(2))


class Backbone(fnn.Backbone):
    wide = True

    def forward(self, embeddings: Tensor) -> Tensor:
        return super().forward(embeddings) + PairSum.apply(embeddings)
