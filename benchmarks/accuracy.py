"""Test accuracy with default settings on public data, as the mean over seeds."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np

from adloom.flows.compare.trials import run_variant
from adloom.flows.scaffold.inspection import InitOptions, draft_model
from adloom.flows.scaffold.writing import add_model

from .harness import print_table, public_data, scratch

CLICKS = {
    "criteo": ("criteo/criteo.tsv.gz", {"no_header": True, "label": "c1"}),
    "bank_marketing": ("bank_marketing/bank-additional-full.csv.gz", {"label": "y", "drop": ("duration",)}),
    "adult": ("adult/adult.data.gz", {"no_header": True, "label": "c15"}),
}
SEGMENTS = ("mediamill", "bibtex", "delicious", "mediamill_random")
SEGMENT_METRICS = ("macro_auc", "stratified_auc", "precision_at_1")


def lines_of(path: Path) -> list[str]:
    with gzip.open(path, "rt") as text:
        return text.readlines()


def write_click_parts(name: str, folder: Path) -> dict[str, Any]:
    """Split a click data set by row number i: training if i % 10 < 7, validation at 7, and test above.

    Returns the options that `adloom init` needs for it.
    """
    path, options = CLICKS[name]
    lines = [line for line in lines_of(public_data() / path) if line.strip()]
    header = [] if options.get("no_header") else [lines.pop(0)]
    for part, remainders in (("train", range(7)), ("valid", [7]), ("test", [8, 9])):
        rows = [line for number, line in enumerate(lines) if number % 10 in remainders]
        (folder / f"{part}.txt").write_text("".join(header + rows))
    return options | {"valid": str(folder / "valid.txt")}


def write_segment_parts(name: str, folder: Path) -> None:
    """Copy a multi-label data set's published parts or, if the name ends in "_random", draw parts of those sizes."""
    source = public_data() / name.removesuffix("_random")
    header, *train = lines_of(source / "train.txt.gz")
    _, *test = lines_of(source / "test.txt.gz")
    if name.endswith("_random"):
        pooled = train + test
        np.random.default_rng(0).shuffle(pooled)
        train, test = pooled[: len(train)], pooled[len(train) :]
    _, features_and_labels = header.split(maxsplit=1)  # the header's first number counts the rows
    for part, rows in (("train", train), ("test", test)):
        (folder / f"{part}.txt").write_text(f"{len(rows)} {features_and_labels}" + "".join(rows))


def prepare(name: str, folder: Path) -> None:
    """Write a project with one model, "m", exactly as `adloom init` does."""
    options = {}
    if name in CLICKS:
        options = write_click_parts(name, folder)
    else:
        write_segment_parts(name, folder)
    request = InitOptions(str(folder / "train.txt"), name="m", test=str(folder / "test.txt"), **options)
    add_model(str(folder), draft_model(request))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CLICKS, *SEGMENTS])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    table = []
    for name in arguments.names:
        with scratch() as folder:
            prepare(name, folder)
            variant = run_variant(folder, "m", name, [], arguments.seeds, "holdout")
        metrics = ("auc",) if name in CLICKS else SEGMENT_METRICS
        figures = " / ".join(f"{variant.mean(metric):.4f}" for metric in metrics)
        table.append([name, figures, f"{variant.spread(metrics[0]) or 0:.4f}"])
    print_table(["data", "AUC, or macro AUC / stratified AUC / precision at 1", "spread"], table)


if __name__ == "__main__":
    main()
