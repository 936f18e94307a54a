"""The click network: id tables for the keyed fields, an embedding for the numeric ones, and a backbone over both."""

from importlib import import_module

import torch
from torch import Tensor, nn

from ..tables.id_tables import IdTables
from .history import HistoryTower
from .inputs import Bag, look_up
from .network import Network
from .numeric import numeric_embedding
from .shape import Shape
from .user_backbone import UserBackbone

TABLE_INIT_SCALE = 1e-3


class ClickNetwork(Network):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.backbone = _build_backbone(shape)
        # A user's code may branch on its data, which a CUDA graph cannot replay.
        self.can_capture = self.can_compile = shape.code is None
        self.dim = shape.architecture.dim
        self.wide_scale = shape.architecture.wide_scale
        # A field's vector is its embedding, followed by its first-order weight if the backbone is wide.
        width = self.dim + 1 if self.backbone.wide else self.dim
        self.table = IdTables(torch.empty(shape.ids, width).normal_(0, TABLE_INIT_SCALE))
        own_numeric = [name for name in shape.numeric if name not in shape.history]
        self.numeric_fields = len(own_numeric)
        self.numeric = numeric_embedding(shape, own_numeric, dim=width) if own_numeric else None
        self.history = HistoryTower(shape) if shape.history else None
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, numeric: Tensor, ids: Tensor, lists: tuple[Bag, ...] = ()) -> Tensor:
        """Compute the logits, as (batch, 1)."""
        return self.dense(numeric, self.embed_keys(ids, lists))

    def embed_keys(self, ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
        """Give one vector for each categorical field and each list, as (batch, keyed fields, width)."""
        keyed, list_items = look_up(self.table, ids, lists)
        for items, bag in zip(list_items, lists, strict=True):
            sums = keyed.new_zeros(ids.shape[0], items.shape[1]).index_add(0, bag.row_of_item(), items)
            lengths = bag.offsets.diff().clamp(min=1)
            pooled = sums * lengths.rsqrt().unsqueeze(1)  # so that a list's length does not set its scale
            keyed = torch.cat([keyed, pooled.unsqueeze(1)], dim=1)
        return keyed

    def dense(self, numeric: Tensor, keyed: Tensor) -> Tensor:
        """Compute all that follows the tables: (batch, numeric fields) and `embed_keys`' result -> (batch, 1)."""
        own, history = numeric[:, : self.numeric_fields], numeric[:, self.numeric_fields :]
        embeddings = keyed if self.numeric is None else torch.cat([self.numeric(own), keyed], dim=1)
        logits = self.bias
        if self.backbone.wide:
            embeddings, first_order = embeddings.split([self.dim, 1], dim=2)
            logits = torch.add(logits, first_order.sum(1), alpha=self.wide_scale)
        if self.history:
            logits = logits + self.history(history, embeddings)
        return self.backbone(embeddings.contiguous()).float() + logits


def _build_backbone(shape: Shape) -> nn.Module:
    settings = shape.architecture
    fields = len(shape.fields) - len(shape.history)
    if shape.code:
        return UserBackbone(settings.backbone, shape.code, fields=fields, dim=settings.dim, options=settings.options)
    module = import_module(f".backbones.{settings.backbone}", __package__)
    return module.Backbone(fields, settings.dim, settings)
