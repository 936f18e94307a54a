"""AutoDis's baselines, and the choice among numeric embeddings. All map (batch, fields) to (batch, fields, dim)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..settings import Architecture
from .autodis import AutoDis

LEVELS = 256


class Norm(nn.Module):
    """One vector per field, times the value."""

    def __init__(self, fields: int, dim: int, init_scale: float) -> None:
        super().__init__()
        self.vector = nn.Parameter(torch.randn(fields, dim) * init_scale)
        self.missing = nn.Parameter(torch.randn(fields, dim) * init_scale)

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(-1)
        return torch.where(x.isnan(), self.missing, x.nan_to_num() * self.vector)


class Buckets(nn.Module):
    """One vector per bucket, and one for missing. The encoder has turned each value into its bucket's number."""

    starts: Tensor

    def __init__(self, buckets: Sequence[int], dim: int, init_scale: float) -> None:
        super().__init__()
        bounds = torch.tensor([0, *(count + 1 for count in buckets)]).cumsum(0)
        self.register_buffer("starts", bounds[:-1], persistent=False)
        self.vectors = nn.Parameter(torch.randn(int(bounds[-1]), dim) * init_scale)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.embedding((x + 1).nan_to_num().long() + self.starts, self.vectors)


class Tabulated(nn.Module):
    """Rounds values in [0, 1] to `LEVELS` levels, so that a large batch embeds each level once and looks it up.

    The cost of AutoDis then no longer grows with the batch, and with fixed weights it is one lookup.
    """

    grid: Tensor
    starts: Tensor

    def __init__(self, embedding: nn.Module, fields: int) -> None:
        super().__init__()
        self.embedding, self.frozen = embedding, None
        levels = torch.cat([torch.arange(LEVELS) / (LEVELS - 1), torch.tensor([torch.nan])])
        self.register_buffer("grid", levels.unsqueeze(1).repeat(1, fields), persistent=False)
        self.register_buffer("starts", torch.arange(fields), persistent=False)

    def freeze(self) -> None:
        self.frozen = self.embedding(self.grid).flatten(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = (x * (LEVELS - 1)).round()
        if self.frozen is None and x.shape[0] <= LEVELS:
            return self.embedding(levels / (LEVELS - 1))
        table = self.embedding(self.grid).flatten(0, 1) if self.frozen is None else self.frozen
        rows = torch.add(self.starts, levels.nan_to_num(LEVELS).long(), alpha=x.shape[1])
        # The gradient of `gather` is a parallel scatter, which is several times faster than that of a lookup.
        return table.gather(0, rows.view(-1, 1).expand(-1, table.shape[1])).unflatten(0, (-1, x.shape[1]))


def numeric_embedding(
    architecture: Architecture, names: Sequence[str], buckets: Sequence[int], dim: int, init_scale: float = 0.01
) -> nn.Module:
    kind = architecture.numeric_embedding
    if kind == "norm":
        return Norm(len(names), dim, init_scale)
    if kind not in ("autodis", "autodis_paper"):
        return Buckets(buckets, dim, init_scale)
    temperatures = [architecture.field_temperature.get(name, architecture.temperature) for name in names]
    aggregation, paper = architecture.aggregation, kind == "autodis_paper"
    autodis = AutoDis(len(names), dim, buckets, temperatures, aggregation, architecture.top_k, paper, init_scale)
    return autodis if paper else Tabulated(autodis, len(names))
