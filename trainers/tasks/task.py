"""What a task supplies: its labels, network, loss, defaults, metrics and answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ...infra.errors import UsageError
from ..settings import Architecture, DataSize, is_import_path

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from ..metrics.scored import Scored
    from ..models.network import Network
    from ..models.shape import Shape

Json = dict[str, Any]
PROBABILITY_SCHEMA: Json = {"type": "number", "minimum": 0, "maximum": 1}


@dataclass(frozen=True)
class Holdout:
    """A version's scores on labelled rows, and what else its metrics may need of those rows."""

    scored: Scored
    groups: np.ndarray | None  # (rows,) each row's group, numbered from 0
    weights: np.ndarray | None  # (rows,)
    distinct_labels: Collection[Any]  # the label's values in these rows, also those that training never saw


@dataclass(frozen=True)
class Evaluation:
    """How well a version scores labelled rows."""

    metrics: dict[str, float | None]
    label_aucs: tuple[float | None, ...] = ()
    label_positives: tuple[int, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Selection:
    """Which labels a caller wants for each row. None leaves nothing out."""

    top_k: int | None = None
    lowest: np.ndarray | None = None  # (labels,) the least probability at which each label is listed
    names: Sequence[str] | None = None


class Task(ABC):
    """One kind of prediction. The methods that are not abstract suit labels that are independent of each other."""

    name: ClassVar[str]  # as in `task: segments`
    noun: ClassVar[str]  # as in "a segment model"

    # Labels

    label_kind: ClassVar[Literal["binary", "sets"]]  # the label column holds a yes or no, or a set of names

    @property
    def has_named_labels(self) -> bool:
        """Whether the labels come from the data, so that reports and the dashboard list them."""
        return self.label_kind == "sets"

    @abstractmethod
    def label_names(self, distinct: Collection[Any]) -> tuple[str, ...]:
        """Name the network's outputs, from the label's distinct values in the training rows.

        An empty result means that these rows cannot be learnt from.
        """

    # Settings

    backbones: ClassVar[tuple[str, ...]]
    takes_user_backbone: ClassVar[bool] = False
    refused_settings: ClassVar[Mapping[str, str]] = {}  # the message for each, by a path such as "train.epochs"

    def check_settings(self, settings: Any, defaults: Any) -> None:
        """Raise ValueError if a model's section of the project file asks for something that this task lacks.

        `defaults` is such a section with nothing set.
        """
        self._check_backbone(settings.model)
        for path, message in self.refused_settings.items():
            read = attrgetter(path)
            if read(settings) != read(defaults):
                raise ValueError(message)

    def _check_backbone(self, architecture: Architecture) -> None:
        backbone = architecture.backbone
        if backbone is None or backbone in self.backbones:
            return
        choices = ", ".join(self.backbones)
        if self.takes_user_backbone:
            if is_import_path(backbone):
                return
            choices += ', or your own as "module:Class"'
        raise ValueError(f"model.backbone: a {self.name} model takes one of {choices}")

    @abstractmethod
    def architecture_defaults(self, asked: Architecture, size: DataSize) -> dict[str, Any]:
        """Give a value for each setting of `model` whose default follows the data."""

    @abstractmethod
    def training_defaults(self, size: DataSize) -> dict[str, Any]:
        """Give a value for each setting of `train` whose default follows the data."""

    # Training

    adapts_table_l2: ClassVar[bool] = False  # whether each id table learns its own L2 strength

    @abstractmethod
    def network(self, shape: Shape) -> Network:
        """Build the untrained network."""

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Sum the loss over a batch. `logits` and `targets` are (batch, labels), and `weights` is (batch, 1)."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

    def l2_shares(self, counts: Tensor) -> Tensor:
        """Give the share of its id's L2 strength that one occurrence carries, from each id's count in an epoch."""
        return 1 / counts.clamp(min=1)

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Turn the network's (rows, labels) logits into each label's log odds. This is the link function.

        Metrics, the gate and serving all start from log odds, so a task with a softmax overrides this alone.
        """
        return logits

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Turn the network's (rows, labels) logits into each label's probability."""
        from ..metrics.probability import sigmoid

        return sigmoid(self.log_odds(logits))

    # Metrics

    main_metric: ClassVar[str]
    main_metric_title: ClassVar[str]

    @abstractmethod
    def evaluate(self, holdout: Holdout) -> Evaluation:
        """Compute the metrics, which include `main_metric` and "rows"."""

    def thresholds(self, validation: Scored) -> list[float]:
        """Fit each label's probability from which the answer is yes. Only a task that `selects_labels` is asked."""
        return []

    # Answers. `scores` is always probabilities, as (rows, labels).

    selects_labels: ClassVar[bool] = False  # whether it takes `top_k`, `threshold` and `segments`, and can be exported
    answer_schema: ClassVar[Json]  # OpenAPI's properties of what `answer` gives, all of them required

    @abstractmethod
    def answer(self, scores: np.ndarray, labels: Sequence[str], selection: Selection | None) -> Json:
        """Give the task's part of an HTTP answer.

        There is a selection only if the task `selects_labels`. A UsageError says what is wrong with it.
        """

    @abstractmethod
    def read_answer(self, answer: Json) -> list[dict[str, float]]:
        """Read an HTTP answer back: for each row, the probability of each label that it lists."""

    def as_array(self, scores: np.ndarray) -> np.ndarray:
        """Give what `Model.predict` returns in Python."""
        return scores

    def as_columns(self, scores: np.ndarray, labels: Sequence[str], top_k: int | None) -> dict[str, Any]:
        """Give the columns that `adloom predict` writes, by name."""
        if top_k:
            raise UsageError("--top-k applies to segment models only.")
        return dict(zip(labels, scores.T, strict=True))
