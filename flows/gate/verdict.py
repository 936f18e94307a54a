"""The paired test and its three verdicts."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ...trainers.metrics.probability import sigmoid
from .checks import CHECKS, Finding
from .evidence import Evidence
from .settings import GateSettings
from .statistics import Estimate


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["promoted", "rejected", "inconclusive"]
    reasons: list[str]  # the ones that decided it
    champion: int | None = None  # the version that it was judged against
    auc: Estimate | None = None
    gain: Estimate | None = None
    findings: list[Finding] = field(default_factory=list)
    score_ratio: float = 1.0  # the challenger's mean score over the champion's, for the rollout to expect
    forced: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome == "promoted"

    @property
    def clear_win(self) -> bool:
        """Whether later challengers are held to this version."""
        return self.forced or self.gain is None or self.gain.lower > 0

    def asked_for(self, reason: str) -> Verdict:
        """Add why someone asked for this promotion, if they said so."""
        return replace(self, reasons=[*self.reasons, f"Asked for: {reason}"]) if reason else self

    def overruled(self, reason: str) -> Verdict:
        """Pass the version whatever the gate found, and keep what it found among the reasons."""
        reasons = [f"Forced: {reason.rstrip('.')}.", f"The gate's verdict was {self.outcome}. {self.reasons[0]}"]
        return replace(self, outcome="promoted", reasons=reasons, forced=True)


def decide(evidence: Evidence, settings: GateSettings) -> Verdict:
    champion, comparison = evidence.champion and evidence.champion.number, evidence.comparison
    for contender in filter(None, (evidence.challenger, evidence.champion)):
        if not all(np.isfinite(logits).all() for logits in contender.scored.matrix):
            outcome = "rejected" if contender is evidence.challenger else "inconclusive"
            return Verdict(outcome, [f"Some scores of version {contender.number} are not numbers."], champion)

    auc, rarer = evidence.own_auc
    rows, gain, described = int(evidence.challenger.scored.kept.sum()), None, "The holdout has"
    if comparison:
        gain, _, rarer = comparison.gains
        rows, described = (int(comparison.rows.sum()), f"The holdout that version {champion} has never seen has")
    if auc is None or rarer < settings.min_positives:
        reason = (
            f"{described} {rows:,} rows, {rarer} of them in the rarer class. A verdict needs "
            f"{settings.min_positives} of each class: wait for more data, or raise split.holdout."
        )
        return Verdict("inconclusive", [reason], champion, auc, gain)

    if evidence.groups is not None and np.ptp(evidence.groups) == 0:
        reason = "Every holdout row is in one group, so its error cannot be measured. Choose a finer `group`."
        return Verdict("inconclusive", [reason], champion, auc, gain)

    findings = [finding for check in CHECKS for finding in check(evidence, settings)]
    failures = [finding.message for finding in findings if not finding.passed]
    if gain is None:
        reasons = failures or [f"There is no champion yet. {findings[0].message}"]
        return Verdict("rejected" if failures else "promoted", reasons, champion, auc, gain, findings)

    margin = settings.margin
    summary = f"AUC is {gain.value:+.4f} against version {champion}"
    summary += f" (from {gain.lower:+.4f} to {gain.upper:+.4f}, on {rows:,} rows)"
    if gain.upper < -margin / 4:
        outcome, reasons = "rejected", [f"{summary}: significantly worse.", *failures]
    elif failures:
        outcome, reasons = "rejected", failures
    elif gain.lower > -margin:
        outcome, reasons = ("promoted", [f"{summary}: {'better' if gain.lower > 0 else f'no worse by {margin:g}'}."])
    else:
        # The reach shrinks with the root of the rows, until it clears whichever bound is the farther.
        needed = rows * (gain.half_width / max(gain.value + margin, -margin / 4 - gain.value)) ** 2
        rounded = round(needed, 1 - int(math.log10(needed)))
        outcome = "inconclusive"
        reasons = [
            f"{summary}: a loss of {margin:g} is not ruled out. About {rounded:,.0f} holdout rows would decide it."
        ]
    assert comparison
    new, old = (np.mean([sigmoid(row).mean() for row in c.scored.matrix]) for c in (comparison.new, comparison.old))
    return Verdict(outcome, reasons, champion, auc, gain, findings, float(new / max(old, 1e-30)))
