"""Defaults that follow the data's size and shape. All were chosen on validation rows."""

import math
from dataclasses import replace
from typing import Any

from ..features.settings import Fields
from .settings import Architecture, Training

FEW_ROWS = 200_000  # up to here, accuracy is worth the time that Muon and a refit cost


def default_architecture(given: Architecture, task: str, rows: int, fields: Fields) -> Architecture:
    if task == "click":
        # The baselines and the printed form have nothing to hold many buckets together.
        buckets = 128 if given.numeric_embedding == "autodis" and given.aggregation == "weighted_average" else 20
        return _filled(given, backbone="deepfm", dim=16, wide_scale=0.3, buckets=buckets, min_count=3)
    buckets = 5 if len(fields.numeric) > 32 else 32
    return _filled(given, backbone="mlfm", dim=64 if fields.lists else 16, buckets=buckets, min_count=2)


def default_training(given: Training, task: str, rows: int, fields: Fields, labels: int) -> Training:
    smallest = 256 if task == "click" and rows > 10_000 else 128
    batch_size = min(4096, max(smallest, 2 ** round(math.log2(max(rows, 1) / 150))))
    given = _filled(given, batch_size=batch_size, learning_rate=1e-3, refit=rows <= FEW_ROWS)
    rule = "muon" if rows <= FEW_ROWS else "adam"
    if task == "click":
        return _filled(
            given,
            table_learning_rate=0.01,
            l2=1000.0,
            numeric_l2=300.0,
            optimizer=rule,
            weight_decay=0.1 * (rule == "muon"),
        )
    l2 = max(6.0, math.sqrt(labels) / 2)  # with more labels, each can lean more on what they share
    if len(fields.numeric) > 32:  # these are mixed down by a matrix, which then holds most of what is learnt
        given = _filled(given, optimizer=rule, weight_decay=2.0)
    return _filled(given, table_learning_rate=0.05, l2=l2, numeric_l2=10.0, optimizer="adam", weight_decay=0.0)


def _filled[Settings: (Architecture, Training)](given: Settings, **defaults: Any) -> Settings:
    return replace(given, **{name: value for name, value in defaults.items() if getattr(given, name) is None})
