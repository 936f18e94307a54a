"""Gathers the evidence on a challenger, and stores the gate's verdict."""

import statistics
import timeit
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from ...features.encoding.frames import rows_of
from ...features.sources.columns import TIME
from ...features.sources.snapshot import count_rows, scan_snapshot
from ...infra import progress
from ...infra.errors import AdloomError
from ...infra.registry import Version
from ...trainers.bundle import Bundle, bundle_of
from ...trainers.bundle_files import CHECKED_ENCODER, CHECKED_WEIGHTS
from ...trainers.evaluation import group_numbers, row_weights, score
from ...trainers.manifest import Manifest
from ...trainers.metrics.segments import label_aucs
from ..gate.evidence import Contender, Evidence, NewestRows
from ..gate.verdict import Verdict, decide
from .holdout import holdout_for, holdout_history
from .record import RunRecord
from .scratch import Scratch
from .sources import slice_columns
from .spec import ModelSpec
from .split import Parts, unseen_column

RECENT_VERSIONS = 3  # whose AUCs say what is usual
SAMPLE_ROWS = 2000  # on which scoring is timed, and a leak is searched for


def rivals_of(model: ModelSpec) -> list[Version]:
    """List the champion, and then the last clear winner if that is another version."""
    aliases = model.registry.aliases_of(model.name)
    numbers = dict.fromkeys((aliases.champion, aliases.anchor))
    return [model.registry.version(model.name, number) for number in numbers if number]


def gate(
    model: ModelSpec, scratch: Scratch, record: RunRecord, parts: Parts, challenger: Version, rivals: list[Version]
) -> Verdict:
    with progress.step("Gate") as step:
        verdict = _reach_verdict(model, scratch, parts, challenger, rivals)
        model.registry.record_verdict(record.id, verdict.as_record(model.settings.gate))
        step.result = "passed" if verdict.passed else verdict.outcome
    return verdict


def _reach_verdict(
    model: ModelSpec, scratch: Scratch, parts: Parts, challenger: Version, rivals: list[Version]
) -> Verdict:
    champion = rivals[0].number if rivals else None
    bundles: dict[int, Bundle] = {}
    for version in (challenger, *rivals):
        try:
            bundles[version.number] = _load(model, parts, version)
        except AdloomError as error:
            # Without the last clear winner, only the check for a slow slide is left out.
            if version.number in (challenger.number, champion):
                reason = f"Version {version.number} cannot be scored on this data. {error}"
                return Verdict("inconclusive", [reason], champion)

    own = bundles[challenger.number]
    is_refresh = champion is not None and _is_refresh(own.manifest, bundles[champion].manifest)
    rows = {}
    for number, bundle in bundles.items():
        # If a refresh is held back, the champion goes on with a history that ages. So that is what it is held to.
        lag = _lag_behind(own.manifest, bundle.manifest) if is_refresh else timedelta(0)
        rows[number] = _rows_for(model, scratch, parts, number, bundle, lag)
    contenders = {number: _contender(parts, number, bundle.checked, rows[number]) for number, bundle in bundles.items()}
    shipped = None
    if own.manifest.checked_table_sizes is not None:
        shipped = _contender(parts, challenger.number, own.without_history(), rows[challenger.number])
    anchors = [contenders.get(rival.number) for rival in rivals[1:] if rival != challenger]
    holdout = scan_snapshot(parts.holdout)
    sample = rows[challenger.number].head(SAMPLE_ROWS)
    served_files = [file for file in own.folder.iterdir() if file.name not in (CHECKED_WEIGHTS, CHECKED_ENCODER)]
    evidence = Evidence(
        challenger=contenders[challenger.number],
        champion=contenders[champion] if champion else None,
        anchor=anchors[0] if anchors else None,
        shipped=shipped,
        is_refresh=is_refresh,
        newest=_newest_rows(model, holdout, challenger, rivals[0], bundles[champion].manifest) if champion else None,
        groups=group_numbers(holdout),
        weights=row_weights(holdout),
        slices=_slices(model, holdout),
        bundle_mb=sum(file.stat().st_size for file in served_files) / 1e6,
        time_scoring=partial(_time_scoring, own, sample),
        find_leak=partial(_find_leak, own.checked, sample),
    )
    return decide(evidence, model.settings.gate)


def _load(model: ModelSpec, parts: Parts, version: Version) -> Bundle:
    if obstacle := parts.snapshot.stored.obstacles.get(version.number):
        raise AdloomError(obstacle)
    return bundle_of(model.workspace, version)


