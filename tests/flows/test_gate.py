import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from adloom.flows.gate.evidence import Comparison, Contender, Evidence
from adloom.flows.gate.settings import GateSettings
from adloom.flows.gate.statistics import holm
from adloom.flows.gate.verdict import decide
from adloom.trainers.metrics.scored import Scored


class World:
    """Simulated rows whose true logits are known. A version is those logits, plus noise."""

    def __init__(self, rows=40_000, labels=1, rate=-1.0, per_group=1):
        self.random = np.random.default_rng(0)
        self.groups = np.arange(rows) // per_group
        self.logits = self.random.normal(rate, 1.2, (labels, rows))
        self.truth = self.random.random((labels, rows))[:, self.groups] < expit(self.logits)

    def version(self, number, noise, change=lambda logits: logits, names=None):
        logits = change(self.logits + noise * self.random.normal(size=self.logits.shape)[:, self.groups])
        names = names or [str(label) for label in range(len(logits))]
        positives = [np.flatnonzero(row) for row in self.truth]
        return Contender(number, Scored(names, logits.astype(np.float32), positives, np.ones(len(self.groups), bool)))


def failed(verdict):
    return [finding.check for finding in verdict.findings if not finding.passed]


@pytest.mark.parametrize(("labels", "per_group"), [(1, 1), (1, 10), (4, 10)])
def test_the_gain_matches_scikit_learn_and_its_error_matches_a_bootstrap_over_groups(labels, per_group):
    world = World(1500, labels, per_group=per_group)
    new, old = world.version(2, 0.5), world.version(1, 0.7)
    gain = Comparison(new, old, world.groups).gains[0]

    def difference(rows):
        areas = [roc_auc_score(world.truth[:, rows].T, v.scored.matrix[:, rows].T) for v in (new, old)]
        return areas[0] - areas[1]

    members = np.arange(1500).reshape(-1, per_group)
    resamples = [
        difference(members[world.random.integers(len(members), size=len(members))].ravel()) for _ in range(200)
    ]
    assert gain.value == pytest.approx(difference(np.arange(1500)))
    assert gain.error == pytest.approx(np.std(resamples), rel=0.15)


@pytest.mark.parametrize(
    ("rows", "new", "old", "outcome", "words"),
    [
        (40_000, 0.1, 0.5, "promoted", "better"),
        (40_000, 0.05, 0.05, "promoted", "no worse"),
        (40_000, 0.5, 0.1, "rejected", "significantly worse"),
        (1_000, 0.4, 0.4, "inconclusive", "holdout rows would decide it"),
    ],
)
def test_the_three_verdicts(rows, new, old, outcome, words):
    world = World(rows)
    verdict = decide(Evidence(world.version(2, new), world.version(1, old)), GateSettings())
    assert verdict.outcome == outcome and words in verdict.reasons[0]


def test_three_positives_are_inconclusive_even_for_a_first_model():
    world = World(1000)
    world.truth[:] = world.logits >= np.sort(world.logits[0])[-3]
    verdict = decide(Evidence(world.version(1, 0.1)), GateSettings())
    assert verdict.outcome == "inconclusive" and "3 of them" in verdict.reasons[0]


def test_rows_that_all_belong_to_one_group_prove_nothing():
    world = World()
    evidence = Evidence(world.version(2, 0.1), world.version(1, 0.5), groups=np.zeros(40_000, int))
    assert decide(evidence, GateSettings()).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("change", "settings", "check"),
    [
        (lambda logits: logits * 0 - 0.8, {}, "min_auc"),
        (lambda logits: logits, {"min_auc": 0.9}, "min_auc"),
        (lambda logits: logits + 1, {}, "calibration"),
        (lambda logits: logits, {"max_auc": 0.6}, "max_auc"),
        (lambda logits: logits, {"max_bundle_mb": 1}, "max_bundle_mb"),
        (lambda logits: logits, {"max_scoring_ms": 1}, "max_scoring_ms"),
    ],
)
def test_each_check_alone_stops_a_first_model(change, settings, check):
    evidence = Evidence(World().version(1, 0, change), bundle_mb=2, time_scoring=lambda: 2)
    verdict = decide(evidence, GateSettings(**settings))
    assert (verdict.outcome, failed(verdict)) == ("rejected", [check])


