"""How often the gate errs on simulated pairs of models, beside a gate that compares point values."""

import argparse
from dataclasses import dataclass

import numpy as np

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
    estimate = Comparison(evidence.challenger, evidence.champion, evidence.groups).gains[0]
    return estimate.value, estimate.error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    pairs, random, table = parser.parse_args().pairs, np.random.default_rng(0), []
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


if __name__ == "__main__":
    main()