def _rows_for(
    model: ModelSpec, scratch: Scratch, parts: Parts, number: int, bundle: Bundle, lag: timedelta
) -> pl.LazyFrame:
    recipe = bundle.manifest.recipe
    rows = holdout_for(model, scratch, parts, number, recipe)
    if not recipe.history:
        return rows
    return pl.concat([rows, holdout_history(model, scratch, parts, number, recipe, lag)], how="horizontal")


def _lag_behind(challenger: Manifest, other: Manifest) -> timedelta:
    """Say how much older the newest row is that another version has learnt."""
    new_until = challenger.recipe.split.newest_learnt
    old_until = other.recipe.split.newest_learnt
    return max(new_until - old_until, timedelta(0)) if new_until and old_until else timedelta(0)


def _is_refresh(challenger: Manifest, champion: Manifest) -> bool:
    """Say whether the challenger is the champion again, on rows that are no older, with nothing else changed."""
    new_until = challenger.recipe.split.newest_learnt
    old_until = champion.recipe.split.newest_learnt
    if not new_until or not old_until or new_until < old_until:
        return False

    def setup(manifest: Manifest) -> object:
        table = manifest.recipe.table
        source = table.source.model_dump(exclude={"exclude", "max_age"})  # leaving out a bad day is routine
        return manifest.lineage.settings, manifest.shape.code, source, table.split.model_dump()

    return setup(challenger) == setup(champion)


def _newest_rows(
    model: ModelSpec, holdout: pl.LazyFrame, challenger: Version, champion: Version, champion_manifest: Manifest
) -> NewestRows | None:
    learnt_until = champion_manifest.recipe.split.newest_learnt
    if not learnt_until or not model.table.timestamp:
        return None
    # Versions that were held back count too, so that a lasting change in the traffic soon becomes what is usual.
    experiments = model.registry.experiments(model.name)
    later = [
        version
        for version in model.registry.versions(model.name)
        if champion.number < version.number < challenger.number and version.number not in experiments
    ]
    aucs = [version.auc for version in [champion, *later][-RECENT_VERSIONS:] if version.auc is not None]
    if not aucs:
        return None
    time = pl.col(TIME)
    is_newest = holdout.select((time > learnt_until) & (time > time.max() - timedelta(days=1))).collect().to_series()
    return NewestRows(rows=is_newest.to_numpy(), usual_auc=statistics.median_high(aucs))


def _contender(parts: Parts, number: int, bundle: Bundle, rows: pl.LazyFrame) -> Contender:
    """Score a version on the holdout, and keep the rows that it has never learnt from."""
    holdout = scan_snapshot(parts.holdout)
    scored = score(bundle, rows.collect_batches(), count_rows(holdout))
    if number in parts.snapshot.stored.recipes:  # a version that this run has trained has seen none of them
        is_unseen = holdout.select(unseen_column(number)).collect().to_series()
        scored = scored.where(is_unseen.to_numpy())
    return Contender(number, scored)


def _slices(model: ModelSpec, holdout: pl.LazyFrame) -> list[tuple[str, np.ndarray]]:
    """List each value of each column in `gate.slices`, with the indices of its rows."""
    targets = {column.name: column.target for column in slice_columns(model)}
    slices = []
    for name in model.settings.gate.slices:
        values = holdout.select(value=pl.col(targets.get(name, name))).with_row_index()
        for value, indices in values.group_by("value", maintain_order=True).agg("index").collect().iter_rows():
            slices.append((f"{name}={'missing' if value is None else value}", np.array(indices)))
    return slices


def _time_scoring(bundle: Bundle, sample: pl.LazyFrame) -> float:
    """Measure the milliseconds that 100 rows take."""
    rows = rows_of(sample.collect().sample(100, with_replacement=True, seed=0), bundle.fields)
    return 1000 * min(timeit.repeat(lambda: list(bundle.logits(rows)), number=1, repeat=20))


def _find_leak(bundle: Bundle, sample: pl.LazyFrame) -> str:
    """Name the input whose shuffling costs the most AUC."""
    rows = sample.collect()

    def auc_without(name: str) -> float:
        history = bundle.manifest.recipe.history
        columns = [column for column, inputs in history.inputs_by_column.items() if name in inputs] if history else []
        shuffled = rows.with_columns(pl.col(name, *columns).shuffle(seed=0))
        return sum(auc or 0 for auc in label_aucs(score(bundle, [shuffled], len(rows))))

    return min(bundle.manifest.recipe.fields.names, key=auc_without)
