"""What a run records on its way: its data checks, its steps and the gate's verdict.

The field names are the keys of the stored JSON, so renaming one needs a migration.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


@dataclass(frozen=True, kw_only=True)
class CheckRecord:
    """One data check: a statistic, its bounds, and whether it was within them."""

    check: str
    column: str | None
    found: float
    least: float | None
    most: float | None
    explanation: str  # shown if it fails
    place: str = ""  # the first bad line, or the slice
    subject: str | None = None  # whose baseline it comes from, if `adloom accept` can waive it
    unusual: bool = False  # outside what the past showed, though maybe not by enough to fail
    passed: bool


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """One line of a run's timeline."""

    title: str
    start: float  # seconds since the epoch
    seconds: float | None = None  # None while it runs
    result: str | None = None  # None while it runs, and if it failed


@dataclass(frozen=True, kw_only=True)
class EstimateRecord:
    """A measured value with its standard error."""

    value: float
    error: float
    freedom: float  # Student's degrees of freedom
    variance_slope: float = 0.0


class PartGain(NamedTuple):
    """The challenger's gain in AUC on one slice or label. Both figures are None if it has too few rows."""

    name: str
    gain: float | None
    half_width: float | None  # of the 90% interval


@dataclass(frozen=True, kw_only=True)
class FindingRecord:
    """The result of one of the gate's checks."""

    check: str
    passed: bool
    message: str
    parts: list[PartGain] = field(default_factory=list)  # worst first


@dataclass(frozen=True, kw_only=True)
class VerdictRecord:
    """What the gate decided about a challenger, and on what evidence."""

    outcome: Literal["promoted", "rejected", "inconclusive"]
    reasons: list[str]
    champion: int | None = None  # the version that it was judged against
    auc: EstimateRecord | None = None  # None if a version could not be scored
    gain: EstimateRecord | None = None  # in AUC, over the champion
    findings: list[FindingRecord] = field(default_factory=list)
    score_ratio: float = 1.0  # the challenger's mean score over the champion's
    forced: bool = False
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # 90% intervals, by metric
    settings: str | None = None  # a digest of the gate's settings
