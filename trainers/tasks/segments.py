"""The segment task: for each row, a probability for each of many segments. A row may be in any number of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from ...infra.errors import UsageError
from ..settings import MOST_NUMERIC_FIELDS, Architecture, DataSize, SegmentForm
from .task import PROBABILITY_SCHEMA, Evaluation, Holdout, Json, Selection, Task

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from ..metrics.scored import Scored
    from ..models.network import Network
    from ..models.shape import Shape

REFERENCE_COUNT = 100  # an id that occurs this often in an epoch has a penalty of exactly `l2`

_SEGMENT_SCHEMA: Json = {
    "type": "object",
    "required": ["name", "score"],
    "properties": {"name": {"type": "string"}, "score": PROBABILITY_SCHEMA},
}


class Segments(Task):
    name = "segments"
    noun = "segment"
    label_kind = "sets"
    backbones = get_args(SegmentForm)
    refused_settings: ClassVar[Mapping[str, str]] = {
        "classes": "classes and train.negative_rate apply to click models only",
        "train.negative_rate": "classes and train.negative_rate apply to click models only",
        "monitor.all_shown": "monitor.all_shown applies to click models only",
    }
    main_metric = "macro_auc"
    main_metric_title = "Macro AUC"
    selects_labels = True
    answer_schema: ClassVar[Json] = {
        "segments": {
            "type": "array",
            "description": "For each row, best first.",
            "items": {"type": "array", "items": _SEGMENT_SCHEMA},
        }
    }

    def label_names(self, distinct: Collection[Any]) -> tuple[str, ...]:
        return tuple(sorted(distinct, key=_numbers_first))

    def architecture_defaults(self, asked: Architecture, size: DataSize) -> dict[str, Any]:
        return {
            "backbone": "mlfm",
            "dim": 64 if size.list_fields else 16,
            "wide_scale": 1.0,  # MLFM has no wide part to scale
            "buckets": 5 if size.numeric_fields > MOST_NUMERIC_FIELDS else 32,
            "min_count": 2,
        }

    def training_defaults(self, size: DataSize) -> dict[str, Any]:
        # Many numeric fields are mixed down by a matrix, which then holds most of what is learnt.
        is_mixed_down = size.numeric_fields > MOST_NUMERIC_FIELDS
        return {
            "batch_size": size.batch_size(smallest=128),
            "learning_rate": 1e-3,
            "table_learning_rate": 0.05,
            "l2": max(6.0, math.sqrt(size.labels) / 2),  # with more labels, each can lean more on what they share
            "numeric_l2": 10.0,
            "optimizer": "muon" if is_mixed_down and size.is_small else "adam",
            "weight_decay": 2.0 if is_mixed_down else 0.0,
            "refit": size.is_small,
        }

    def network(self, shape: Shape) -> Network:
        from ..models.segments import SegmentNetwork

        return SegmentNetwork(shape)

    def l2_shares(self, counts: Tensor) -> Tensor:
        # A common key speaks of few of the many labels, so most of its weights should be nearer zero.
        return super().l2_shares(counts) * (counts.clamp(min=1) / REFERENCE_COUNT).sqrt()

    def evaluate(self, holdout: Holdout) -> Evaluation:
        from ..metrics.curves import curves
        from ..metrics.segments import label_aucs, segment_metrics

        scored = holdout.scored
        aucs = label_aucs(scored)
        unseen = set(holdout.distinct_labels) - set(scored.labels)
        return Evaluation(
            metrics=segment_metrics(scored, aucs) | {"labels_unseen": len(unseen)},
            label_aucs=tuple(aucs),
            label_positives=tuple(len(rows) for rows in scored.positives),
            curves=curves(scored),
        )

    def thresholds(self, validation: Scored) -> list[float]:
        from ..metrics.segments import best_thresholds

        return best_thresholds(validation)

    def answer(self, scores: np.ndarray, labels: Sequence[str], selection: Selection | None) -> Json:
        from ..metrics.segments import ranked_labels

        selection = selection or Selection()
        lowest = selection.lowest
        if selection.names is not None:
            columns = _columns_of(selection.names, labels)
            labels = [labels[column] for column in columns]
            scores = scores[:, columns]
            lowest = None if lowest is None else lowest[columns]
        if not scores.size:
            return {"segments": [[] for _ in scores]}
        best, best_scores = ranked_labels(scores, selection.top_k, lowest)
        rows = [
            [{"name": labels[column], "score": score} for column, score in zip(columns, row, strict=True) if score >= 0]
            for columns, row in zip(best.tolist(), best_scores.tolist(), strict=True)
        ]
        return {"segments": rows}

    def read_answer(self, answer: Json) -> list[dict[str, float]]:
        return [{segment["name"]: segment["score"] for segment in row} for row in answer["segments"]]

    def as_columns(self, scores: np.ndarray, labels: Sequence[str], top_k: int | None) -> dict[str, Any]:
        """Give a column for each segment or, with `top_k`, the columns `segment_1`, `score_1`, and so on."""
        import polars as pl

        from ..metrics.segments import ranked_labels

        if not top_k:
            return super().as_columns(scores, labels, top_k)
        best, best_scores = ranked_labels(scores, top_k)
        names = pl.Series(labels)
        columns = {}
        for place in range(best.shape[1]):
            columns[f"segment_{place + 1}"] = names.gather(best[:, place])
            columns[f"score_{place + 1}"] = best_scores[:, place]
        return columns


def _numbers_first(name: str) -> tuple[float, str]:
    """Sort numbered segments by their value, and the others after them by name."""
    return len(name) if name.isdecimal() else math.inf, name


def _columns_of(wanted: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Find the column of each segment that a request names, once each."""
    columns = {name: column for column, name in enumerate(labels)}
    for name in wanted:
        if name not in columns:
            from ...infra.settings import suggest

            shown = name[:80]
            raise UsageError(f'segments: this version has no "{shown}". {suggest(shown, labels)}')
    return [columns[name] for name in dict.fromkeys(wanted)]