def test_scores_that_are_not_numbers_never_pass():
    world = World(2000)
    broken = world.version(2, 0, lambda logits: np.where(np.arange(2000) == 5, np.nan, logits))
    assert decide(Evidence(broken), GateSettings()).outcome == "rejected"
    assert decide(Evidence(world.version(3, 0), broken), GateSettings()).outcome == "inconclusive"


def test_an_overconfident_model_with_the_same_ranking_fails_on_log_loss():
    world = World()
    verdict = decide(
        Evidence(world.version(2, 0, lambda logits: 2 * logits + 0.6), world.version(1, 0)), GateSettings()
    )
    assert failed(verdict) == ["logloss"]


def test_a_slice_that_breaks_is_named_though_the_whole_improves():
    world, rows = World(), np.arange(40_000)
    new = world.version(2, 0, lambda logits: np.where(rows < 1500, -0.8, logits))
    slices = [("slot=top", rows[:1500]), ("slot=side", rows[1500:-20]), ("slot=rare", rows[-20:])]
    verdict = decide(Evidence(new, world.version(1, 0.6), slices=slices), GateSettings())
    assert verdict.gain.lower > 0 and failed(verdict) == ["slices"]
    assert (
        "1 of 2 slices" in verdict.reasons[0]
        and "slot=top" in verdict.reasons[0]
        and "judge: slot=rare" in verdict.reasons[0]
    )


def test_versions_are_compared_on_shared_labels_and_one_that_breaks_is_named():
    world, names = World(5000, 20), [f"s{i}" for i in range(20)]
    new = world.version(2, 0, lambda logits: np.where(np.arange(20)[:, None] == 3, -0.8, logits), names)
    verdict = decide(Evidence(new, world.version(1, 0.7, names=["retired", *names[1:]])), GateSettings())
    assert failed(verdict) == ["labels"] and "1 of 19 labels" in verdict.reasons[0] and "s3" in verdict.reasons[0]


def test_ten_challengers_each_worse_by_half_the_margin_cannot_slide_down():
    world, settings = World(20_000), GateSettings(margin=0.004)
    anchor = champion = world.version(1, 0)
    direction = world.random.normal(size=20_000)
    best = roc_auc_score(world.truth[0], world.logits[0])
    for number in range(2, 12):
        noise = next(
            n
            for n in np.arange(0, 2, 0.02)
            if roc_auc_score(world.truth[0], world.logits[0] + n * direction)
            < best - (number - 1) * settings.margin / 2
        )
        challenger = world.version(number, 0, lambda logits, noise=noise: logits + noise * direction)
        if decide(Evidence(challenger, champion, anchor), settings).passed:
            champion = challenger
    assert roc_auc_score(world.truth[0], champion.scored.matrix[0]) > best - 2 * settings.margin


def test_a_challenger_level_with_the_champion_is_still_held_to_the_last_clear_winner():
    world = World()
    champion = world.version(2, 0.5)
    verdict = decide(Evidence(Contender(3, champion.scored), champion, world.version(1, 0)), GateSettings())
    assert failed(verdict) == ["slide"]


def test_holm_steps_down_and_stops_at_the_first_claim_that_fails():
    assert holm([0.04, 0.011, 0.001, 0.03], 0.05) == [2, 1]


def test_on_scrambled_labels_a_model_that_knows_nothing_is_not_promoted_for_being_level():
    world = World()
    world.truth[0] = world.random.permutation(world.truth[0])
    flat = world.version(1, 0, lambda logits: logits / 1000 - 0.8)
    assert failed(decide(Evidence(Contender(2, flat.scored), flat), GateSettings())) == ["min_auc"]
