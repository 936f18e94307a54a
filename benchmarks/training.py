"""Training rows per second at Criteo's shape, beside FuxiCTR: DeepFM 3 × 400, dimension 16, batch 4,096, one epoch."""

import argparse
from pathlib import Path

from adloom.infra.registry import Registry
from adloom.infra.workspace import Workspace
from adloom.trainers.manifest import manifest_of

from .criteo_shape import CATEGORICAL, NUMERIC, simulate
from .harness import adloom, peer, print_table, scratch, write_project


def ours(folder: Path, command: str, *settings: str) -> dict[str, float]:
    """The rate of a whole epoch, with shuffling, feeding and weight averaging."""
    (run,) = adloom(folder, command, *(f"--set={setting}" for setting in settings))["runs"]
    workspace = Workspace.locate(folder)
    manifest = manifest_of(workspace, Registry(workspace).version("ctr", run["version"]))
    epoch = manifest.epochs[0]
    return {
        "rate": epoch["rows"] / epoch["seconds"],
        "auc": run["metrics"]["auc"],
        "ids": sum(manifest.shape.vocabularies),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--backbones", nargs="*", default=[], help="also time these")
    arguments = parser.parse_args()
    with scratch() as folder:
        for seed, (name, rows) in enumerate({"train": arguments.rows, "valid": 2000, "test": 100_000}.items()):
            simulate(rows, seed).write_csv(folder / f"{name}.csv")
        model = {
            "source": "train.csv",
            "label": "click",
            "numeric": NUMERIC,
            "categorical": CATEGORICAL,
            "split": {"validation": "valid.csv", "holdout": "test.csv"},
            "model": {"backbone": "deepfm", "dim": 16, "hidden": [400, 400, 400], "min_count": 1},
            "train": {"epochs": 1, "batch_size": 4096},
        }
        write_project(folder, models={"ctr": model})
        results = {
            "FuxiCTR": peer("fuxictr_deepfm.py", folder),
            "`adloom train`": ours(folder, "train"),
            "`adloom run`, on Ray Train": ours(folder, "run"),
            **{
                f"`adloom train`, {name}": ours(folder, "train", f"model.backbone={name}")
                for name in arguments.backbones
            },
        }
    rows = [
        [
            name,
            f"{r['ids']:,}",
            f"{r['rate']:,.0f}",
            f"{r['rate'] / results['FuxiCTR']['rate']:.1f}×",
            f"{r['auc']:.4f}",
        ]
        for name, r in results.items()
    ]
    print_table(["", "ids", "rows/s", "against FuxiCTR", "test AUC"], rows)


if __name__ == "__main__":
    main()
