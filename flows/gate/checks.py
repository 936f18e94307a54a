"""The checks beside the AUC test. Each yields findings. To add one, write it here and list it in `CHECKS`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...trainers.metrics.auc import auc
from ...trainers.metrics.probability import log_losses, sigmoid
from .evidence import Comparison, Evidence
from .settings import GateSettings
from .statistics import ALPHA, Estimate, holm

LISTED = 5  # names in one message
MOST_PARTS = 50  # slices or labels that a verdict keeps, worst first


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    message: str
    parts: list[tuple[str, float | None, float | None]] = field(default_factory=list)  # name, gain in AUC, its reach


def floor(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    own, _ = evidence.own_auc
    assert own
    if settings.min_auc is not None:
        passed = own.value >= settings.min_auc
        message = f"AUC {own.value:.4f} is {'at least' if passed else 'below'} min_auc, {settings.min_auc:g}."
        yield Finding("min_auc", passed, message)
    else:  # also beside a champion: on scrambled labels, a model that knows nothing is level with it
        passed = own.lower > 0.5
        message = (
            f"AUC {own.value:.4f} ± {own.half_width:.4f} is {'' if passed else 'not '}significantly better than chance."
        )
        yield Finding("min_auc", passed, message)


def leak(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    """A champion that is above the ceiling too was accepted by someone, so its successors are."""
    own, _ = evidence.own_auc
    assert own
    if own.value <= settings.max_auc:
        return
    if evidence.champion:
        areas = [area for label in evidence.champion.scored.each_label() if (area := auc(*label)) is not None]
        if areas and np.mean(areas) > settings.max_auc - settings.slice_margin:
            return
    message = (
        f'AUC {own.value:.4f} is implausibly high, and "{evidence.find_leak()}" explains it. If that input is only '
        "known after the label, remove it. If it is sound, raise gate.max_auc."
    )
    yield Finding("max_auc", False, message)


def calibration(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    """Where the label rate has moved under both versions, a challenger that is no further off passes."""
    ratio, tolerance = calibration_of(evidence, "challenger"), settings.calibration_tolerance
    if ratio is None:
        return
    if old := calibration_of(evidence, "champion"):
        tolerance = max(tolerance, abs(old.value - 1))
    passed = ratio.lower <= 1 + tolerance and ratio.upper >= 1 - tolerance
    message = (
        f"It predicts {ratio.value:.2f} ± {ratio.half_width:.2f} times the true positives (tolerance {tolerance:.0%})."
    )
    yield Finding("calibration", passed, message)


def logloss(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    if not (comparison := evidence.comparison):
        return
    groups, weights = evidence.of_rows(comparison.rows)
    new_loss, old_loss = np.zeros((2, len(weights)))
    for _, new, old, truth in comparison.labels():
        new_loss += log_losses(new, truth) * weights
        old_loss += log_losses(old, truth) * weights
    if old_loss.any():
        ratio, tolerance = Estimate.of_ratio(new_loss, old_loss, groups), settings.logloss_tolerance
        message = f"Log loss is {ratio.value - 1:+.1%} ± {ratio.half_width:.1%} against the champion"
        message += f" (tolerance {tolerance:.0%})."
        yield Finding("logloss", ratio.lower <= 1 + tolerance, message)


def slices(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    if not evidence.champion or not evidence.slices:
        return
    gains = []
    for name, rows in evidence.slices:
        gain, rarer = None, 0
        if len(rows) >= 2 * settings.min_positives:
            within = np.zeros(len(evidence.challenger.scored.kept), bool)
            within[rows] = True
            gain, _, rarer = Comparison(evidence.challenger, evidence.champion, evidence.groups, within).gains
        gains.append((name, gain if rarer >= settings.min_positives else None))
    yield _regressions("slices", gains, settings.slice_margin)


def labels(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    if evidence.comparison and len(evidence.challenger.scored.labels) > 1:
        by_label = evidence.comparison.gains[1]
        gains = [(each.label, each.gain if each.rarer_class >= settings.min_positives else None) for each in by_label]
        yield _regressions("labels", gains, settings.label_margin)


def slide(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    """Stops losses that are each within the margin from adding up."""
    if not evidence.anchor:
        return
    gain, _, rarer = Comparison(evidence.challenger, evidence.anchor, evidence.groups).gains
    if gain and rarer >= settings.min_positives:
        message = f"AUC is {gain.value:+.4f} ± {gain.half_width:.4f} against the last clear winner, "
        message += f"version {evidence.anchor.number}."
        yield Finding("slide", gain.upper >= -settings.margin, message)


def budgets(evidence: Evidence, settings: GateSettings) -> Iterator[Finding]:
    if limit := settings.max_bundle_mb:
        size = evidence.bundle_mb
        yield Finding("max_bundle_mb", size <= limit, f"The bundle takes {size:.1f} MB (limit {limit:g}).")
    if limit := settings.max_scoring_ms:
        time = evidence.time_scoring()
        yield Finding("max_scoring_ms", time <= limit, f"100 rows take {time:.2f} ms to score (limit {limit:g}).")


CHECKS = (floor, leak, calibration, logloss, slices, labels, slide, budgets)


def calibration_of(evidence: Evidence, role: str) -> Estimate | None:
    if not (contender := getattr(evidence, role)):
        return None
    groups, weights = evidence.of_rows(contender.scored.kept)
    predicted, actual = np.zeros((2, len(weights)))
    for logits, truth in contender.scored.each_label():
        predicted += sigmoid(logits) * weights
        actual += truth * weights
    return Estimate.of_ratio(predicted, actual, groups) if actual.any() else None


def _regressions(check: str, gains: Sequence[tuple[str, Estimate | None]], margin: float) -> Finding:
    """Fails if any part is significantly worse by more than the margin. A gain of None means too few rows."""
    judged = [(name, gain) for name, gain in gains if gain]
    worse = [judged[index] for index in holm([gain.p_below(-margin) for _, gain in judged], ALPHA)]
    message = f"{len(worse)} of {len(judged)} {check} lost significantly more than {margin:g} AUC"
    message += f": {_some([f'{name} ({gain.value:+.3f})' for name, gain in worse])}." if worse else "."
    if small := [name for name, gain in gains if not gain]:
        message += f" Too small to judge: {_some(small)}."
    shown = sorted(gains, key=lambda part: part[1].value if part[1] else 1)[:MOST_PARTS]
    return Finding(
        check, not worse, message, [(name, gain and gain.value, gain and gain.half_width) for name, gain in shown]
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED} more" if len(names) > LISTED else "")
