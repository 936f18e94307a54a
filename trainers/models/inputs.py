"""What a network takes: encoded rows, as tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...features.rows import Rows
from ..tables.id_tables import IdTables


class Bag(NamedTuple):
    """A list-valued field: row i holds `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Tensor  # (items,)
    weights: Tensor  # (items,)
    offsets: Tensor  # (batch + 1,)

    def row_of_item(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.ids.shape[0])

    def between(self, start: int, stop: int) -> "Bag":
        offsets = self.offsets[start : stop + 1]
        items = slice(int(offsets[0]), int(offsets[-1]))
        return Bag(self.ids[items], self.weights[items], offsets - offsets[0])


class Inputs(NamedTuple):
    """Packed by kind, as `Rows` is. The shape's `numeric`, `categorical` and `lists` name the places of each part."""

    numeric: Tensor  # (batch, numeric fields); NaN is missing
    ids: Tensor  # (batch, categorical fields), as rows of the stacked tables
    lists: tuple[Bag, ...] = ()

    @classmethod
    def of(cls, rows: Rows, device: torch.device | str = "cpu") -> "Inputs":
        def tensor(array: object) -> Tensor:
            return torch.as_tensor(array, device=device)

        lists = tuple(
            Bag(tensor(ragged.values).long(), tensor(ragged.weights), tensor(ragged.offsets)) for ragged in rows.lists
        )
        return cls(tensor(rows.numeric), tensor(rows.categorical).long(), lists)

    def between(self, start: int, stop: int) -> "Inputs":
        """Give the rows from `start` up to `stop`, without copying them."""
        lists = tuple(bag.between(start, stop) for bag in self.lists)
        return Inputs(self.numeric[start:stop], self.ids[start:stop], lists)


def all_ids(ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
    """Put the categorical fields' ids and every list's items into one vector."""
    return torch.cat([ids.flatten(), *(bag.ids for bag in lists)])


def look_up(tables: IdTables, ids: Tensor, lists: tuple[Bag, ...]) -> tuple[Tensor, list[Tensor]]:
    """Give the categorical fields' vectors, as (batch, fields, dim), and each list's weighted ones, as (items, dim)."""
    if not lists:
        return tables.lookup(ids), []
    sizes = [ids.numel(), *(bag.ids.shape[0] for bag in lists)]
    categorical, *list_items = tables.lookup(all_ids(ids, lists)).split(sizes)
    weighted = [items * bag.weights.unsqueeze(1) for items, bag in zip(list_items, lists, strict=True)]
    return categorical.view(*ids.shape, categorical.shape[1]), weighted
