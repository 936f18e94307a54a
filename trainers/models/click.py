"""The click network: one embedding table for all keyed fields, a numeric embedding, and a backbone."""

from importlib import import_module

import torch
from torch import Tensor, nn

from .inputs import Bag, look_up
from .numeric import numeric_embedding
from .shape import Shape


class ClickNetwork(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        settings = shape.architecture
        assert settings.dim
        fields, ids = len(shape.numeric) + len(shape.vocabularies), sum(shape.vocabularies)
        module = import_module(f".backbones.{settings.backbone}", __package__)
        self.backbone = module.Backbone(fields, settings.dim, settings)
        # A row is an embedding, followed by its first-order weight if the backbone is wide.
        self.dim, width = settings.dim, settings.dim + self.backbone.wide
        self.wide_scale = settings.wide_scale or 1.0  # bundles of format 1 have none
        self.table = nn.Embedding(ids, width, _weight=torch.empty(ids, width).normal_(0, 1e-3))
        self.numeric = numeric_embedding(settings, shape.numeric, shape.buckets, width) if shape.numeric else None
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, numeric: Tensor, ids: Tensor, lists: tuple[Bag, ...] = ()) -> Tensor:
        """Logits, (batch, 1)."""
        return self.dense(numeric, self.embed_keys(ids, lists))

    def embed_keys(self, ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
        """One vector for each categorical field and each list, as (batch, keyed fields, width)."""
        keyed, items = look_up(self.table, ids, lists)
        for vectors, bag in zip(items, lists, strict=True):
            total = keyed.new_zeros(ids.shape[0], vectors.shape[1]).index_add(0, bag.row_of_item(), vectors)
            pooled = total * bag.offsets.diff().clamp(min=1).rsqrt().unsqueeze(1)  # so length does not set the scale
            keyed = torch.cat([keyed, pooled.unsqueeze(1)], dim=1)
        return keyed

    def dense(self, numeric: Tensor, keyed: Tensor) -> Tensor:
        """All that follows the table: the part that can be compiled."""
        fields = keyed if self.numeric is None else torch.cat([self.numeric(numeric), keyed], dim=1)
        if not self.backbone.wide:
            return self.backbone(fields).float() + self.bias
        embeddings, first_order = fields.split([self.dim, 1], dim=2)
        return self.backbone(embeddings.contiguous()).float() + torch.add(
            self.bias, first_order.sum(1), alpha=self.wide_scale
        )
