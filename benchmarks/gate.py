"""How often the gate errs on simulated pairs of models, and how often its bounds miss the true AUC and gain."""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from adloom.flows.gate.evidence import Comparison, Contender, Evidence
from adloom.flows.gate.settings import GateSettings
from adloom.flows.gate.verdict import decide
from adloom.trainers.metrics.auc import auc
from adloom.trainers.metrics.probability import sigmoid
from adloom.trainers.metrics.scored import Scored

from .harness import print_table

ROWS_PER_USER = 5
NOISE = 0.3  # of the champion's logits


@dataclass(frozen=True)
class Setting:
    name: str
    rows: int
    labels: int = 1
    slices: int = 0
    noise: float = NOISE  # of the challenger's


def pair(setting: Setting, rows: int, random: np.random.Generator) -> Evidence:
    """A user's rows share a taste that no model sees, and most of each model's error."""
    groups = np.arange(rows) // ROWS_PER_USER

    def normal(shared: float) -> np.ndarray:
        by_user = random.standard_normal((setting.labels, groups[-1] + 1), np.float32)[:, groups]
        return shared**0.5 * by_user + (1 - shared) ** 0.5 * random.standard_normal((setting.labels, rows), np.float32)

    known = normal(0.3) - 1
    positives = [np.flatnonzero(row) for row in random.random(known.shape) < sigmoid(known + 0.7 * normal(1))]
    names, everyone = [str(label) for label in range(setting.labels)], np.ones(rows, bool)
    new, old = (
        Contender(number, Scored(names, known + noise * normal(0.8), positives, everyone))
        for number, noise in ((2, setting.noise), (1, NOISE))
    )
    slices = [(str(part), np.flatnonzero(groups % setting.slices == part)) for part in range(setting.slices)]
    return Evidence(new, old, groups=groups, slices=slices)


def bootstrap_error(evidence: Evidence, random: np.random.Generator) -> float:
    assert evidence.champion
    (new, truth), (old, _) = evidence.challenger.scored.label(0), evidence.champion.scored.label(0)
    users = np.arange(len(truth)).reshape(-1, ROWS_PER_USER)
    resamples = (users[random.integers(len(users), size=len(users))].ravel() for _ in range(1000))
    return float(np.std([auc(new[rows], truth[rows]) - auc(old[rows], truth[rows]) for rows in resamples]))


def gain(evidence: Evidence) -> tuple[float, float]:
    estimate = Comparison(evidence.challenger, evidence.champion, evidence.groups).gains.overall
    return estimate.value, estimate.error


@dataclass(frozen=True)
class Holdout:
    """Scores are normal with variance 1, and a positive's are higher by a separation, so the true AUC is known."""

    name: str
    rows: int
    positives: tuple[int, ...]  # for each label
    separations: tuple[float, float] = (1.3, 1.5)  # the challenger's and the champion's
    rows_per_user: int = 1  # above 1, a label's positives fill whole users, whose rows share 80% of the variance

    def true_aucs(self) -> np.ndarray:
        return ndtr(np.array(self.separations) / np.sqrt(2))

    def draw(self, random: np.random.Generator) -> Evidence:
        users = np.arange(self.rows) // self.rows_per_user
        user_count = users[-1] + 1
        truth = np.array([random.permutation(user_count)[users] * self.rows_per_user < n for n in self.positives])

        def normal() -> np.ndarray:
            by_user = random.standard_normal((len(truth), user_count))[:, users]
            return np.sqrt(0.8) * by_user + np.sqrt(0.2) * random.standard_normal(truth.shape)

        common = np.sqrt(0.8) * normal() + np.log(truth.mean(axis=1, keepdims=True))  # to both versions
        names = [str(label) for label in range(len(truth))]
        positives = [np.flatnonzero(row) for row in truth]
        versions = []
        for number, separation in zip((2, 1), self.separations, strict=True):
            logits = common + np.sqrt(0.2) * normal() + separation * truth
            versions.append(Contender(number, Scored(names, logits, positives, np.ones(self.rows, bool))))
        return Evidence(*versions, groups=users if self.rows_per_user > 1 else None)


