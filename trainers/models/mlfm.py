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
        self.groups, self.rank, self.frozen = groups, rank, None
        self.bias = nn.Parameter(torch.zeros(labels))
        self.linear = nn.EmbeddingBag(ids, labels, mode="sum", _weight=torch.zeros(ids, labels))
        self.vector_linear = nn.Parameter(torch.zeros(vectors * dim, labels))
        self.table = nn.Embedding(ids, dim, _weight=torch.randn(ids, dim) * init_scale) if interactions else None

        single, total = vectors + fields, vectors + fields + lists * groups
        first, second = torch.triu_indices(total, total)
        kept = (first < second) | (first >= single)  # only a list has pairs inside one field
        self.register_buffer("pairs", (first * total + second)[kept], persistent=False)
        self.scale = LIST_PAIR_SCALE if lists else 1.0
        if interactions:
            self.shared = nn.Parameter(torch.zeros(dim, labels))  # a
            self.strength = nn.Parameter(
                torch.randn(labels, total, rank) * 0.1 if rank else torch.zeros(len(self.pairs), labels)
            )

    def forward(self, ids: Tensor, lists: tuple[Bag, ...] = (), vectors: Tensor | None = None) -> Tensor:
        """ids (batch, fields) and vectors (batch, vectors, dim) -> logits (batch, labels)."""
        first_order, terms = self._first_order(ids, lists), [] if vectors is None else [vectors.flatten(1)]
        terms += [] if self.table is None else self._pooled(self.table, ids, lists, vectors)
        if not terms:
            return first_order + self.bias
        if self.frozen is None:  # mixed precision would round a bias that is inside the product
            return first_order + self.bias + torch.cat(terms, dim=1) @ self._term_weights()
        return linear(torch.cat(terms, dim=1), self.frozen, self.bias).add_(first_order)

    def pair_weights(self) -> Tensor:
        """r, as (pairs, labels)."""
        if not self.rank:
            return self.strength * self.scale
        return (self.strength @ self.strength.transpose(1, 2)).flatten(1).index_select(1, self.pairs).t() * self.scale

    def freeze(self) -> None:
        """For scoring with weights that will not change."""
        self.frozen = self._term_weights().t().contiguous()

    def _term_weights(self) -> Tensor:
        """(terms, labels): of the embedded fields, of Σ v_i·x_i, and of the pairs."""
        return torch.cat([self.vector_linear, *([] if self.table is None else [self.shared, self.pair_weights()])])

    def _first_order(self, ids: Tensor, lists: tuple[Bag, ...]) -> Tensor:
        batch, fields = ids.shape
        if not fields and len(lists) == 1:
            return self.linear(lists[0].ids, lists[0].offsets[:-1], lists[0].weights)
        starts, weights, used = [torch.arange(batch, device=ids.device) * fields], [], ids.numel()
        for bag in lists:
            starts.append(bag.offsets[:-1] + used)
            weights.append(bag.weights)
            used = used + bag.ids.shape[0]
        values = torch.cat([self.bias.new_ones(ids.numel()), *weights]) if lists else None
        sums = self.linear(all_ids(ids, lists), torch.cat(starts), values)
        return sums.unflatten(0, (len(starts), -1)).sum(0) if lists else sums

    def _pooled(
        self, table: nn.Embedding, ids: Tensor, lists: tuple[Bag, ...], vectors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Σ v_i·x_i, as (batch, dim), and Σ <v_i, v_j>·x_i·x_j over i < j in each pair of fields, as (batch, pairs)."""
        batch = ids.shape[0]
        single, items = look_up(table, ids, lists)
        fields = [single if vectors is None else torch.cat([vectors, single], dim=1)]
        own = [single.new_zeros(fields[0].shape[:2])] if lists else []  # Σ ‖v_i·x_i‖² inside each field
        for weighted, bag in zip(items, lists, strict=True):
            slot, slots = bag.row_of_item() * self.groups + bag.ids % self.groups, batch * self.groups
            sums = weighted.new_zeros(slots, weighted.shape[1]).scatter_add_(
                0, slot[:, None].expand_as(weighted), weighted
            )
            squares = weighted.new_zeros(slots).index_add_(0, slot, torch.linalg.vector_norm(weighted, dim=1).square())
            fields.append(sums.unflatten(0, (-1, self.groups)))
            own.append(squares.view(-1, self.groups))
        filled = [part for part in fields if part.shape[1]] or fields
        pooled = filled[0] if len(filled) == 1 else torch.cat(filled, dim=1)  # joining one part would copy it
        products = pooled @ pooled.transpose(1, 2)
        if lists:  # ‖Σ v‖² counts each inner pair twice, and each feature with itself
            products.diagonal(dim1=1, dim2=2).sub_(torch.cat(own, dim=1)).mul_(0.5)
        return pooled.sum(1), products.flatten(1).index_select(1, self.pairs)
