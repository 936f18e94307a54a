"""Gathers the evidence on a challenger, and stores the gate's verdict."""

import timeit
from dataclasses import asdict
from functools import partial

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.sources.snapshot import count_rows, scan_snapshot
from ...infra import progress
from ...infra.errors import AdloomError
from ...infra.registry import Version
from ...infra.storage import fetch_folder
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.evaluation import group_numbers, row_weights, score
from ...trainers.metrics.segments import label_aucs
from ..gate.evidence import Contender, Evidence
from ..gate.verdict import Verdict, decide
from .holdout import holdout_for
from .record import RunRecord
from .scratch import Scratch
from .sources import slice_columns
from .spec import ModelSpec
from .split import Parts, unseen_column
from .validate import Snapshot

SAMPLE_ROWS = 2000  # in the search for a leak


def rivals_of(model: ModelSpec) -> list[Version]:
    """The champion, and then the last clear winner if that is another version."""
    aliases = model.registry.aliases_of(model.name)
    return [model.registry.version(model.name, n) for n in dict.fromkeys((aliases.champion, aliases.anchor)) if n]


def gate(
    model: ModelSpec, scratch: Scratch, record: RunRecord, parts: Parts, challenger: Version, against: list[Version]
) -> Verdict:
    with progress.step("Gate") as step:
        verdict = _verdict(model, scratch, challenger, against, parts.snapshot, parts)
        bounds = {"auc": [verdict.auc.lower, verdict.auc.upper]} if verdict.auc else {}
        record.update(verdict=asdict(verdict) | {"bounds": bounds, "settings": model.settings.gate.digest()})
        step.result = "passed" if verdict.passed else verdict.outcome
    return verdict


def _verdict(
    model: ModelSpec, scratch: Scratch, challenger: Version, against: list[Version], snapshot: Snapshot, parts: Parts
) -> Verdict:
    holdout, champion = scan_snapshot(parts.holdout), against[0].number if against else None
    count = count_rows(holdout)
    bundles, contenders = {}, {}
    for version in (challenger, *against):
        number = version.number
        try:
            if number in snapshot.stored.obstacles:
                raise AdloomError(snapshot.stored.obstacles[number])
            bundles[number] = bundle = bundle_of(model.workspace, version)
        except AdloomError as error:
            if number in (challenger.number, champion):
                return Verdict("inconclusive", [f"Version {number} cannot be scored on this data. {error}"], champion)
            continue  # only the guard against a slow slide goes without the anchor
        scored = score(
            bundle, holdout_for(model, scratch, parts, number, bundle.manifest.recipe).collect_batches(), count
        )
        if number in snapshot.stored.recipes:  # one trained in this run has seen none of the holdout
            scored = scored.where(holdout.select(unseen_column(number)).collect().to_series().to_numpy())
        contenders[number] = Contender(number, scored)

    own = bundles[challenger.number]
    sample = holdout_for(model, scratch, parts, challenger.number, own.manifest.recipe).head(SAMPLE_ROWS)
    evidence = Evidence(
        contenders[challenger.number],
        contenders.get(champion),
        contenders.get(against[1].number) if len(against) > 1 and against[1] != challenger else None,
        group_numbers(holdout),
        row_weights(holdout),
        _slices(model, holdout),
        sum(file.stat().st_size for file in fetch_folder(model.workspace, challenger.bundle).iterdir()) / 1e6,
        partial(_time_scoring, own, sample),
        partial(_find_leak, own, sample),
    )
    return decide(evidence, model.settings.gate)


def _slices(model: ModelSpec, holdout: pl.LazyFrame) -> list[tuple[str, np.ndarray]]:
    targets = {column.name: column.target for column in slice_columns(model)}
    return [
        (f"{name}={'missing' if value is None else value}", np.array(rows))
        for name in model.settings.gate.slices
        for value, rows in holdout.select(value=pl.col(targets.get(name, name)))
        .with_row_index()
        .group_by("value", maintain_order=True)
        .agg("index")
        .collect()
        .iter_rows()
    ]


def _time_scoring(bundle: Bundle, sample: pl.LazyFrame) -> float:
    rows = rows_of(sample.collect().sample(100, with_replacement=True, seed=0), bundle.fields)
    return 1000 * min(timeit.repeat(lambda: list(bundle.logits(rows)), number=1, repeat=20))


def _find_leak(bundle: Bundle, sample: pl.LazyFrame) -> str:
    rows = sample.collect()

    def auc_without(name: str) -> float:
        shuffled = rows.with_columns(pl.col(name).shuffle(seed=0))
        return sum(area or 0 for area in label_aucs(score(bundle, [shuffled], len(rows))))

    return min(bundle.fields.names, key=auc_without)
