"""DeepFM (Guo et al., 2017): FNN beside a factorization machine on the same embeddings."""

from torch import Tensor

from . import fnn


class Backbone(fnn.Backbone):
    wide = True

    def forward(self, embeddings: Tensor) -> Tensor:
        # Σ_{i<j} <e_i, e_j> = (‖Σ e_i‖² − Σ ‖e_i‖²) / 2
        pairs = (embeddings.sum(1).square().sum(1) - embeddings.square().sum((1, 2))) / 2
        return super().forward(embeddings) + pairs.unsqueeze(-1)
