"""Which rule updates which weights, and with which penalty."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..models.autodis import AutoDis
from ..models.network import Network
from ..models.shape import Shape
from ..settings import ResolvedTraining
from ..tables.id_tables import id_tables_in
from ..tables.priors import STRONGEST, Prior
from ..tasks.task import Task
from . import workers
from .adam import Adam
from .frequencies import EpochCounts
from .muon import Muon
from .streams import SideBySide
from .warm import EPOCH_ROWS, ID_COUNTS, OptimizerState, autodis_key, table_key

MUON_RATE = 3.0  # times the learning rate
HISTORY_L2 = 300.0  # times `l2`


class PenalizedAutoDis(NamedTuple):
    """The two parts of an AutoDis's meta-embeddings, each (fields, buckets, dim), and the first one's L2."""

    own: Tensor
    steps: Tensor
    prior: Prior


class Optimizer:
    """The id tables get row-wise Adagrad, hidden matrices get Muon or Adam, and the rest gets Adam."""

    def __init__(
        self,
        task: Task,
        network: Network,
        shape: Shape,
        settings: ResolvedTraining,
        counts: EpochCounts,
        earlier: OptimizerState | None = None,
    ) -> None:
        """With the state of an `earlier` fit, counts are cumulative, and each field keeps the L2 that it learnt."""
        device = counts.ids.device
        if earlier:
            counts = EpochCounts(
                rows=counts.rows + float(earlier[EPOCH_ROWS]), ids=counts.ids + earlier[ID_COUNTS].to(device)
            )
        self._counts = counts
        self._share_of_epoch = min(1, settings.batch_size / counts.rows)  # that one step covers
        self._numeric_l2 = settings.numeric_l2

        self._tables = list(id_tables_in(network).values())
        shares = task.l2_shares(counts.ids)
        for tables in self._tables:
            prior = Prior(list(shape.table_sizes.values()), _starting_l2(shape, settings), device)
            tables.start_training(rate=settings.table_learning_rate, prior=prior, shares=shares)
        self._autodis = _penalized_autodis(network, settings.numeric_l2, device)
        self._adapted = self._priors_to_adapt(task, network, settings) if settings.adapt_l2 and not earlier else {}

        # The tables no longer require gradients, and neither does what a user's backbone has frozen.
        self._dense = [weight for weight in network.parameters() if weight.requires_grad and weight.numel()]
        self._rules = _dense_rules(network, self._dense, settings)
        self._table_steps = [partial(tables.step, workers.gather_occurrences) for tables in self._tables]
        self._side_by_side = SideBySide(device, parts=1 + len(self._tables))

        if earlier:
            for name, tensor in self._learnt().items():
                tensor.copy_(earlier[name].nan_to_num(posinf=0))  # which thaws the ids that were frozen, as below
            for tables in self._tables:
                tables.optimizer.temper_new_rows()
        for tables in self._tables:
            # An id that training never met, such as "unseen", may be common among the validation rows. Adagrad's
            # first step grows with the occurrences in a batch, and nothing would follow to correct it. So freeze it.
            tables.optimizer.squares.masked_fill_(counts.ids == 0, torch.inf)

    @torch.no_grad()
    def step(self, update_dense: Callable[[], None] | None = None) -> None:
        """Update all weights from their gradients. `update_dense` may be a compiled form of that method."""
        workers.sum_gradients(self._dense)
        self._side_by_side([update_dense or self.update_dense, *self._table_steps])
        self.forget_gradients()

    def update_dense(self) -> None:
        """Update all weights but the tables'."""
        for own, steps, prior in self._autodis:
            assert own.grad is not None and steps.grad is not None
            prior.information += own.grad.square().sum(2).flatten()
            own.grad.addcmul_(own, prior.strengths.view(*own.shape[:2], 1), value=self._share_of_epoch)
            steps.grad.add_(steps, alpha=self._numeric_l2 * self._share_of_epoch)
        for rule in self._rules:
            rule.step()

    def forget_gradients(self) -> None:
        for weight in self._dense:
            weight.grad = None
        for tables in self._tables:
            tables.forget_lookups()

    @torch.no_grad()
    def adapt_l2(self, averaged: Network) -> None:
        """Move each field's L2 strength after an epoch. Averaged weights carry less of the noise of single steps."""
        for name, prior in self._adapted.items():
            prior.update(averaged.get_parameter(name).flatten(0, -2))

    def warm_state(self) -> OptimizerState:
        """Give what a warm start needs, on the CPU."""
        counts = {ID_COUNTS: self._counts.ids, EPOCH_ROWS: torch.tensor(self._counts.rows, dtype=torch.float64)}
        return {name: tensor.cpu() for name, tensor in (self._learnt() | counts).items()}

    def state(self) -> list[Tensor]:
        """Give what a checkpoint needs."""
        state = list(self._learnt().values())
        state += [tables.optimizer.prior.information for tables in self._tables]
        state += [autodis.prior.information for autodis in self._autodis]
        for rule in self._rules:
            state += rule.state()
        return state

    def restore(self, state: list[Tensor]) -> None:
        for tensor, saved in zip(self.state(), state, strict=True):
            tensor.copy_(saved)

    def _learnt(self) -> OptimizerState:
        learnt = {autodis_key(index): autodis.prior.strengths for index, autodis in enumerate(self._autodis)}
        for index, tables in enumerate(self._tables):
            learnt |= {table_key(name, index): tensor for name, tensor in tables.state().items()}
        return learnt

    def _priors_to_adapt(self, task: Task, network: Network, settings: ResolvedTraining) -> dict[str, Prior]:
        """Choose the priors that learn their own strength, by the name of the weight that each penalizes."""
        names: dict[Tensor, str] = {weight: name for name, weight in network.named_parameters()}
        priors = {}
        if task.adapts_table_l2 and settings.l2:
            priors |= {names[tables.weight]: tables.optimizer.prior for tables in self._tables}
        if settings.numeric_l2:
            priors |= {names[autodis.own]: autodis.prior for autodis in self._autodis}
        return priors


