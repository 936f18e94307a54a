"""The checks beside the AUC test. Each yields findings. To add one, write it here and list it in `CHECKS`."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from ...infra.registry.run_details import FindingRecord, PartGain
from ...trainers.metrics.probability import log_losses, sigmoid
from ...trainers.metrics.segments import label_aucs
from .evidence import Comparison, Evidence
from .settings import GateSettings
from .statistics import ALPHA, Estimate, holm

LISTED = 5  # names in one message
LARGEST_FALL = 0.25  # of the newest rows' AUC, as a share of the usual lead over chance
MOST_PARTS = 50  # slices or labels that a verdict keeps, worst first


def floor(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Require `min_auc`, or else better than chance. On scrambled labels, a champion would be no bar at all."""
    auc = evidence.challenger_auc.estimate
    assert auc
    if settings.min_auc is not None:
        passed = auc.value >= settings.min_auc
        message = f"AUC {auc.value:.4f} is {'at least' if passed else 'below'} min_auc, {settings.min_auc:g}."
    else:
        passed = auc.lower > 0.5
        verb = "is" if passed else "is not"
        message = f"AUC {auc.value:.4f} ± {auc.half_width:.4f} {verb} significantly better than chance."
    yield FindingRecord(check="min_auc", passed=passed, message=message)


