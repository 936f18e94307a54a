"""What a network takes."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...features.rows import Rows


class Bag(NamedTuple):
    """A list-valued field: row i holds `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Tensor
    weights: Tensor
    offsets: Tensor  # (batch + 1,)

    def row_of_item(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.ids.shape[0])


class Inputs(NamedTuple):
    numeric: Tensor  # (batch, numeric fields); NaN is missing
    ids: Tensor  # (batch, categorical fields), all fields in one range of ids
    lists: tuple[Bag, ...] = ()

    @classmethod
    def of(cls, rows: Rows, device: torch.device | str = "cpu") -> "Inputs":
        def tensor(array: object) -> Tensor:
            return torch.as_tensor(array, device=device)

        lists = tuple(Bag(tensor(r.values).long(), tensor(r.weights), tensor(r.offsets)) for r in rows.lists)
        return cls(tensor(rows.numeric), tensor(rows.categorical).long(), lists)

    def between(self, start: int, stop: int) -> "Inputs":
        lists = []
        for ids, weights, offsets in self.lists:
            offsets = offsets[start : stop + 1]
            items = slice(int(offsets[0]), int(offsets[-1]))
            lists.append(Bag(ids[items], weights[items], offsets - offsets[0]))
        return Inputs(self.numeric[start:stop], self.ids[start:stop], tuple(lists))


def all_ids(ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
    return torch.cat([ids.flatten(), *(bag.ids for bag in lists)])


def look_up(table: torch.nn.Embedding, ids: Tensor, lists: tuple[Bag, ...]) -> tuple[Tensor, list[Tensor]]:
    """(batch, fields, dim) for the categorical fields, and (items, dim) per list, times each item's weight.

    One lookup serves them all, because the optimizer follows one lookup of each table per step.
    """
    if not lists:
        return table(ids), []
    single, *items = table(all_ids(ids, lists)).split([ids.numel(), *(bag.ids.shape[0] for bag in lists)])
    weighted = [vectors * bag.weights.unsqueeze(1) for vectors, bag in zip(items, lists, strict=True)]
    return single.view(*ids.shape, table.embedding_dim), weighted
