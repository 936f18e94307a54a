"""The gate's one-sided 95% bounds, on simulated scores whose true AUC is known exactly."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

from adloom.flows.gate import checks
from adloom.flows.gate.evidence import Contender, Evidence
from adloom.flows.gate.settings import GateSettings
from adloom.flows.gate.statistics import Estimate
from adloom.flows.gate.verdict import decide
from adloom.trainers.metrics.scored import Scored

DRAWS = 200
MOST_MISSES = binom.ppf(0.995, DRAWS, 0.05)


def version(number, logits, truth):
    names = [str(label) for label in range(len(truth))]
    positives = [np.flatnonzero(row) for row in truth]
    return Contender(number, Scored(names, logits.astype(np.float32), positives, np.ones(truth.shape[1], bool)))


def true_auc(separation):
    """Of two normal classes with variance 1."""
    return norm.cdf(separation / np.sqrt(2))


def draws(*, positive_users, users=300, rows_each=1, separations=(1.3, 1.5), same_rows=False):
    """A user's rows are copies. With `same_rows`, the labels share their scores, and five users hold all positives."""
    random = np.random.default_rng(0)
    groups = np.arange(users * rows_each) // rows_each
    noise_shape = 1 if same_rows else len(positive_users), users
    for _ in range(DRAWS):
        truth = np.zeros((len(positive_users), users), bool)
        for label, count in enumerate(positive_users):
            truth[label, random.choice(5 if same_rows else users, count, replace=False)] = True
        common = 0.8 * random.normal(size=noise_shape) - 4
        versions = []
        for number, separation in zip((2, 1), separations, strict=True):
            logits = common + 0.6 * random.normal(size=noise_shape) + separation * truth
            versions.append(version(number, logits[:, groups], truth[:, groups]))
        yield Evidence(*versions, groups=groups if rows_each > 1 else None)


@pytest.mark.parametrize(
    "holdout",
    [
        pytest.param({"positive_users": [1] * 40}, id="one positive each"),
        pytest.param({"positive_users": [299] * 10}, id="one negative each"),
        pytest.param({"positive_users": [2] * 15, "separations": (2.2, 2.6)}, id="two positives each"),
        pytest.param({"positive_users": [1, 100]}, id="a rare label beside a common one"),
        pytest.param({"positive_users": [1] * 15, "same_rows": True}, id="labels that share their rows"),
        pytest.param({"positive_users": [1] * 10, "users": 100, "rows_each": 5}, id="one group each"),
        pytest.param({"positive_users": [1], "users": 40, "rows_each": 30}, id="clicks from one group"),
        pytest.param({"positive_users": [3], "users": 100, "rows_each": 10}, id="clicks from three groups"),
        pytest.param({"positive_users": [30], "separations": (3.0, 3.6)}, id="30 clicks and a high AUC"),
    ],
)
def test_the_bounds_of_auc_and_gain_hold_with_rare_labels(holdout):
    new, old = map(true_auc, holdout.get("separations", (1.3, 1.5)))
    misses = np.zeros(4)
    for evidence in draws(**holdout):
        auc, gain = evidence.challenger_auc.estimate, evidence.comparison.gains.overall
        misses += [auc.lower > new, auc.upper < new, gain.lower > new - old, gain.upper < new - old]
    assert misses.max() <= MOST_MISSES


@pytest.mark.parametrize(
    ("holdout", "widest"),
    [
        ({"positive_users": [300], "users": 2000}, 1.1),
        ({"positive_users": [300], "users": 2000, "rows_each": 3}, 1.1),
        ({"positive_users": [1] * 40}, 1.3),
    ],
)
def test_the_bounds_are_no_wider_than_they_need_be(holdout, widest):
    gains = [evidence.comparison.gains.overall for evidence in draws(**holdout)]
    needed = norm.ppf(0.95) * np.std([gain.value for gain in gains])
    assert np.mean([gain.value - gain.lower for gain in gains]) < widest * needed


@pytest.mark.parametrize("check", [checks.labels, checks.slices])
def test_a_label_or_slice_whose_positives_are_one_groups_is_not_called_worse_by_chance(check):
    alarms = 0
    for evidence in draws(positive_users=[1, 1], users=40, rows_each=30, separations=(1.5, 1.5)):
        sliced = Evidence(evidence.challenger, evidence.champion, groups=evidence.groups, slices=[("all", range(1200))])
        (finding,) = check(sliced, GateSettings())
        assert "Too small" not in finding.message
        alarms += not finding.passed
    assert alarms <= MOST_MISSES


def test_a_challenger_that_ruins_a_few_rows_is_not_promoted_because_no_positive_is_among_them():
    random = np.random.default_rng(0)
    promoted = 0
    for _ in range(DRAWS):
        truth = np.arange(1000)[None] < 30
        logits = random.normal(-4.6, 1, truth.shape) + 1.5 * truth
        ruined = np.where((random.random(truth.shape) < 0.03) & (logits > -4), -9, logits)  # costs about 0.015 AUC
        promoted += decide(Evidence(version(2, ruined, truth), version(1, logits, truth)), GateSettings()).passed
    assert promoted <= MOST_MISSES


def test_the_bound_on_the_long_tails_side_is_wilsons_and_has_a_p_value_of_five_percent():
    share, count = 0.02, 2000
    error = np.sqrt(share * (1 - share) / count)
    estimate = Estimate(value=share, error=error, freedom=1e9, variance_slope=(1 - 2 * share) / count)
    wilson = binomtest(40, count, alternative="less").proportion_ci(method="wilson").high
    assert estimate.upper == pytest.approx(wilson, rel=1e-3)
    assert estimate.p_below(estimate.upper) == pytest.approx(0.05)
