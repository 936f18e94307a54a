"""What derived inputs add to a request, inside a replica: from its decoded rows to their scores."""

import timeit

import numpy as np

from adloom.features.store.lookup import Lookups
from adloom.flows.demo.tour import write_project
from adloom.serving import load_model
from adloom.serving.replica.scorer import Scorer
from adloom.serving.requests import PredictRequest

from .harness import adloom, print_table, scratch

VARIANTS = {
    "none": [],
    "a number of each row": ["source.derive={bid: bid / 100}"],
    "a category of the context": ["source.derive={slot: UPPER(slot)}"],
    "a category of each row": ["""source.derive={slot: "CONCAT(slot, '-', ad_id)"}"""],
}


def request_of(rows: int) -> PredictRequest:
    bids = np.random.default_rng(0).random(rows).round(2).tolist()
    context = {"user_id": 42, "slot": "top", "device": "phone"}
    return PredictRequest([{"ad_id": f"a{ad + 1}", "bid": bid} for ad, bid in enumerate(bids)], context)


def microseconds(scorer: Scorer, request: PredictRequest) -> float:
    """Give the median time to read and score a request."""

    def score() -> None:
        scorer.score([(scorer.read(request), len(request.rows))])

    return 1e6 * float(np.median(timeit.repeat(score, number=200, repeat=15))) / 200


def main() -> None:
    import torch

    torch.set_num_threads(1)  # as in a replica
    times = {}
    with scratch() as project:
        write_project(project, 20_000)
        adloom(project, "materialize")
        for name, settings in VARIANTS.items():
            adloom(project, "train", "ctr", *(f"--set={setting}" for setting in ["train.epochs=1", *settings]))
            model = load_model("ctr", "latest", project)
            scorer = Scorer(model.version, model.bundle, Lookups(model.workspace, model.registry))
            scorer.warm()
            times[name] = [microseconds(scorer, request_of(rows)) for rows in (1, 100)]
    table = []
    for name, row in times.items():
        cells = [f"{time:.0f} ({time - baseline:+.0f})" for time, baseline in zip(row, times["none"], strict=True)]
        table.append([name, *cells])
    print_table(["derived input", "1 row, µs", "100 rows, µs"], table)


if __name__ == "__main__":
    main()
