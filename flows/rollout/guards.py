"""Decides whether what replicas have seen of a challenger stops its rollout: errors, latency or a shift in scores."""

from statistics import median

from ...infra.registry.replica_state import TrialState
from .settings import RolloutSettings

LATENCY_SLACK_S = 0.005  # a challenger within this of the champion is never called slow
FEWEST_TIMINGS = 10
FEWEST_SCORES = 20


def failed_guard(seen: TrialState, settings: RolloutSettings, holdout_ratio: float) -> str | None:
    """Return why the rollout must stop, or None if it may go on.

    `holdout_ratio` is the challenger's mean score over the champion's, on the holdout.
    """
    return _too_many_errors(seen, settings) or _too_slow(seen, settings) or _shifted(seen, settings, holdout_ratio)


def _too_many_errors(seen: TrialState, settings: RolloutSettings) -> str | None:
    # An early error counts against all the requests that the stage must see, and not only those so far.
    if seen.errors <= settings.max_error_rate * max(seen.requests, settings.min_requests):
        return None
    return f"It failed {seen.errors} of {seen.requests} requests that the champion could answer: {seen.first_error}"


def _too_slow(seen: TrialState, settings: RolloutSettings) -> str | None:
    if len(seen.comparisons) < FEWEST_TIMINGS:
        return None
    champion = median(pair.champion_seconds for pair in seen.comparisons)
    challenger = median(pair.challenger_seconds for pair in seen.comparisons)
    if challenger <= max(champion * settings.max_latency_ratio, champion + LATENCY_SLACK_S):
        return None
    return f"It takes {challenger * 1000:.1f} ms a request, where the champion takes {champion * 1000:.1f} ms."


def _shifted(seen: TrialState, settings: RolloutSettings, holdout_ratio: float) -> str | None:
    live = [pair for pair in seen.comparisons if pair.is_live]
    if len(live) < FEWEST_SCORES:
        return None
    champion = sum(pair.champion_mean_score for pair in live)
    challenger = sum(pair.challenger_mean_score for pair in live)
    live_ratio = challenger / max(champion, 1e-30)
    factor = 1 + settings.max_score_shift
    if holdout_ratio / factor <= live_ratio <= holdout_ratio * factor:
        return None
    return (
        f"Its mean score is {live_ratio:.2f} times the champion's live, and {holdout_ratio:.2f} times on the holdout."
    )
