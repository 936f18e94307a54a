"""A comparison as a table, and as one HTML file that loads nothing."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from ...infra.progress import aligned
from ...infra.storage import staged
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
        return "auc" if "auc" in self.variants[0].trials[0] else "macro_auc"

    def summary(self) -> list[dict[str, Any]]:
        metric, first = self.metric, self.variants[0]
        return [
            {
                "name": v.name,
                "mean": v.mean(metric),
                "spread": v.spread(metric),
                "p_value": v.p_value(first, metric),
                "trials": v.trials,
            }
            for v in self.variants
        ]

    def table(self) -> list[list[str]]:
        """The header, and a row per variant."""
        others = {name: form for name, form in _OTHERS.items() if self.variants[0].values(name)}
        titles = (_TITLES.get(name, name.replace("_", " ")) for name in others)
        rows, first = (
            [["variant", _TITLES[self.metric], "spread", "difference", "p", *titles]],
            self.summary()[0]["mean"],
        )
        for variant, row in zip(self.variants, self.summary(), strict=True):
            difference = None if None in (first, row["mean"]) or len(rows) == 1 else row["mean"] - first
            cells = [(row["mean"], ".4f"), (row["spread"], ".4f"), (difference, "+.4f"), (row["p_value"], ".2g")]
            cells += [(variant.mean(name), form) for name, form in others.items()]
            rows.append([variant.name, *("" if value is None else format(value, form) for value, form in cells)])
        return rows


def describe_study(study: Study) -> str:
    return "\n".join([study.title, *aligned(study.table())])


def write_report(path: Path, title: str, rows: str, studies: Sequence[Study], figures: Sequence[Figure] = ()) -> None:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        sections = [(study, _as_image(_plot(study))) for study in studies]
        page = template.render(title=title, rows=rows, sections=sections, images=list(map(_as_image, figures)))
    with staged(path.resolve()) as draft:
        draft.write_text(page, "utf-8")


def _plot(study: Study) -> Figure:
    figure = Figure((10, max(2.8, 0.9 + 0.32 * len(study.variants))), layout="constrained")
    scores, losses = figure.subplots(1, 2)
    for index, variant in enumerate(study.variants):
        values, colour = variant.values(study.metric), f"C{index % 10}"
        scores.plot(values, [index] * len(values), "o", color=colour, alpha=0.45)
        if values:
            scores.plot([variant.mean(study.metric)], [index], "|", color=colour, markersize=18, markeredgewidth=2)
        for curve in variant.curves:
            losses.plot(range(1, len(curve) + 1), curve, ".-", color=colour, alpha=0.6, linewidth=1, markersize=3)
    scores.set_yticks(range(len(study.variants)), [variant.name for variant in study.variants])
    scores.set(xlabel=f"{_TITLES[study.metric]}: each seed, and the mean", ylim=(len(study.variants) - 0.5, -0.5))
    scores.locator_params(axis="x", nbins=5)
    losses.set(xlabel="epoch", ylabel="validation loss")
    return figure


def _as_image(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
