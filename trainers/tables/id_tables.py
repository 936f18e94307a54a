"""The owner of a network's id tables: it looks rows up, trains them, and grows them for a warm start."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .adagrad import Occurrences, RowAdagrad
from .priors import Prior


class Lookup(NamedTuple):
    """One lookup since the last step."""

    ids: Tensor
    output: Tensor  # a leaf, on which the backward pass leaves the rows' gradient
    starts: Tensor | None = None  # where each bag begins in `ids`, if a row of the output is the sum of a bag
    scales: Tensor | None = None  # what each id's row was multiplied by

    def occurrences(self) -> Occurrences:
        assert self.output.grad is not None
        ids = self.ids.flatten()
        gradients = self.output.grad.reshape(-1, self.output.shape[-1])
        sources = torch.arange(len(gradients), device=ids.device)
        if self.starts is not None:
            bag_sizes = self.starts.diff(append=self.starts.new_full((1,), len(ids)))
            sources = sources.repeat_interleave(bag_sizes, output_size=len(ids))
        scales = gradients.new_ones(len(ids)) if self.scales is None else self.scales
        return Occurrences(ids, sources, scales, gradients)


class IdTables(nn.Module):
    """A vector for each id of every table. The tables are stacked in one matrix, so one lookup serves all fields.

    At first `weight` is an ordinary parameter, which any torch optimizer can train. After `start_training`, autograd
    stops at each lookup's output, and `step` updates only the rows that were looked up.

    >>> tables = IdTables(torch.zeros(10, 4))
    >>> tables.lookup(torch.tensor([[1, 7], [2, 7], [1, 9]])).shape
    torch.Size([3, 2, 4])
    """

    STATE_NAMES = ("squares", "strengths")
    optimizer: RowAdagrad  # from `start_training` on

    def __init__(self, weight: Tensor) -> None:
        """`weight` is the initial (ids, width) matrix."""
        super().__init__()
        self.weight = nn.Parameter(weight)
        self._records_lookups = False
        self._lookups: list[Lookup] = []

    def lookup(self, ids: Tensor) -> Tensor:
        """Give each id's row: (...) -> (..., width)."""
        rows = nn.functional.embedding(ids, self.weight)
        if self._records_lookups and torch.is_grad_enabled():
            self._lookups.append(Lookup(ids, rows.requires_grad_()))
        return rows

    def lookup_sums(self, ids: Tensor, starts: Tensor, scales: Tensor | None = None) -> Tensor:
        """Sum the scaled rows of each bag, as (bags, width). Bag i is `ids[starts[i]:starts[i + 1]]`."""
        sums = nn.functional.embedding_bag(ids, self.weight, starts, mode="sum", per_sample_weights=scales)
        if self._records_lookups and torch.is_grad_enabled():
            self._lookups.append(Lookup(ids, sums.requires_grad_(), starts, scales))
        return sums

    def start_training(self, *, rate: float, prior: Prior, shares: Tensor) -> None:
        """Take the weights out of autograd, and train them with row-wise Adagrad from here on."""
        self.weight.requires_grad_(False)
        self.optimizer = RowAdagrad(self.weight, rate=rate, prior=prior, shares=shares)
        self._records_lookups = True

    @torch.no_grad()
    def step(self, gather: Callable[[Occurrences], Occurrences] | None = None) -> None:
        """Update the rows of every lookup since the last step. `gather` adds the rows of the other workers."""
        lookups = [lookup for lookup in self._lookups if lookup.output.grad is not None]
        self.forget_lookups()
        if not lookups:
            return
        occurrences = _joined([lookup.occurrences() for lookup in lookups])
        if gather:
            occurrences = gather(occurrences)
        # The GPU's kernel is faster if it knows that the ids are the columns of one matrix.
        columns = lookups[0].ids.shape[1:].numel() if len(lookups) == 1 else 1
        self.optimizer.update(occurrences, columns=max(columns, 1))

    def forget_lookups(self) -> None:
        """Drop the gradients that are waiting for a step."""
        self._lookups.clear()

    def state(self) -> dict[str, Tensor]:
        """Give what training has learnt of each id beside its row, each as (ids,). These are not copies."""
        return {"squares": self.optimizer.squares, "strengths": self.optimizer.prior.strengths}

    def grow(self, sources: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Give the weight and the `state` of larger tables, in which id i starts as the old id `sources[i]`.

        A new id inherits its source's row, but not its history of gradients.
        """
        squares = state["squares"][sources].masked_fill(is_new_id(sources), 0)
        return self.weight.detach()[sources], {"squares": squares, "strengths": state["strengths"][sources]}


def id_tables_in(network: nn.Module) -> dict[str, IdTables]:
    """Find a network's id tables, by the name of their weight."""
    return {f"{name}.weight": module for name, module in network.named_modules() if isinstance(module, IdTables)}


def is_new_id(sources: Tensor) -> Tensor:
    """Mark the ids that growing adds. The first use of each source is the old id itself, and later uses are new."""
    ordered, places = sources.sort(stable=True)
    is_new = torch.zeros(len(sources), dtype=torch.bool)
    is_new[places[1:]] = ordered[1:] == ordered[:-1]
    return is_new


def _joined(parts: Sequence[Occurrences]) -> Occurrences:
    if len(parts) == 1:
        return parts[0]
    sources = []
    earlier_gradients = 0
    for part in parts:
        sources.append(part.sources + earlier_gradients)
        earlier_gradients += len(part.gradients)
    return Occurrences(
        ids=torch.cat([part.ids for part in parts]),
        sources=torch.cat(sources),
        scales=torch.cat([part.scales for part in parts]),
        gradients=torch.cat([part.gradients for part in parts]),
    )