def _starting_l2(shape: Shape, settings: ResolvedTraining) -> list[float]:
    """Give each table's L2. An id with a history starts with a strong one, and so learns only what that leaves open.

    Its embedding also learns from the id's later rows. Left free, it would take the place of the history in training,
    and then fail on tomorrow's ids.
    """
    strong = max(settings.l2, min(settings.l2 * HISTORY_L2, STRONGEST))
    return [strong if name in shape.ids_with_history else settings.l2 for name in shape.table_sizes]


def _penalized_autodis(network: Network, strength: float, device: torch.device) -> list[PenalizedAutoDis]:
    penalized = []
    for module in network.modules():
        if isinstance(module, AutoDis) and module.steps is not None:  # the paper's form has no penalty
            fields, buckets, _ = module.own.shape
            penalized.append(PenalizedAutoDis(module.own, module.steps, Prior([buckets] * fields, strength, device)))
    return penalized


def _dense_rules(network: Network, dense: list[nn.Parameter], settings: ResolvedTraining) -> list[Adam | Muon]:
    """Give the hidden matrices the chosen rule and weight decay, and the other weights plain Adam."""
    # These are two-dimensional too, but their rows are separate vectors.
    embeddings = {weight for name, weight in network.named_parameters() if name.endswith("missing")}
    embeddings |= {layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)}

    matrices = []
    others = []
    for weight in dense:
        is_matrix = weight.ndim == 2 and min(weight.shape) > 1 and weight not in embeddings
        (matrices if is_matrix else others).append(weight)

    rules: list[Adam | Muon] = [Adam(others, rate=settings.learning_rate, decay=0)]
    if matrices and settings.optimizer == "muon":
        rules.append(Muon(matrices, rate=settings.learning_rate * MUON_RATE, decay=settings.weight_decay))
    elif matrices:
        rules.append(Adam(matrices, rate=settings.learning_rate, decay=settings.weight_decay))
    return rules
