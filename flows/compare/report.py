"""A comparison as a table, and as one HTML file that loads nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ...infra.progress import aligned
from ...trainers.tasks import TASKS
from ..pages import as_image, plot_style, write_page
from .trials import Variant

_TITLES = {"auc": "AUC", "macro_auc": "macro AUC", "stratified_auc": "stratified AUC", "precision_at_1": "P@1"}
_OTHERS = {
    "stratified_auc": ".4f",
    "precision_at_1": ".4f",
    "logloss": ".4f",
    "parameters": ",.0f",
    "numeric_parameters": ",.0f",
    "seconds": ".1f",
}


@dataclass(frozen=True)
class Study:
    title: str
    variants: Sequence[Variant]  # the first is what the others are tested against

    @property
    def metric(self) -> str:
        return next(task.main_metric for task in TASKS.values() if task.main_metric in self.variants[0].trials[0])

    def summary(self) -> list[dict[str, Any]]:
        metric = self.metric
        first = self.variants[0]
        return [
            {
                "name": variant.name,
                "mean": variant.mean(metric),
                "spread": variant.spread(metric),
                "p_value": variant.p_value(first, metric),
                "trials": variant.trials,
            }
            for variant in self.variants
        ]

    def table(self) -> list[list[str]]:
        """Give the header, and a row for each variant."""
        others = {name: form for name, form in _OTHERS.items() if self.variants[0].values(name)}
        titles = (_TITLES.get(name, name.replace("_", " ")) for name in others)
        rows = [["variant", _TITLES.get(self.metric, self.metric), "spread", "difference", "p", *titles]]
        first = self.variants[0].mean(self.metric)
        for variant, row in zip(self.variants, self.summary(), strict=True):
            difference = None
            if variant is not self.variants[0] and first is not None and row["mean"] is not None:
                difference = row["mean"] - first
            cells = [(row["mean"], ".4f"), (row["spread"], ".4f"), (difference, "+.4f"), (row["p_value"], ".2g")]
            cells += [(variant.mean(name), form) for name, form in others.items()]
            rows.append([variant.name, *("" if value is None else format(value, form) for value, form in cells)])
        return rows


def describe_study(study: Study) -> str:
    return "\n".join([study.title, *aligned(study.table())])


def write_report(path: Path, title: str, rows: str, studies: Sequence[Study], figures: Sequence[Figure] = ()) -> None:
    with plot_style():
        sections = [(study, as_image(_plot(study))) for study in studies]
        images = [as_image(figure) for figure in figures]
    write_page(path, "comparison.html", title=title, rows=rows, sections=sections, images=images)


def _plot(study: Study) -> Figure:
    figure = Figure((10, max(2.8, 0.9 + 0.32 * len(study.variants))), layout="constrained")
    scores, losses = figure.subplots(1, 2)
    for index, variant in enumerate(study.variants):
        values = variant.values(study.metric)
        colour = f"C{index % 10}"
        scores.plot(values, [index] * len(values), "o", color=colour, alpha=0.45)
        if values:
            scores.plot([variant.mean(study.metric)], [index], "|", color=colour, markersize=18, markeredgewidth=2)
        for curve in variant.curves:
            losses.plot(range(1, len(curve) + 1), curve, ".-", color=colour, alpha=0.6, linewidth=1, markersize=3)
    scores.set_yticks(range(len(study.variants)), [variant.name for variant in study.variants])
    scores.set(
        xlabel=f"{_TITLES.get(study.metric, study.metric)}: each seed, and the mean",
        ylim=(len(study.variants) - 0.5, -0.5),
    )
    scores.locator_params(axis="x", nbins=5)
    losses.set(xlabel="epoch", ylabel="validation loss")
    return figure
