"""The paired test and its three verdicts."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

import numpy as np

from ...infra.registry.run_details import EstimateRecord, FindingRecord, VerdictRecord
from ...trainers.metrics.probability import sigmoid
from .checks import CHECKS
from .evidence import Comparison, Contender, Evidence
from .settings import GateSettings
from .statistics import Estimate

GateOutcome = Literal["promoted", "rejected", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    outcome: GateOutcome
    reasons: list[str]  # the ones that decided it
    champion: int | None = None  # the version that it was judged against
    auc: Estimate | None = None
    gain: Estimate | None = None
    findings: list[FindingRecord] = field(default_factory=list)
    score_ratio: float = 1.0  # the challenger's mean score over the champion's, for the rollout to expect
    forced: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome == "promoted"

    @property
    def clear_win(self) -> bool:
        """Whether later challengers are held to this version."""
        return self.forced or self.gain is None or self.gain.lower > 0

    def as_record(self, settings: GateSettings) -> VerdictRecord:
        return VerdictRecord(
            outcome=self.outcome,
            reasons=self.reasons,
            champion=self.champion,
            auc=EstimateRecord(**asdict(self.auc)) if self.auc else None,
            gain=EstimateRecord(**asdict(self.gain)) if self.gain else None,
            findings=self.findings,
            score_ratio=self.score_ratio,
            forced=self.forced,
            bounds={"auc": (self.auc.lower, self.auc.upper)} if self.auc else {},
            settings=settings.digest(),
        )

    def asked_for(self, reason: str) -> Verdict:
        """Add why someone asked for this promotion, if they said so."""
        return replace(self, reasons=[*self.reasons, f"Asked for: {reason}"]) if reason else self

    def overruled(self, reason: str) -> Verdict:
        """Pass the version whatever the gate found, and keep what it found among the reasons."""
        reasons = [f"Forced: {reason.rstrip('.')}.", f"The gate's verdict was {self.outcome}. {self.reasons[0]}"]
        return replace(self, outcome="promoted", reasons=reasons, forced=True)


def decide(evidence: Evidence, settings: GateSettings) -> Verdict:
    """Judge the challenger: first whether it can be judged, then by each check, and last by its gain in AUC."""
    champion = evidence.champion.number if evidence.champion else None
    for contender in filter(None, (evidence.challenger, evidence.shipped, evidence.champion)):
        if not all(np.isfinite(logits).all() for logits in contender.scored.matrix):
            outcome = "inconclusive" if contender is evidence.champion else "rejected"
            return Verdict(outcome, [f"Some scores of version {contender.number} are not numbers."], champion)

    comparison = evidence.comparison
    auc = evidence.challenger_auc.estimate
    gain = comparison.gains.overall if comparison else None
    if reason := _why_undecidable(evidence, settings):
        return Verdict("inconclusive", [reason], champion, auc=auc, gain=gain)

    findings = [finding for check in CHECKS for finding in check(evidence, settings)]
    failures = [finding.message for finding in findings if not finding.passed]
    if not comparison or not gain:
        reasons = failures or [f"There is no champion yet. {findings[0].message}"]
        return Verdict("rejected" if failures else "promoted", reasons, champion, auc=auc, findings=findings)

    if evidence.is_refresh:
        outcome, reasons = _judge_refresh(comparison, gain, failures, settings.refresh_margin)
    else:
        outcome, reasons = _judge_change(comparison, gain, failures, settings.margin)
    score_ratio = _mean_score(comparison.new) / max(_mean_score(comparison.old), 1e-30)
    return Verdict(outcome, reasons, champion, auc=auc, gain=gain, findings=findings, score_ratio=score_ratio)


def _why_undecidable(evidence: Evidence, settings: GateSettings) -> str | None:
    if comparison := evidence.comparison:
        subject = f"The holdout that version {comparison.old.number} has never seen"
        rows = int(comparison.rows.sum())
        rarer_class = comparison.gains.rarer_class
    else:
        subject = "The holdout"
        rows = int(evidence.challenger.scored.kept.sum())
        rarer_class = evidence.challenger_auc.rarer_class
    if evidence.challenger_auc.estimate is None or rarer_class < settings.min_positives:
        return (
            f"{subject} has {rows:,} rows, {rarer_class} of them in the rarer class. A verdict needs "
            f"{settings.min_positives} of each class: wait for more data, or raise split.holdout."
        )
    if evidence.groups is not None and np.ptp(evidence.groups) == 0:
        return "Every holdout row is in one group, so its error cannot be measured. Choose a finer `group`."
    return None


def _judge_refresh(
    comparison: Comparison, gain: Estimate, failures: list[str], margin: float
) -> tuple[GateOutcome, list[str]]:
    """Promote unless there is evidence of harm, because keeping a champion that ages has a cost too."""
    summary = _describe_gain(comparison, gain)
    if gain.upper < -margin:
        return "rejected", [f"{summary}: significantly worse.", *failures]
    if failures:
        return "rejected", failures
    if gain.lower > 0:
        return "promoted", [f"{summary}: better."]
    return "promoted", [f"{summary}: a refresh with the same settings, and no sign of harm."]


def _judge_change(
    comparison: Comparison, gain: Estimate, failures: list[str], margin: float
) -> tuple[GateOutcome, list[str]]:
    """Promote only if a loss of `margin` is ruled out."""
    summary = _describe_gain(comparison, gain)
    clear_loss = -margin / 4
    if gain.upper < clear_loss:
        return "rejected", [f"{summary}: significantly worse.", *failures]
    if failures:
        return "rejected", failures
    if gain.lower > 0:
        return "promoted", [f"{summary}: better."]
    if gain.lower > -margin:
        return "promoted", [f"{summary}: no worse by {margin:g}."]

    # The interval shrinks with the root of the rows, until it clears whichever bound is the farther.
    distance = max(gain.value + margin, clear_loss - gain.value)
    rows_needed = int(comparison.rows.sum()) * (gain.half_width / distance) ** 2
    rounded = round(rows_needed, 1 - int(math.log10(rows_needed)))
    advice = f"About {rounded:,.0f} holdout rows would decide it."
    return "inconclusive", [f"{summary}: a loss of {margin:g} is not ruled out. {advice}"]


def _describe_gain(comparison: Comparison, gain: Estimate) -> str:
    bounds = f"from {gain.lower:+.4f} to {gain.upper:+.4f}, on {comparison.rows.sum():,} rows"
    return f"AUC is {gain.value:+.4f} against version {comparison.old.number} ({bounds})"


def _mean_score(contender: Contender) -> float:
    return float(np.mean([sigmoid(logits).mean() for logits in contender.scored.matrix]))
