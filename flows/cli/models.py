"""Commands about models: train, run, predict, export, evaluate, compare."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .terminal import command, optional_model, set_option, terminal, version_option

if TYPE_CHECKING:
    from ...infra.ray_tasks import Mapper
    from ..project.settings import Project


@command
@optional_model
@set_option
def train(model: str | None, overrides: tuple[str, ...]) -> int:
    """Fit and register a version in this process, with no rollout."""
    project = terminal.open_project(model, overrides)
    from ..pipelines import quick_train
    from ..steps.run import execute_run
    from .runs import for_each_model

    return for_each_model(project, model, lambda name: execute_run(project, name, quick_train))


@command
@optional_model
@set_option
def run(model: str | None, overrides: tuple[str, ...]) -> int:
    """Validate, materialize, train, gate and roll out."""
    project = terminal.open_project(model, overrides)
    from ..engines.owner import engines_for
    from ..orchestration.launch import run_flow
    from .runs import for_each_model

    with engines_for(project, prefect=True) as engines:
        return for_each_model(project, model, lambda name: run_flow(project, name, engines, overrides))


@command
@click.argument("model")
@click.argument("file")
@version_option
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .parquet file.")
@click.option("--top-k", type=click.IntRange(1), metavar="K", help="Only each row's K best segments.")
@click.option("--keep", multiple=True, metavar="COL", help="A column to copy to the output, such as an id.")
def predict(
    model: str, file: str, version: str | None, output: Path | None, top_k: int | None, keep: tuple[str, ...]
) -> None:
    """Score a file: one output row per input row, in order."""
    project = terminal.open_project(model)
    from ...infra import progress
    from ...serving.offline.batch import print_csv, score_files, write_blocks
    from ...serving.offline.model import load_model
    from ...serving.offline.unseen import UnseenKeys

    loaded = load_model(model, version, project.workspace.file)
    unseen = UnseenKeys(loaded.bundle)
    text = ""
    content = {"model": model, "version": loaded.version.number}
    with _mapper(project) as mapper:
        tables = score_files(loaded, file, top_k, keep, mapper, unseen)
        if output:
            rows = write_blocks(tables, output)
            text = f"Wrote {rows:,} rows to {output}."
            content |= {"rows": rows, "output": str(output)}
        elif terminal.json:
            content |= {"rows": [row for table in tables for row in table.to_dicts()]}
        else:
            print_csv(tables, terminal.out.buffer)
    if warnings := unseen.warnings():
        progress.say("\n".join(warnings), "yellow")
        content |= {"warnings": warnings}
    if output or terminal.json:
        terminal.result(text, content)


@command
@click.argument("model")
@set_option
def export(model: str, overrides: tuple[str, ...]) -> None:
    """Write every entity's segments, as Parquet."""
    project = terminal.open_project(model, overrides)
    from ..operations.export import export_segments

    with _mapper(project) as mapper:
        summary = export_segments(project, model, mapper)
    terminal.result(f"Wrote {summary.rows:,} entities to {summary.to}, from version {summary.version}.", summary)


@command
@click.argument("model")
@click.argument("file")
@version_option
def evaluate(model: str, file: str, version: str | None) -> None:
    """Measure a version on a labelled file."""
    project = terminal.open_project(model)
    from ...infra.formatting import figure
    from ...serving.offline.evaluation import evaluate_files
    from ...serving.offline.model import load_model

    metrics = evaluate_files(load_model(model, version, project.workspace.file), file)
    terminal.result("\n".join(f"{name:<20}{figure(value)}" for name, value in metrics.items()), metrics)


@command
@click.argument("model")
@click.option("--vary", multiple=True, required=True, metavar="KEY=A,B,C", help="Given twice, every combination.")
@click.option("--seeds", type=click.IntRange(1, 100), default=5, show_default=True)
@click.option("--on", "rows", type=click.Choice(["validation", "holdout"]), default="validation", show_default=True)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: compare-MODEL.html.")
@set_option
def compare(
    model: str, vary: tuple[str, ...], seeds: int, rows: Any, output: Path | None, overrides: tuple[str, ...]
) -> None:
    """Train variants over seeds, with a t-test and an HTML report."""
    project = terminal.open_project(model, overrides)
    from ...features.sources.places.reads import read_once
    from ..compare.report import Study, describe_study, write_report
    from ..compare.trials import run_variant, variants_of
    from ..project.file import load_project

    file = project.workspace.file
    variants = {title: [*overrides, *varied] for title, varied in variants_of(vary).items()}
    for settings in variants.values():
        load_project(file, model, settings)  # a wrong one must not wait for the others to train
    with read_once():
        results = [run_variant(file, model, title, settings, seeds, rows) for title, settings in variants.items()]
    study = Study(f"{model}, on the {rows} rows", results)
    output = output or Path(f"compare-{model}.html")
    write_report(output, f"Variants of {model}", rows, [study])
    content = {"model": model, "metric": study.metric, "variants": study.summary(), "report": str(output)}
    terminal.result(f"{describe_study(study)}\nWrote {output}.", content)


@contextmanager
def _mapper(project: Project) -> Iterator[Mapper]:
    """Give the `map` for scoring blocks of rows: on the cluster if there is one, and otherwise in this process."""
    if not project.workspace.ray_address:
        yield map
        return
    from ..engines.owner import engines_for

    with engines_for(project, serve=False) as engines:
        yield engines.mapper
