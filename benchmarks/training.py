"""Preparing and training at Criteo's shape, beside FuxiCTR and TorchRec: 3 × 400, dimension 16, batch 4,096."""

import argparse
import os
import secrets
from pathlib import Path
from statistics import fmean
from typing import get_args

from adloom.infra.ray_node import node_environment
from adloom.trainers.settings import Backbone

from .criteo_shape import CATEGORICAL, NUMERIC, simulate
from .harness import peer, print_table, scratch, trained, write_project

IN_PROCESS, ON_RAY, SEEDS = "`adloom train`", "`adloom run`, on Ray Train", 3
MODEL = {
    "source": "train.csv",
    "label": "click",
    "numeric": NUMERIC,
    "categorical": CATEGORICAL,
    "split": {"validation": "valid.csv", "holdout": "test.csv"},
    "model": {"backbone": "deepfm", "dim": 16, "hidden": [400, 400, 400], "min_count": 1},
    "train": {"epochs": 1, "batch_size": 4096},
    "rollout": {"shadow": False, "canary": []},
}


def write_data(folder: Path, rows: int) -> None:
    for seed, (name, count) in enumerate({"train": rows, "valid": 2000, "test": 100_000}.items()):
        simulate(count, seed).write_csv(folder / f"{name}.csv")
    write_project(folder, models={"ctr": MODEL})


def taking_turns(folder: Path) -> list[dict[str, float]]:
    """Give the means of `train` and `run`. They alternate, since the machine's speed drifts by more than their gap."""
    rounds = [[trained(folder, command, f"train.seed={seed}") for command in ("train", "run")] for seed in range(SEEDS)]
    by_command = zip(*rounds, strict=True)
    return [{key: fmean(result[key] for result in results) for key in results[0]} for results in by_command]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--backbones", nargs="*", default=[name for name in get_args(Backbone) if name != "deepfm"])
    arguments = parser.parse_args()
    with scratch() as folder, scratch() as home:
        write_data(folder, arguments.rows)
        quiet = os.environ | node_environment(secrets.token_hex(32), home)
        theirs = peer("fuxictr_preparation.py", folder, home, environment=quiet)["seconds"]
        results = {
            "FuxiCTR": peer("fuxictr_deepfm.py", folder),
            "TorchRec": peer("torchrec_deepfm.py", folder),
            **dict(zip((IN_PROCESS, ON_RAY), taking_turns(folder), strict=True)),
            **{f"`adloom train`, {n}": trained(folder, "train", f"model.backbone={n}") for n in arguments.backbones},
        }
    rows = [
        [
            name,
            f"{r['ids']:,.0f}",
            f"{r['rate']:,.0f}",
            f"{r['rate'] / results['FuxiCTR']['rate']:.1f}×",
            f"{r['auc']:.4f}",
        ]
        for name, r in results.items()
    ]
    print_table(["", "ids", "rows/s", "against FuxiCTR", "test AUC"], rows)
    print(f"Ray Train has {results[ON_RAY]['rate'] / results[IN_PROCESS]['rate']:.0%} of the rate in process.\n")
    ours = results[IN_PROCESS]["preparation"]
    print_table(
        ["", "adloom", "FuxiCTR", "ratio"],
        [["CSV to tensors", f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}×"]],
    )


if __name__ == "__main__":
    main()
