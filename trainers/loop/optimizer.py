"""Which rule updates which weights, and with which penalty."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..models.autodis import AutoDis
from ..models.click import ClickNetwork
from ..models.network import Network
from ..models.shape import Shape
from ..settings import Training
from . import workers
from .adam import Adam
from .muon import Muon
from .priors import Prior
from .streams import SideBySide
from .tables import TouchedRows
from .warm import PER_ID, OptimizerState

REFERENCE_COUNT = 100  # a segment model's id that is this common has a penalty of exactly `l2`
MUON_RATE = 3.0  # times the learning rate


class Optimizer:
    """Tables get row-wise Adagrad, hidden matrices Muon or Adam, and the rest Adam."""

    def __init__(
        self,
        network: Network,
        shape: Shape,
        settings: Training,
        counts: Tensor,
        rows: float,
        earlier: OptimizerState | None = None,
    ) -> None:
        """`counts` is how often an epoch meets each id, and `rows` is the length of an epoch.

        With the memory of an `earlier` fit, both are cumulative, and each field keeps the L2 that it learnt there.
        """
        if earlier:
            counts, rows = counts + earlier[f"{PER_ID}counts"].to(counts.device), rows + float(earlier["rows"])
        self._counts, self._rows = counts, rows
        rate, device, clicks = settings.learning_rate or 0, counts.device, isinstance(network, ClickNetwork)
        shares = 1 / counts.clamp(min=1)
        if not clicks:  # a common key speaks of few of the many labels, so most of its weights should be nearer zero
            shares *= (counts.clamp(min=1) / REFERENCE_COUNT).sqrt()
        self._tables = [
            TouchedRows(
                module, settings.table_learning_rate or 0, Prior(shape.vocabularies, settings.l2 or 0, device), shares
            )
            for module in network.modules()
            if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        ]
        self._share = min(1, (settings.batch_size or 1) / rows)  # of an epoch, in one step
        self._numeric_l2 = settings.numeric_l2 or 0
        self._autodis = [
            (module, Prior([module.own.shape[1]] * module.own.shape[0], self._numeric_l2, device))
            for module in network.modules()
            if isinstance(module, AutoDis) and module.steps is not None
        ]
        adapted = [(table.weight, table.prior) for table in self._tables if clicks and settings.l2]
        adapted += [(module.own, prior) for module, prior in self._autodis if settings.numeric_l2]
        names: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}
        self._adapted = {names[parameter]: prior for parameter, prior in adapted if settings.adapt_l2 and not earlier}

        self._dense = [p for p in names if p.numel() and all(p is not table.weight for table in self._tables)]
        matrices = [p for p in self._dense if p.ndim == 2 and min(p.shape) > 1 and not names[p].endswith("missing")]
        others, decay = [p for p in self._dense if p not in set(matrices)], settings.weight_decay or 0
        self._rules: list[Adam | Muon] = [Adam(others, rate, decay=0)]
        if matrices:
            with_muon = settings.optimizer == "muon"
            self._rules.append(Muon(matrices, rate * MUON_RATE, decay) if with_muon else Adam(matrices, rate, decay))
        self._side_by_side = SideBySide(device, parts=1 + len(self._tables))
        for name, tensor in self._learnt().items() if earlier else ():
            tensor.copy_((earlier or {})[name].nan_to_num(posinf=0))
        for table in self._tables:
            # An id that training never met, such as "unseen", may be common among the validation rows. Adagrad's
            # first step grows with the occurrences in a batch, and nothing would follow to correct it.
            table.squares.masked_fill_(counts == 0, torch.inf)

    def memory(self) -> OptimizerState:
        """What a warm start needs."""
        sizes = {f"{PER_ID}counts": self._counts, "rows": torch.tensor(self._rows, dtype=torch.float64)}
        return {name: tensor.cpu() for name, tensor in (self._learnt() | sizes).items()}

    def state(self) -> list[Tensor]:
        """What a checkpoint needs."""
        priors = [*(table.prior for table in self._tables), *(prior for _, prior in self._autodis)]
        information = [prior.information for prior in priors]
        return [*self._learnt().values(), *information, *(tensor for rule in self._rules for tensor in rule.state())]

    def restore(self, state: list[Tensor]) -> None:
        for tensor, saved in zip(self.state(), state, strict=True):
            tensor.copy_(saved)

    def _learnt(self) -> dict[str, Tensor]:
        learnt = {f"strengths/{index}": prior.strengths for index, (_, prior) in enumerate(self._autodis)}
        for index, table in enumerate(self._tables):
            learnt |= {f"{PER_ID}squares/{index}": table.squares, f"{PER_ID}strengths/{index}": table.prior.strengths}
        return learnt

    @torch.no_grad()
    def step(self, update_dense: Callable[[], None] | None = None) -> None:
        """Update all weights from their gradients. `update_dense` may be a compiled form of that method."""
        workers.sum_in_place([p.grad for p in self._dense if p.grad is not None])
        self._side_by_side([update_dense or self.update_dense, *(table.step for table in self._tables)])
        for weight in self._dense:
            weight.grad = None

    def update_dense(self) -> None:
        """Update all weights but the tables'."""
        for module, prior in self._autodis:
            own, steps = module.own, module.steps
            assert own.grad is not None and steps is not None and steps.grad is not None
            prior.information += own.grad.square().sum(2).flatten()
            own.grad.addcmul_(own, prior.strengths.view(*own.shape[:2], 1), value=self._share)
            steps.grad.add_(steps, alpha=self._numeric_l2 * self._share)
        for rule in self._rules:
            rule.step()

    @torch.no_grad()
    def adapt(self, averaged: Network) -> None:
        """After an epoch. Averaged weights carry less of the noise of single steps."""
        for name, prior in self._adapted.items():
            prior.update(averaged.get_parameter(name).flatten(0, -2))