def leak(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Refuse an implausibly high AUC, unless the champion's is as high, since someone has accepted that."""
    auc = evidence.challenger_auc.estimate
    assert auc
    if auc.value <= settings.max_auc:
        return
    if evidence.champion:
        champion_aucs = [area for area in label_aucs(evidence.champion.scored) if area is not None]
        if champion_aucs and np.mean(champion_aucs) > settings.max_auc - settings.slice_margin:
            return
    message = (
        f'AUC {auc.value:.4f} is implausibly high, and "{evidence.find_leak()}" explains it. If that input is only '
        "known after the label, remove it. If it is sound, raise gate.max_auc."
    )
    yield FindingRecord(check="max_auc", passed=False, message=message)


def calibration(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Compare predicted with true positives. Where the label rate has moved, the champion's error is allowed."""
    ratio = calibration_of(evidence, "challenger")
    if ratio is None:
        return
    tolerance = settings.calibration_tolerance
    if champion_ratio := calibration_of(evidence, "champion"):
        tolerance = max(tolerance, abs(champion_ratio.value - 1))
    passed = ratio.lower <= 1 + tolerance and ratio.upper >= 1 - tolerance
    message = f"It predicts {ratio.value:.2f} ± {ratio.half_width:.2f} times the true positives"
    yield FindingRecord(check="calibration", passed=passed, message=f"{message} (tolerance {tolerance:.0%}).")


def logloss(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    ratio = evidence.comparison and _log_loss_ratio(evidence, evidence.comparison)
    if not ratio:
        return
    tolerance = settings.logloss_tolerance
    passed = ratio.lower <= 1 + tolerance
    message = f"Log loss is {ratio.value - 1:+.1%} ± {ratio.half_width:.1%} against the champion"
    yield FindingRecord(check="logloss", passed=passed, message=f"{message} (tolerance {tolerance:.0%}).")


def slices(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    if not evidence.champion or not evidence.slices:
        return
    slice_gains: list[tuple[str, Estimate | None]] = []
    for name, rows in evidence.slices:
        gain = None
        if len(rows) >= 2 * settings.min_positives:
            within = np.zeros(len(evidence.challenger.scored.kept), bool)
            within[rows] = True
            gains = Comparison(evidence.challenger, evidence.champion, evidence.groups, within).gains
            gain = gains.overall if gains.rarer_class >= settings.min_positives else None
        slice_gains.append((name, gain))
    yield _regressions("slices", slice_gains, settings.slice_margin)


def labels(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    if evidence.comparison and len(evidence.challenger.scored.labels) > 1:
        by_label = evidence.comparison.gains.by_label
        gains = [(each.label, each.gain if each.rarer_class >= settings.min_positives else None) for each in by_label]
        yield _regressions("labels", gains, settings.label_margin)


def slide(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Stop losses that are each within the margin from adding up."""
    if not evidence.anchor:
        return
    gains = Comparison(evidence.challenger, evidence.anchor, evidence.groups).gains
    gain = gains.overall
    if gain and gains.rarer_class >= settings.min_positives:
        message = f"AUC is {gain.value:+.4f} ± {gain.half_width:.4f} against the last clear winner, "
        message += f"version {evidence.anchor.number}."
        margin = settings.refresh_margin if evidence.is_refresh else settings.margin
        yield FindingRecord(check="slide", passed=gain.upper >= -margin, message=message)


def newest_rows(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Refuse to learn from new rows that cannot be predicted, as when their labels or ids are scrambled.

    The champion does as badly on such rows, so no comparison with it would show the damage.
    """
    if not evidence.newest:
        return
    auc, rarer_class = evidence.challenger_auc_within(evidence.newest.rows)
    if not auc or rarer_class < settings.min_positives:
        return
    usual = evidence.newest.usual_auc
    passed = auc.upper >= usual - LARGEST_FALL * (usual - 0.5)
    message = f"AUC is {auc.value:.4f} ± {auc.half_width:.4f} on the newest rows, where {usual:.4f} is usual."
    if not passed:
        message += " Their labels or ids may be damaged. If so, mend them, or leave them out with source.exclude."
    yield FindingRecord(check="newest_rows", passed=passed, message=message)


def shipped_weights(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    """Hold the network that will serve to the one that was checked. Learning the holdout must not have harmed it."""
    if not evidence.shipped:
        return
    if ratio := _log_loss_ratio(evidence, Comparison(evidence.shipped, evidence.challenger, evidence.groups)):
        tolerance = settings.logloss_tolerance
        message = f"Learning the holdout has changed its log loss there by {ratio.value - 1:+.1%}"
        passed = ratio.lower <= 1 + tolerance
        yield FindingRecord(check="shipped_weights", passed=passed, message=f"{message} (tolerance {tolerance:.0%}).")


def budgets(evidence: Evidence, settings: GateSettings) -> Iterator[FindingRecord]:
    if limit := settings.max_bundle_mb:
        message = f"The bundle takes {evidence.bundle_mb:.1f} MB (limit {limit:g})."
        yield FindingRecord(check="max_bundle_mb", passed=evidence.bundle_mb <= limit, message=message)
    if limit := settings.max_scoring_ms:
        milliseconds = evidence.time_scoring()
        message = f"100 rows take {milliseconds:.2f} ms to score (limit {limit:g})."
        yield FindingRecord(check="max_scoring_ms", passed=milliseconds <= limit, message=message)


CHECKS = (floor, leak, calibration, logloss, slices, labels, slide, newest_rows, shipped_weights, budgets)


def calibration_of(evidence: Evidence, role: Literal["challenger", "champion"]) -> Estimate | None:
    """Estimate a version's predicted positives over the true ones."""
    contender = evidence.challenger if role == "challenger" else evidence.champion
    if not contender:
        return None
    groups, weights = evidence.of_rows(contender.scored.kept)
    predicted = np.zeros(len(weights))
    actual = np.zeros(len(weights))
    for logits, truth in contender.scored.each_label():
        predicted += sigmoid(logits) * weights
        actual += truth * weights
    return Estimate.of_ratio(predicted, actual, groups) if actual.any() else None


def _log_loss_ratio(evidence: Evidence, comparison: Comparison) -> Estimate | None:
    """Estimate the new version's log loss over the old one's."""
    groups, weights = evidence.of_rows(comparison.rows)
    new_loss = np.zeros(len(weights))
    old_loss = np.zeros(len(weights))
    for _, new_logits, old_logits, truth in comparison.labels():
        new_loss += log_losses(new_logits, truth) * weights
        old_loss += log_losses(old_logits, truth) * weights
    return Estimate.of_ratio(new_loss, old_loss, groups) if old_loss.any() else None


def _regressions(check: str, gains: Sequence[tuple[str, Estimate | None]], margin: float) -> FindingRecord:
    """Fail if any part is significantly worse by more than the margin. A gain of None means too few rows."""
    judged = [(name, gain) for name, gain in gains if gain]
    too_small = [name for name, gain in gains if not gain]
    worse = [judged[index] for index in holm([gain.p_below(-margin) for _, gain in judged], ALPHA)]

    message = f"{len(worse)} of {len(judged)} {check} lost significantly more than {margin:g} AUC"
    losses = [f"{name} ({gain.value:+.3f})" for name, gain in worse]
    message += f": {_list_some(losses)}." if worse else "."
    if too_small:
        message += f" Too small to judge: {_list_some(too_small)}."

    parts = [
        PartGain(name, gain.value, gain.half_width) for name, gain in sorted(judged, key=lambda part: part[1].value)
    ]
    parts += [PartGain(name, None, None) for name in too_small]
    return FindingRecord(check=check, passed=not worse, message=message, parts=parts[:MOST_PARTS])


def _list_some(names: Sequence[str]) -> str:
    listed = ", ".join(names[:LISTED])
    return f"{listed} and {len(names) - LISTED} more" if len(names) > LISTED else listed
