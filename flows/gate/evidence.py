"""What the gate is shown: each version's scores on the same holdout rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...trainers.metrics.scored import Scored
from .auc_estimates import AucSum, label_auc
from .statistics import Estimate


@dataclass(frozen=True)
class Contender:
    number: int
    scored: Scored  # narrowed to the rows that this version has never seen


@dataclass(frozen=True)
class LabelGain:
    label: str
    gain: Estimate
    rarer_class: int  # rows


@dataclass(frozen=True)
class Gains:
    """By how much one version's AUC is above another's."""

    overall: Estimate | None  # the mean over the labels. It is None if no label has both classes.
    by_label: list[LabelGain]
    rarer_class: int  # rows, over all labels


class MeasuredAuc(NamedTuple):
    estimate: Estimate | None  # the mean over the labels. It is None if no label has both classes.
    rarer_class: int  # rows, over all labels


@dataclass(frozen=True)
class Comparison:
    """Two versions, on the rows that neither has seen and the labels that both have."""

    new: Contender
    old: Contender
    groups: np.ndarray | None  # over all rows
    within: np.ndarray | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        both = self.new.scored.kept & self.old.scored.kept
        return both if self.within is None else both & self.within

    @cached_property
    def row_groups(self) -> np.ndarray | None:
        return _renumbered(self.groups, self.rows)

    def labels(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """For each shared label that has both classes, give its name, new logits, old logits and truth."""
        new = self.new.scored.where(self.rows)
        old = self.old.scored.where(self.rows)
        positions = {name: index for index, name in enumerate(old.labels)}
        for index, name in enumerate(new.labels):
            if name in positions:
                logits, truth = new.label(index)
                if truth.any() and not truth.all():
                    yield name, logits, old.label(positions[name])[0], truth

    @cached_property
    def gains(self) -> Gains:
        rows = int(self.rows.sum())
        total = AucSum()
        by_label = []
        positives = 0
        for name, new, old, truth in self.labels():
            gain = label_auc(new, truth, self.row_groups, minus=old)
            count = int(truth.sum())
            by_label.append(LabelGain(name, gain.mean(), rarer_class=min(count, rows - count)))
            total.add(gain)
            positives += count
        if not by_label:
            return Gains(None, [], 0)
        return Gains(total.mean(), by_label, _rarer_class(positives, labels=len(by_label), rows=rows))


@dataclass(frozen=True)
class NewestRows:
    """The holdout rows that came after all that the champion has learnt, from the last day at most."""

    rows: np.ndarray  # (all rows,) bool
    usual_auc: float  # of the model's recent versions, each on its own holdout


@dataclass(frozen=True)
class Evidence:
    challenger: Contender
    champion: Contender | None = None
    anchor: Contender | None = None  # the last version that won significantly, if that is not the champion
    shipped: Contender | None = None  # the challenger as it will serve, if it went on to learn its holdout
    is_refresh: bool = False  # whether the challenger has the champion's settings, and rows that are no older
    newest: NewestRows | None = None
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    slices: Sequence[tuple[str, np.ndarray]] = field(default_factory=list)  # a name, and its rows' indices
    bundle_mb: float = 0
    time_scoring: Callable[[], float] = lambda: 0  # milliseconds for 100 rows
    find_leak: Callable[[], str] = lambda: ""  # the input without which the challenger loses the most

    @cached_property
    def comparison(self) -> Comparison | None:
        return self.champion and Comparison(self.challenger, self.champion, self.groups)

    def of_rows(self, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """Give the groups and the weights of some rows."""
        weights = np.ones(rows.sum()) if self.weights is None else self.weights[rows]
        return None if self.groups is None else self.groups[rows], weights

    @cached_property
    def challenger_auc(self) -> MeasuredAuc:
        return self.challenger_auc_within(self.challenger.scored.kept)

    def challenger_auc_within(self, rows: np.ndarray) -> MeasuredAuc:
        scored = self.challenger.scored.where(rows)
        groups = _renumbered(self.groups, scored.kept)
        total = AucSum()
        positives = 0
        for logits, truth in scored.each_label():
            if truth.any() and not truth.all():
                total.add(label_auc(logits, truth, groups))
                positives += int(truth.sum())
        if not total.values:
            return MeasuredAuc(None, 0)
        rarer_class = _rarer_class(positives, labels=len(total.values), rows=int(scored.kept.sum()))
        return MeasuredAuc(total.mean(), rarer_class)


def _rarer_class(positives: int, *, labels: int, rows: int) -> int:
    """Count the rarer class over all labels, as no more than there are rows."""
    return min(positives, labels * rows - positives, rows)


def _renumbered(groups: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """Number the groups of some rows from 0 without gaps."""
    return None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
