"""Trains variants of a model over seeds. Nothing is registered."""

import itertools
import json
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from scipy.stats import ttest_ind_from_stats

from ...features.sources.snapshot import scan_snapshot
from ...infra import progress
from ...infra.errors import UsageError
from ...infra.registry import Metrics
from ...trainers.evaluation import evaluate
from ..project.file import load_project, read_yaml
from ..steps.dataset import Dataset, encode
from ..steps.scratch import Scratch, temporary_scratch
from ..steps.spec import ModelSpec
from ..steps.split import Parts, split_and_join
from ..steps.train import fit
from ..steps.validate import validate

Rows = Literal["validation", "holdout"]
MAX_VARIANTS = 200


@dataclass(frozen=True)
class Variant:
    name: str
    trials: list[Metrics]  # per seed: its metrics, `parameters`, `numeric_parameters` and `seconds`
    curves: list[list[float]]  # per seed: the validation loss after each epoch

    def values(self, metric: str) -> list[float]:
        return [value for trial in self.trials if (value := trial.get(metric)) is not None]

    def mean(self, metric: str) -> float | None:
        values = self.values(metric)
        return statistics.fmean(values) if values else None

    def spread(self, metric: str) -> float | None:
        """Give the standard deviation over seeds."""
        values = self.values(metric)
        return statistics.stdev(values) if len(values) > 1 else None

    def p_value(self, other: Variant, metric: str) -> float | None:
        """Give the p-value of Welch's two-tailed t-test."""
        samples = [(v.mean(metric), v.spread(metric), len(v.values(metric))) for v in (self, other)]
        if other is self or any(spread is None for _, spread, _ in samples):
            return None
        _, p = ttest_ind_from_stats(*samples[0], *samples[1], equal_var=False)
        return None if math.isnan(p) else float(p)  # pyright: ignore[reportArgumentType]


def variants_of(options: Sequence[str]) -> dict[str, list[str]]:
    """List every combination of some `KEY=A,B,C`, by name, as `--set` values."""
    choices = []
    for option in options:
        key, equals, text = option.partition("=")
        values = read_yaml(f"[{text}]", f"--vary {key}")
        if not equals or not values:
            raise UsageError(f"--vary {option}: write KEY=A,B,C, such as model.backbone=deepfm,dcn_v2.")
        choices.append([f"{key}={value if isinstance(value, str) else json.dumps(value)}" for value in values])
    if (count := math.prod(map(len, choices))) > MAX_VARIANTS:
        raise UsageError(f"--vary gives {count:,} variants, where at most {MAX_VARIANTS} are allowed.")
    return {" ".join(settings).replace('"', ""): list(settings) for settings in itertools.product(*choices)}


@contextmanager
def prepared(project: Path, name: str, overrides: Sequence[str]) -> Iterator[tuple[Scratch, Parts, Dataset]]:
    """Prepare a variant's rows. It is split as the project file's own model is, whatever inputs it has."""
    variant = ModelSpec(load_project(project, name, overrides), name)
    declared = ModelSpec(load_project(project), name)
    with temporary_scratch(variant.workspace) as scratch, progress.silenced():
        snapshot = validate(variant, scratch, split_like=declared)
        parts = split_and_join(variant, scratch, snapshot)
        yield scratch, parts, encode(variant, scratch, parts)


def run_variant(project: Path, name: str, title: str, overrides: Sequence[str], seeds: int, rows: Rows) -> Variant:
    trials, curves = [], []
    with progress.step(title) as step, prepared(project, name, overrides) as (scratch, parts, dataset):
        job = dataset.job
        for seed in range(seeds):
            step.advance(seed / seeds, f"seed {seed + 1} of {seeds}")
            settings = replace(job.settings, seed=job.settings.seed + seed)
            started = time.perf_counter()
            bundle = fit(scratch, replace(dataset, job=replace(job, settings=settings, finish=rows == "holdout")))
            sizes = {key: tensor.numel() for key, tensor in bundle.checked.network.state_dict().items()}
            costs = {
                "seconds": time.perf_counter() - started,
                "parameters": sum(sizes.values()),
                "numeric_parameters": sum(size for key, size in sizes.items() if key.startswith("numeric")),
            }
            trials.append(evaluate(bundle.checked, scan_snapshot(getattr(parts, rows))).metrics | costs)
            curves.append([epoch.validation_loss for epoch in bundle.manifest.epochs])
        step.result = f"{seeds} seed{'s' * (seeds > 1)}"
    return Variant(title, trials, curves)
