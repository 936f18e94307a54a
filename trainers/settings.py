"""The `model` and `train` sections of the project file. They are dataclasses, because the fit loop has no pydantic.

`Architecture` and `Training` hold what the user asked for, where None stands for a default that follows the data. The
task fills those in once, which gives a `ResolvedArchitecture` and a `ResolvedTraining`. Everything after that, from the
network to the stored manifest, takes the resolved types.
"""

import json
import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Backbone = Literal["fnn", "wide_deep", "deepfm", "dcn", "dcn_v2", "ipnn"]  # each is a file in models/backbones
SegmentForm = Literal["mlfm", "mlfm_light", "lr"]
NumericEmbedding = Literal["autodis", "autodis_paper", "norm", "edd", "efd", "ld", "td"]
Aggregation = Literal["weighted_average", "top_k_sum", "max"]
MatrixOptimizer = Literal["adam", "muon"]

MOST_NUMERIC_FIELDS = 32  # in MLFM. More are mixed down to this many, since pairs grow with the square.
SMALL_DATA_ROWS = 200_000  # up to here, accuracy is worth the time that Muon and a refit cost
STEPS_PER_EPOCH = 150  # what the default batch size aims for
LARGEST_DEFAULT_BATCH = 4096

_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(rf"({_INTEGER.pattern}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class DataSize:
    """What the defaults depend on. All defaults were chosen on validation rows."""

    rows: int  # for training
    numeric_fields: int
    list_fields: int
    labels: int
    has_history: bool = False
    is_split_by_time: bool = False

    @property
    def is_small(self) -> bool:
        return self.rows <= SMALL_DATA_ROWS

    def batch_size(self, *, smallest: int) -> int:
        """Choose the power of two that gives an epoch about `STEPS_PER_EPOCH` steps."""
        ideal = 2 ** round(math.log2(max(self.rows, 1) / STEPS_PER_EPOCH))
        return min(LARGEST_DEFAULT_BATCH, max(smallest, ideal))


@dataclass(frozen=True)
class Architecture:
    """The `model` section, as asked for."""

    backbone: str | None = None  # one of the task's, or the user's own as "module:Class"
    dim: int | None = None
    hidden: tuple[int, ...] = (256, 128)
    dropout: float = 0.0
    cross_layers: int = 2
    wide_scale: float | None = None  # multiplies the first-order weights of a wide backbone

    numeric_embedding: NumericEmbedding = "autodis"
    aggregation: Aggregation = "weighted_average"
    top_k: int = 3
    buckets: int | None = None  # H in the AutoDis paper
    temperature: float | None = None  # if None, AutoDis derives it from each field's buckets
    field_buckets: dict[str, int] = field(default_factory=dict)
    field_temperature: dict[str, float] = field(default_factory=dict)

    min_count: int | None = None  # rarer keys share an id with unseen ones
    max_vocabulary: int = 2_000_000  # ids per table

    list_groups: int = 16  # MLFM deals a list's keys into this many fields
    rank: int = 4  # of mlfm_light, where the MLFM poster calls it H

    options: dict[str, Any] = field(default_factory=dict)  # keyword arguments of the user's own backbone

    def __post_init__(self) -> None:
        _require_range(self, "dim", "hidden", "top_k", "rank", low=1, high=8192)
        _require_range(self, "cross_layers", "list_groups", low=1, high=64)
        _require_range(self, "buckets", "field_buckets", low=2, high=1024)
        _require_range(self, "temperature", "field_temperature", "wide_scale", low=1e-9, high=1e9)
        _require_range(self, "dropout", low=0, high=0.9)
        _require_range(self, "min_count", low=1, high=1e9)
        _require_range(self, "max_vocabulary", low=2, high=1e9)
        if self.options and self.backbone is None:
            raise ValueError('options are for a backbone of your own. Name it, as in `backbone: "nets:Tower"`')
        # The project file gives every scalar as text, for each setting to read as its own type. These declare none.
        object.__setattr__(self, "options", _with_typed_scalars(self.options))
        if not _survives_json(self.options):
            raise ValueError("options are stored as JSON, so they take text, finite numbers, lists and maps by text")

    def resolve(self, defaults: dict[str, Any]) -> "ResolvedArchitecture":
        """Take each setting that was left open from `defaults`."""
        return ResolvedArchitecture(**_filled_in(self, defaults))


@dataclass(frozen=True, kw_only=True)
class ResolvedArchitecture(Architecture):
    """The `model` section with nothing left open. A bare `field()` takes away the inherited default of None."""

    backbone: str = field()
    dim: int = field()
    wide_scale: float = field()
    buckets: int = field()
    min_count: int = field()


@dataclass(frozen=True)
class Training:
    """The `train` section, as asked for."""

    seed: int = 0
    epochs: int = 100  # at most
    patience: int | None = None  # epochs without a better validation loss
    batch_size: int | None = None
    learning_rate: float | None = None  # of the dense layers
    table_learning_rate: float | None = None  # of the id tables' row-wise Adagrad
    l2: float | None = None  # on table rows, against the loss summed over an epoch
    numeric_l2: float | None = None  # the same, on AutoDis's meta-embeddings
    adapt_l2: bool = True  # whether each field then learns its own strength
    optimizer: MatrixOptimizer | None = None  # of the hidden layers' matrices
    weight_decay: float | None = None  # decoupled, on those matrices
    refit: bool | None = None  # whether to train again, with the validation rows, once the best epoch is known
    averaging: bool = True
    negative_rate: float = 1.0  # the share of rows without a click that an epoch keeps
    warm_start: bool | None = None  # whether to continue from the champion, on the rows that it has not seen
    warm_runs: int = 7  # how many warm starts in a row may come before a run from scratch
    checkpoint_seconds: float = 60
    workers: int = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def __post_init__(self) -> None:
        _require_range(self, "seed", low=0, high=2**32 - 1)
        _require_range(self, "epochs", "patience", "batch_size", "warm_runs", low=1, high=1e6)
        _require_range(self, "checkpoint_seconds", low=0, high=1e9)
        _require_range(self, "workers", low=1, high=1024)
        _require_range(self, "learning_rate", "table_learning_rate", low=0, high=1e9)
        _require_range(self, "l2", "numeric_l2", "weight_decay", low=0, high=1e9)
        _require_range(self, "negative_rate", low=1e-4, high=1)

    def resolve(self, defaults: dict[str, Any]) -> "ResolvedTraining":
        """Take each setting that was left open from `defaults`."""
        return ResolvedTraining(**_filled_in(self, defaults))


@dataclass(frozen=True, kw_only=True)
class ResolvedTraining(Training):
    """The `train` section with nothing left open."""

    patience: int = 2
    batch_size: int = field()
    learning_rate: float = field()
    table_learning_rate: float = field()
    l2: float = field()
    numeric_l2: float = field()
    optimizer: MatrixOptimizer = field()
    weight_decay: float = field()
    refit: bool = field()
    warm_start: bool = False


def is_import_path(backbone: str) -> bool:
    """Say whether a backbone is named as "module:Class", which is how users name their own."""
    module, _, class_name = backbone.partition(":")
    return all(part.isidentifier() for part in (*module.split("."), class_name))


def _filled_in(asked: Architecture | Training, defaults: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: value for name, value in asdict(asked).items() if value is not None}
    return defaults | chosen


def _require_range(settings: Architecture | Training, *names: str, low: float, high: float) -> None:
    for name in names:
        for value in _numbers_in(getattr(settings, name)):
            if not low <= value <= high:
                raise ValueError(f"{name} is {value}, and must be from {low:g} to {high:g}")


def _numbers_in(setting: Any) -> list[float]:
    if setting is None:
        return []
    if isinstance(setting, dict):
        return list(setting.values())
    if isinstance(setting, tuple):
        return list(setting)
    return [setting]


def _with_typed_scalars(value: Any) -> Any:
    """Read text that spells a number, true or false as that. Other text stays as it is, also "007" and "no"."""
    if isinstance(value, dict):
        return {key: _with_typed_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_typed_scalars(item) for item in value]
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if _INTEGER.fullmatch(value):
        return int(value)
    return float(value) if _DECIMAL.fullmatch(value) else value


def _survives_json(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value, allow_nan=False)) == value
    except (TypeError, ValueError):
        return False
