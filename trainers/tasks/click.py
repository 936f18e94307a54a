"""The click task: one probability for each row."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from ..settings import Architecture, Backbone, DataSize
from .task import PROBABILITY_SCHEMA, Evaluation, Holdout, Json, Selection, Task

if TYPE_CHECKING:
    import numpy as np

    from ..models.network import Network
    from ..models.shape import Shape

LABEL_NAME = "score"


class Click(Task):
    name = "click"
    noun = "click"
    label_kind = "binary"
    backbones = get_args(Backbone)
    takes_user_backbone = True
    refused_settings: ClassVar[Mapping[str, str]] = {"export": "export applies to segment models only"}
    adapts_table_l2 = True
    main_metric = "auc"
    main_metric_title = "AUC"
    answer_schema: ClassVar[Json] = {"scores": {"type": "array", "items": PROBABILITY_SCHEMA}}

    def label_names(self, distinct: Collection[Any]) -> tuple[str, ...]:
        has_both_classes = len(distinct) == 2
        return (LABEL_NAME,) if has_both_classes else ()

    def architecture_defaults(self, asked: Architecture, size: DataSize) -> dict[str, Any]:
        # The baselines and the paper's form of AutoDis have nothing to hold many buckets together.
        is_smooth = asked.numeric_embedding == "autodis" and asked.aggregation == "weighted_average"
        buckets = 128 if is_smooth else 20
        dim = 8 if size.has_history and size.is_small else 16
        return {"backbone": "deepfm", "dim": dim, "wide_scale": 0.3, "buckets": buckets, "min_count": 3}

    def training_defaults(self, size: DataSize) -> dict[str, Any]:
        defaults = {
            "batch_size": size.batch_size(smallest=256 if size.rows > 10_000 else 128),
            "learning_rate": 1e-3,
            "table_learning_rate": 0.01,
            "l2": 1000.0,
            "numeric_l2": 300.0,
            "optimizer": "muon" if size.is_small else "adam",
            "weight_decay": 0.1 if size.is_small else 0.0,
            "refit": size.is_small,
            "warm_start": size.is_split_by_time and not size.is_small,  # with few rows, it would save only seconds
        }
        if size.has_history:  # in backtests these were as accurate, in a fraction of the time
            defaults |= {"learning_rate": 3e-3, "optimizer": "adam", "weight_decay": 0.1, "refit": False}
            if size.is_small:
                # A noisy validation loss would stop the training too soon. And a strong L2 at the start would empty
                # the embeddings of fields that matter only in pairs, before the network has found those pairs.
                defaults |= {"table_learning_rate": 0.03, "patience": 4, "l2": 100.0}
        return defaults

    def network(self, shape: Shape) -> Network:
        from ..models.click import ClickNetwork

        return ClickNetwork(shape)

    def evaluate(self, holdout: Holdout) -> Evaluation:
        from ..metrics.click import click_metrics
        from ..metrics.curves import curves

        metrics = click_metrics(holdout.scored, holdout.groups, holdout.weights)
        return Evaluation(metrics, curves=curves(holdout.scored))

    def answer(self, scores: np.ndarray, labels: Sequence[str], selection: Selection | None) -> Json:
        return {"scores": scores[:, 0].tolist()}

    def read_answer(self, answer: Json) -> list[dict[str, float]]:
        return [{LABEL_NAME: score} for score in answer["scores"]]

    def as_array(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]
