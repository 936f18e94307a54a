"""MLFM (Pavlovski et al.): many labels from one factorization machine.

For label l: `bias[l] + Σ_i w[i,l]·x_i + Σ_{i<j} r[l,F(i),F(j)] · <v_i, v_j> · x_i·x_j`.

The dot products do not depend on the label. They are computed once per row, summed by pair of
fields, and multiplied by one (pairs × labels) matrix.

w[i,l] is learnt as a weight of its own plus `<v_i, a_l>`, through which labels share what they learn.

>>> model = MLFM(ids=100, fields=3, labels=7)
>>> model(torch.randint(100, (32, 3))).shape
torch.Size([32, 7])
"""

import torch
from torch import Tensor, nn

from ..tables.id_tables import IdTables
from .inputs import Bag, all_ids, look_up
from .layers import linear

LIST_PAIR_SCALE = 0.1  # a list has many pairs, which would otherwise outrun the first-order weights


class MLFM(nn.Module):
    """`fields` categorical fields and `lists` list-valued ones draw on one range of `ids`.

    A list's keys are dealt by id into `groups` fields, which keep the pairs inside them.
    `vectors` more fields arrive already embedded, as numbers do from AutoDis.
    With `rank`, this is the lightweight form: `r[l,f,g] = <u[l,f], u[l,g]>`.
    With `interactions=False`, it is one-vs-all logistic regression.
    """

    pairs: Tensor

    def __init__(
        self,
        ids: int,
        fields: int,
        labels: int,
        dim: int = 16,
        *,
        lists: int = 0,
        groups: int = 1,
        vectors: int = 0,
        rank: int | None = None,
        interactions: bool = True,
        init_scale: float = 0.03,
    ) -> None:
        super().__init__()
        self.groups = groups
        self.rank = rank
        self.pair_scale = LIST_PAIR_SCALE if lists else 1.0
        self.frozen: Tensor | None = None  # (labels, terms), once the weights are fixed

        self.bias = nn.Parameter(torch.zeros(labels))
        self.linear = IdTables(torch.zeros(ids, labels))  # each id's own part of w
        self.vector_linear = nn.Parameter(torch.zeros(vectors * dim, labels))
        self.table = IdTables(torch.randn(ids, dim) * init_scale) if interactions else None  # v

        single_fields = vectors + fields
        all_fields = single_fields + lists * groups
        first, second = torch.triu_indices(all_fields, all_fields)
        is_pair = (first < second) | (first >= single_fields)  # only a list has pairs inside one field
        # Each pair's place in a flattened (fields, fields) matrix.
        self.register_buffer("pairs", (first * all_fields + second)[is_pair], persistent=False)
        if interactions:
            self.shared = nn.Parameter(torch.zeros(dim, labels))  # a
            strength = torch.randn(labels, all_fields, rank) * 0.1 if rank else torch.zeros(len(self.pairs), labels)
            self.strength = nn.Parameter(strength)  # u in the lightweight form, and otherwise r

    def forward(self, ids: Tensor, lists: tuple[Bag, ...] = (), vectors: Tensor | None = None) -> Tensor:
        """ids (batch, fields) and vectors (batch, vectors, dim) -> logits (batch, labels)."""
        first_order = self._first_order(ids, lists)
        # Everything else is a vector of terms that all labels share, times one matrix.
        terms = []
        if vectors is not None:
            terms.append(vectors.flatten(1))
        if self.table is not None:
            terms += self._sums_and_pairs(self.table, ids, lists, vectors)
        if not terms:
            return first_order + self.bias
        if self.frozen is None:  # mixed precision would round a bias that is inside the product
            return first_order + self.bias + torch.cat(terms, dim=1) @ self._term_weights()
        return linear(torch.cat(terms, dim=1), self.frozen, self.bias).add_(first_order)

    def pair_weights(self) -> Tensor:
        """Give r, as (pairs, labels)."""
        if not self.rank:
            return self.strength * self.pair_scale
        products = self.strength @ self.strength.transpose(1, 2)  # (labels, fields, fields)
        return products.flatten(1).index_select(1, self.pairs).t() * self.pair_scale

    def freeze(self) -> None:
        """Compute the terms' matrix once and for all, to score with weights that will not change."""
        self.frozen = self._term_weights().t().contiguous()

    def _term_weights(self) -> Tensor:
        """Give the (terms, labels) weights: of the embedded fields, of Σ v_i·x_i, and of the pairs."""
        weights: list[Tensor] = [self.vector_linear]
        if self.table is not None:
            weights += [self.shared, self.pair_weights()]
        return torch.cat(weights)

    def _first_order(self, ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
        """Sum each id's own weights times its value, as (batch, labels)."""
        batch, fields = ids.shape
        if not fields and len(lists) == 1:
            (bag,) = lists
            return self.linear.lookup_sums(bag.ids, bag.offsets[:-1], bag.weights)
        # In one lookup, each row has a bag for its categorical fields and one for each list.
        starts = [torch.arange(batch, device=ids.device) * fields]
        earlier_ids = ids.numel()
        for bag in lists:
            starts.append(bag.offsets[:-1] + earlier_ids)
            earlier_ids += bag.ids.shape[0]
        values = torch.cat([self.bias.new_ones(ids.numel()), *(bag.weights for bag in lists)]) if lists else None
        sums = self.linear.lookup_sums(all_ids(ids, lists), torch.cat(starts), values)
        return sums.unflatten(0, (len(starts), -1)).sum(0) if lists else sums

    def _sums_and_pairs(
        self, table: IdTables, ids: Tensor, lists: tuple[Bag, ...], vectors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Give Σ v_i·x_i, as (batch, dim), and Σ <v_i, v_j>·x_i·x_j in each pair of fields, as (batch, pairs)."""
        categorical, list_items = look_up(table, ids, lists)
        single = categorical if vectors is None else torch.cat([vectors, categorical], dim=1)
        field_sums = [single]  # each (batch, some fields, dim)
        field_squares = [categorical.new_zeros(single.shape[:2])] if lists else []  # each (batch, some fields)
        for items, bag in zip(list_items, lists, strict=True):
            sums, squares = self._by_group(items, bag)
            field_sums.append(sums)
            field_squares.append(squares)
        parts = [part for part in field_sums if part.shape[1]] or field_sums
        pooled = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)  # joining one part would copy it
        products = pooled @ pooled.transpose(1, 2)  # (batch, fields, fields)
        if lists:  # ‖Σ v‖² counts each inner pair twice, and each feature with itself
            products.diagonal(dim1=1, dim2=2).sub_(torch.cat(field_squares, dim=1)).mul_(0.5)
        return pooled.sum(1), products.flatten(1).index_select(1, self.pairs)

    def _by_group(self, items: Tensor, bag: Bag) -> tuple[Tensor, Tensor]:
        """Deal a list's (items, dim) into groups. Give Σ v·x, (batch, groups, dim), and Σ ‖v·x‖², (batch, groups)."""
        slots = (bag.offsets.shape[0] - 1) * self.groups
        slot_of_item = bag.row_of_item() * self.groups + bag.ids % self.groups
        sums = items.new_zeros(slots, items.shape[1]).scatter_add_(0, slot_of_item[:, None].expand_as(items), items)
        squares = items.new_zeros(slots).index_add_(0, slot_of_item, torch.linalg.vector_norm(items, dim=1).square())
        return sums.unflatten(0, (-1, self.groups)), squares.view(-1, self.groups)
