from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from adloom.flows.gate.evidence import Comparison, Contender, Evidence
from adloom.flows.gate.settings import GateSettings
from adloom.flows.gate.statistics import Estimate, holm
from adloom.flows.gate.verdict import Verdict, decide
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
    gain = Comparison(new, old, world.groups).gains.overall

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
        (lambda logits: logits - 1, {}, "calibration"),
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


def test_challengers_that_are_each_a_little_worse_cannot_slide_down():
    """Each loses a fifth of the margin, which the test against the champion lets pass. Together they lose four."""
    world, settings = World(20_000), GateSettings(margin=0.01)
    anchor = champion = world.version(1, 0)
    direction = world.random.normal(size=20_000)
    noises = np.linspace(0, 1, 21)
    areas = np.array([roc_auc_score(world.truth[0], world.logits[0] + noise * direction) for noise in noises])
    for step in range(1, 21):
        noise = np.interp(step * settings.margin / 5, areas[0] - areas, noises)
        challenger = world.version(step + 1, 0, lambda logits, noise=noise: logits + noise * direction)
        without_anchor = decide(Evidence(challenger, champion), settings)
        if not decide(Evidence(challenger, champion, anchor), settings).passed:
            break
        champion = challenger
    assert without_anchor.passed  # so nothing but the anchor has stopped the descent
    loss = areas[0] - roc_auc_score(world.truth[0], champion.scored.matrix[0])
    assert settings.margin / 2 < loss < 1.5 * settings.margin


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


def test_a_first_model_that_beats_chance_only_by_luck_is_rejected():
    world = World(400)
    guesses = (world.version(1, 1, lambda logits: (logits - world.logits) / 100 - 0.8) for _ in range(20))
    verdicts = [decide(Evidence(guess), GateSettings()) for guess in guesses]
    lucky = [verdict for verdict in verdicts if 0.5 < verdict.auc.value < 0.53]
    assert lucky and all(failed(verdict) == ["min_auc"] for verdict in lucky)


@pytest.mark.parametrize(("champions_noise", "failures"), [(0, []), (3, ["max_auc"])])
def test_an_auc_above_the_ceiling_passes_only_beside_a_champion_that_is_near_it(champions_noise, failures):
    world = World(4000)
    evidence = Evidence(world.version(2, 0), world.version(1, champions_noise))
    assert failed(decide(evidence, GateSettings(max_auc=0.7))) == failures


@pytest.mark.parametrize(("champions_shift", "failures"), [(1, []), (0.5, ["calibration", "logloss"])])
def test_a_challenger_may_be_as_far_off_in_calibration_as_the_champion_and_no_further(champions_shift, failures):
    world = World(4000)
    new, old = world.version(2, 0, lambda s: s + 1), world.version(1, 0, lambda s: s + champions_shift)
    assert failed(decide(Evidence(new, old), GateSettings())) == failures


def test_calibration_and_log_loss_count_rows_by_their_weight():
    world, heavy = World(20_000), np.arange(20_000) < 400
    evidence = Evidence(world.version(2, 0, lambda logits: logits + 1.2 * heavy), world.version(1, 0))
    assert failed(decide(evidence, GateSettings())) == []
    weighted = replace(evidence, weights=np.where(heavy, 1000.0, 1.0))
    assert failed(decide(weighted, GateSettings())) == ["calibration", "logloss"]


@pytest.mark.parametrize("rare", ["positives", "negatives"])
def test_too_few_of_either_class_among_the_rows_that_the_champion_never_saw_are_inconclusive(rare):
    world = World(4000)
    common = world.truth[0] if rare == "negatives" else ~world.truth[0]
    unseen = common | (np.cumsum(~common) <= 29)
    champion = Contender(1, world.version(1, 2).scored.where(unseen))
    verdict = decide(Evidence(world.version(2, 0), champion), GateSettings())
    assert verdict.outcome == "inconclusive" and "29 of them" in verdict.reasons[0]


def test_a_slice_or_label_with_too_few_positives_is_listed_and_not_judged():
    world = World(4000, 2)
    world.truth[1] &= np.cumsum(world.truth[1]) <= 29
    new = world.version(2, 0, lambda logits: logits * [[1], [-1]])
    findings = {f.check: f for f in decide(Evidence(new, world.version(1, 0)), GateSettings()).findings}
    assert findings["labels"].passed and "Too small to judge: 1." in findings["labels"].message

    world = World(4000)
    rows = np.flatnonzero(~world.truth[0] | (np.cumsum(world.truth[0]) <= 29))
    evidence = Evidence(world.version(2, 0, lambda logits: -logits), world.version(1, 0), slices=[("rare", rows)])
    findings = {f.check: f for f in decide(evidence, GateSettings()).findings}
    assert findings["slices"].passed and "Too small to judge: rare." in findings["slices"].message


def test_a_hundred_slices_of_equal_versions_raise_no_alarm_by_chance():
    world = World(20_000)
    slices = [(str(index), rows) for index, rows in enumerate(np.arange(20_000).reshape(100, -1))]
    evidence = Evidence(world.version(2, 0.5), world.version(1, 0.5), slices=slices)
    assert failed(decide(evidence, GateSettings(slice_margin=0))) == []


def test_a_significant_loss_is_rejected_even_within_the_margin():
    world = World()
    verdict = decide(Evidence(world.version(2, 0.3), world.version(1, 0)), GateSettings(margin=0.02))
    assert verdict.gain.lower > -0.02 and failed(verdict) == []
    assert verdict.outcome == "rejected"


def test_only_a_significant_gain_a_first_model_or_a_forced_one_becomes_the_anchor():
    level = Verdict("promoted", [], gain=Estimate(value=0.001, error=0.001, freedom=1000))
    assert not level.clear_win
    assert replace(level, gain=Estimate(value=0.002, error=0.001, freedom=1000)).clear_win
    assert replace(level, gain=None).clear_win
    assert replace(level, forced=True).clear_win


def test_the_rollout_is_told_how_the_mean_score_moved_on_the_holdout():
    world = World(4000)
    verdict = decide(Evidence(world.version(2, 0), world.version(1, 0, lambda logits: logits - 1)), GateSettings())
    assert verdict.score_ratio == pytest.approx(expit(world.logits).mean() / expit(world.logits - 1).mean(), rel=1e-4)


def test_a_measured_gain_is_not_promoted_while_a_loss_of_the_margin_is_not_ruled_out():
    world = World(1000)
    versions = [world.version(number, 0.4) for number in (1, 2)]
    old, new = sorted(versions, key=lambda version: roc_auc_score(world.truth[0], version.scored.matrix[0]))
    verdict = decide(Evidence(new, old), GateSettings())
    assert verdict.gain.value > 0 and verdict.outcome == "inconclusive"
