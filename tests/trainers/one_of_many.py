"""A toy third task, as one file: each row has exactly one of many labels, and the network ends in a softmax."""

from typing import ClassVar

import numpy as np

from adloom.trainers.tasks.task import PROBABILITY_SCHEMA, Evaluation, Task


class OneOfMany(Task):
    name = "one_of_many"
    noun = "category"
    label_kind = "sets"
    backbones = ("mlfm", "lr")
    refused_settings: ClassVar = {"train.negative_rate": "train.negative_rate does not apply to categories"}
    main_metric = "macro_auc"
    main_metric_title = "Macro AUC"
    answer_schema: ClassVar = {
        "categories": {"type": "array", "items": {"type": "object", "additionalProperties": PROBABILITY_SCHEMA}}
    }

    def label_names(self, distinct):
        return tuple(sorted(distinct))

    def architecture_defaults(self, asked, size):
        return {"backbone": "mlfm", "dim": 8, "wide_scale": 1.0, "buckets": 16, "min_count": 2}

    def training_defaults(self, size):
        rates = {"batch_size": size.batch_size(smallest=64), "learning_rate": 0.01, "table_learning_rate": 0.05}
        return rates | {"l2": 1.0, "numeric_l2": 1.0, "optimizer": "adam", "weight_decay": 0.0, "refit": False}

    def network(self, shape):
        from adloom.trainers.models.segments import SegmentNetwork

        return SegmentNetwork(shape)

    def loss(self, logits, targets, weights):
        return -(weights * targets * logits.log_softmax(1)).sum()

    def log_odds(self, logits):
        odds = np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True))
        return np.log(odds / (odds.sum(1, keepdims=True) - odds)).astype(np.float32)

    def evaluate(self, holdout):
        from adloom.trainers.metrics.segments import label_aucs

        return Evaluation({"macro_auc": float(np.mean(label_aucs(holdout.scored))), "rows": len(holdout.scored.kept)})

    def answer(self, scores, labels, selection):
        return {"categories": [dict(zip(labels, row, strict=True)) for row in scores.tolist()]}

    def read_answer(self, answer):
        return answer["categories"]