HOLDOUTS = (
    Holdout("40 labels, one positive each", rows=300, positives=(1,) * 40),
    Holdout("20 labels, two positives each", rows=300, positives=(2,) * 20),
    Holdout(
        "20 labels, from 100 positives down to one", rows=300, positives=tuple(100 // n**2 or 1 for n in range(1, 21))
    ),
    Holdout("20 labels, each with one user's five rows", rows=500, positives=(5,) * 20, rows_per_user=5),
    Holdout("one label, 30 positives", rows=1000, positives=(30,)),
    Holdout("one label, 30 positives, AUC 0.97", rows=1000, positives=(30,), separations=(2.7, 3.1)),
    Holdout("one label, 30 positives from six users", rows=1000, positives=(30,), rows_per_user=5),
    Holdout("one label, 1,000 positives", rows=5000, positives=(1000,)),
)


def print_bounds(pairs: int) -> None:
    """Each bound should miss at most 5% of the time."""
    random = np.random.default_rng(0)
    table = []
    for holdout in HOLDOUTS:
        new, old = holdout.true_aucs()
        drawn = (holdout.draw(random) for _ in range(pairs))
        aucs, gains = zip(
            *((each.challenger_auc.estimate, each.comparison.gains.overall) for each in drawn), strict=True
        )
        row = [holdout.name]
        for estimates, true_value in ((aucs, new), (gains, new - old)):
            row.append(f"{np.mean([estimate.lower > true_value for estimate in estimates]):.1%}")
            row.append(f"{np.mean([estimate.upper < true_value for estimate in estimates]):.1%}")
        row.append(f"{np.mean([estimate.error for estimate in gains]):.4f}")
        row.append(f"{np.std([estimate.value for estimate in gains]):.4f}")
        table.append(row)
    misses = "AUC, lower", "AUC, upper", "gain, lower", "gain, upper"
    print_table(["holdout", *misses, "stated error", "true error"], table)


def print_verdicts(pairs: int) -> None:
    """Beside gates that compare point values."""
    random = np.random.default_rng(0)
    table = []
    for setting in (
        Setting("worse by the margin, 5,000 rows", 5000, noise=0.33),
        Setting("worse by the margin, 50,000 rows", 50_000, noise=0.33),
        Setting("equal, ten slices", 20_000, slices=10),
        Setting("equal, 1,000 labels", 250, labels=1000),
    ):
        if setting.noise > NOISE:  # the margin is the true loss, from 40 million rows
            margin = -np.mean([gain(pair(setting, 1_000_000, random))[0] for _ in range(40)])
        else:  # the standard error is a quarter of the margin
            margin = 4 * np.mean([gain(pair(setting, setting.rows, random))[1] for _ in range(10)])
        verdicts = [decide(pair(setting, setting.rows, random), GateSettings(margin=margin)) for _ in range(pairs)]
        gains = np.array([(verdict.gain.value, verdict.gain.error) for verdict in verdicts])
        promoted, within, better = np.mean([(v.passed, v.gain.value > -margin, v.gain.value > 0) for v in verdicts], 0)
        errors = f"{gains[:, 1].mean():.5f}", f"{gains[:, 0].std():.5f}"
        table.append([setting.name, f"{margin:.4f}", f"{promoted:.1%}", f"{within:.1%}", f"{better:.1%}", *errors])
    point_gates = "point gate, with margin", "point gate, must win"
    print_table(["challenger", "margin", "adloom promotes", *point_gates, "stated error", "true error"], table)
    evidence = pair(Setting("", 20_000), 20_000, random)
    print(f"One pair: standard error {gain(evidence)[1]:.5f}, bootstrap {bootstrap_error(evidence, random):.5f}")


def print_rules(pairs: int) -> None:
    """Compare the rule for a refresh with that for a change, at the default margins."""
    random = np.random.default_rng(0)
    table = []
    for name, noise in (("equal", NOISE), ("a little worse", 0.35), ("worse", 0.45), ("damaged", 0.8)):
        setting = Setting(name, 0, noise=noise)
        loss = -np.mean([gain(pair(setting, 1_000_000, random))[0] for _ in range(5)])
        row = [name, f"{loss:.3f}"]
        for rows in (3000, 30_000):
            drawn = [pair(setting, rows, random) for _ in range(pairs)]
            for is_refresh in (True, False):
                verdicts = [decide(replace(evidence, is_refresh=is_refresh), GateSettings()) for evidence in drawn]
                row.append(f"{np.mean([verdict.passed for verdict in verdicts]):.0%}")
        table.append(row)
    rules = [f"{rule}, {rows} rows" for rows in ("3,000", "30,000") for rule in ("refresh", "change")]
    print_table(["challenger", "true loss of AUC", *rules], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    pairs = parser.parse_args().pairs
    print_bounds(pairs)
    print_verdicts(pairs)
    print_rules(pairs)


if __name__ == "__main__":
    main()
