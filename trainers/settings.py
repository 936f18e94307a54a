"""The `model` and `train` sections. Plain dataclasses, because the fit loop runs without pydantic.

None stands for a default that follows the data's size and shape; see `defaults.py`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Backbone = Literal["fnn", "wide_deep", "deepfm", "dcn", "dcn_v2", "ipnn"]  # each a file in models/backbones
SegmentForm = Literal["mlfm", "mlfm_light", "lr"]
NumericEmbedding = Literal["autodis", "autodis_paper", "norm", "edd", "efd", "ld", "td"]
Aggregation = Literal["weighted_average", "top_k_sum", "max"]


def _require(settings: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        given = getattr(settings, name)
        for value in given.values() if isinstance(given, dict) else given if isinstance(given, tuple) else [given]:
            if value is not None and not low <= value <= high:
                raise ValueError(f"{name} is {value}, and must be from {low:g} to {high:g}")


@dataclass(frozen=True)
class Architecture:
    backbone: Backbone | SegmentForm | None = None
    dim: int | None = None
    hidden: tuple[int, ...] = (256, 128)
    dropout: float = 0.0
    cross_layers: int = 2
    wide_scale: float | None = None  # times the first-order weights of a wide backbone

    numeric_embedding: NumericEmbedding = "autodis"
    aggregation: Aggregation = "weighted_average"
    top_k: int = 3
    buckets: int | None = None  # H
    temperature: float | None = None
    field_buckets: dict[str, int] = field(default_factory=dict)
    field_temperature: dict[str, float] = field(default_factory=dict)

    min_count: int | None = None  # rarer keys share an id with unseen ones
    max_vocabulary: int = 2_000_000  # ids per field

    list_groups: int = 16  # MLFM: the fields that a list's keys are dealt into
    rank: int = 4  # mlfm_light: the poster's H

    def __post_init__(self) -> None:
        _require(self, 1, 8192, "dim", "hidden", "top_k", "rank")
        _require(self, 1, 64, "cross_layers", "list_groups")
        _require(self, 2, 1024, "buckets", "field_buckets")
        _require(self, 1e-9, 1e9, "temperature", "field_temperature", "wide_scale")
        _require(self, 0, 0.9, "dropout")
        _require(self, 1, 1e9, "min_count")
        _require(self, 2, 1e9, "max_vocabulary")


@dataclass(frozen=True)
class Training:
    seed: int = 0
    epochs: int = 100  # at most
    patience: int = 2  # epochs without a better validation loss
    batch_size: int | None = None
    learning_rate: float | None = None  # Adam, for dense layers
    table_learning_rate: float | None = None  # row-wise Adagrad, for tables
    l2: float | None = None  # on table rows, against the loss summed over an epoch
    numeric_l2: float | None = None  # the same, on AutoDis's meta-embeddings
    adapt_l2: bool = True  # whether each field then learns its own
    optimizer: Literal["adam", "muon"] | None = None  # of hidden matrices
    weight_decay: float | None = None  # decoupled, on those matrices
    refit: bool | None = None  # whether to train again, with the validation rows, once the epochs are known
    averaging: bool = True
    negative_rate: float = 1.0  # the share of negative clicks kept
    warm_start: bool = False  # whether to continue from the champion, on the rows that it has not seen
    warm_runs: int = 7  # in a row, before one from scratch
    checkpoint_seconds: float = 60
    workers: int = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def __post_init__(self) -> None:
        _require(self, 0, 2**32 - 1, "seed")
        _require(self, 1, 1e6, "epochs", "patience", "batch_size", "warm_runs")
        _require(self, 0, 1e9, "checkpoint_seconds")
        _require(self, 1, 1024, "workers")
        _require(self, 0, 1e9, "learning_rate", "table_learning_rate", "l2", "numeric_l2", "weight_decay")
        _require(self, 1e-4, 1, "negative_rate")
