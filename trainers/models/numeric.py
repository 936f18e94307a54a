"""AutoDis's baselines, and the choice among numeric embeddings. All map (batch, fields) to (batch, fields, dim)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .autodis import AutoDis
from .shape import Shape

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
        buckets = (x + 1).nan_to_num().long()  # 0 is missing
        return nn.functional.embedding(buckets + self.starts, self.vectors)


class Tabulated(nn.Module):
    """Rounds values in [0, 1] to `LEVELS` levels, so that a large batch embeds each level once and looks it up.

    The cost of AutoDis then no longer grows with the batch, and with fixed weights it is one lookup.
    """

    grid: Tensor
    starts: Tensor

    def __init__(self, embedding: nn.Module, fields: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.frozen: Tensor | None = None  # ((LEVELS + 1) × fields, dim), once the weights are fixed
        levels = torch.cat([torch.arange(LEVELS) / (LEVELS - 1), torch.tensor([torch.nan])])  # the last is missing
        self.register_buffer("grid", levels.unsqueeze(1).repeat(1, fields), persistent=False)
        self.register_buffer("starts", torch.arange(fields), persistent=False)

    def freeze(self) -> None:
        """Embed every level once and for all, to score with weights that will not change."""
        self.frozen = self.embedding(self.grid).flatten(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = (x * (LEVELS - 1)).round()
        if self.frozen is None and x.shape[0] <= LEVELS:
            return self.embedding(levels / (LEVELS - 1))
        table = self.embedding(self.grid).flatten(0, 1) if self.frozen is None else self.frozen
        fields = x.shape[1]
        rows = torch.add(self.starts, levels.nan_to_num(LEVELS).long(), alpha=fields)  # field + level × fields
        # The gradient of `gather` is a parallel scatter, which is several times faster than that of a lookup.
        return table.gather(0, rows.view(-1, 1).expand(-1, table.shape[1])).unflatten(0, (-1, fields))


def numeric_embedding(shape: Shape, names: Sequence[str], *, dim: int, init_scale: float = 0.01) -> nn.Module:
    """Build the embedding that `model.numeric_embedding` names, for some numeric fields."""
    settings = shape.architecture
    fields = len(names)
    buckets = [shape.buckets[name] for name in names]
    if settings.numeric_embedding == "norm":
        return Norm(fields, dim, init_scale)
    if settings.numeric_embedding not in ("autodis", "autodis_paper"):
        return Buckets(buckets, dim, init_scale)
    autodis = AutoDis(
        fields,
        dim,
        buckets=buckets,
        temperature=[settings.field_temperature.get(name, settings.temperature) for name in names],
        aggregation=settings.aggregation,
        top_k=settings.top_k,
        paper=settings.numeric_embedding == "autodis_paper",
        init_scale=init_scale,
    )
    return autodis if autodis.paper else Tabulated(autodis, fields)
