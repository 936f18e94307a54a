"""A daily run that continues from the champion, beside a full retrain: the demo's click model, on simulated days."""

import argparse

from adloom.flows.demo.tour import write_project

from .harness import adloom, print_table, scratch, trained

WARM = "train.warm_start=true"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=1_000_000)
    with scratch() as folder, scratch() as later:
        write_project(folder, parser.parse_args().impressions)
        last = sorted((folder / "data/impressions").iterdir())[-1]
        held = last.rename(later / last.name)
        adloom(folder, "run", "ctr", f"--set={WARM}")
        held.rename(last)
        runs = {"from scratch": [], "warm start": [WARM]}
        results = {name: trained(folder, "train", *settings, model="ctr") for name, settings in runs.items()}
    table = [[name, f"{result['seconds']:.1f}", f"{result['auc']:.4f}"] for name, result in results.items()]
    print_table(["with one more day", "seconds, all steps", "holdout AUC"], table)


if __name__ == "__main__":
    main()
