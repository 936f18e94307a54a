"""Commands that start engines for themselves."""

import gzip
import io
import re
import signal
import subprocess
from itertools import islice

import httpx
import polars as pl
import psutil
import pytest

from adloom.infra.ray_node import free_port


def head(path, lines):
    with gzip.open(path, "rt") as text:
        return [line.rstrip("\n") for line in islice(text, lines)]


def test_a_killed_worker_resumes_and_ctrl_c_then_exits_with_130_and_leaves_no_process_behind(folder, clicks):
    folder.model(clicks(), train={"epochs": 100_000, "patience": 100_000, "checkpoint_seconds": 0})
    with folder.start("run", stderr=subprocess.PIPE) as run:
        epochs = (int(found[1]) for line in run.stderr if (found := re.search(r"epoch (\d+)", line)))
        reached = next(epoch for epoch in epochs if epoch > 20)
        engines = psutil.Process(run.pid).children(recursive=True)
        (worker,) = [p for p in engines if "RayTrainWorker" in " ".join(p.cmdline())]
        worker.kill()
        assert next(epochs) > reached / 2  # the first line after the restart, which from scratch would say 1
        engines += psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130 and "Interrupted" in run.stderr.read()
    assert not [p for p in engines if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_criteo_and_bibtex_ship_and_serve_the_scores_of_predict(folder, real_data, until):
    criteo, bibtex = real_data / "criteo/criteo.tsv.gz", real_data / "bibtex/train.txt.gz"
    folder.cli("init", criteo, "--no-header", "--label", "c1")
    folder.cli("init", bibtex)
    clicks, segments = folder.json("run")["runs"]
    assert (clicks["outcome"], segments["outcome"]) == ("promoted", "promoted")
    assert clicks["metrics"]["auc"] > 0.75 and segments["metrics"]["macro_auc"] > 0.90

    def predicted(model, file):
        return pl.read_csv(io.StringIO(folder.cli("predict", model, file).stdout)).head(200)

    impressions = [
        {f"c{i}": (float(v) if i <= 14 else v) if v else None for i, v in enumerate(line.split("\t"), 1)}
        for line in head(criteo, 200)
    ]
    entries = [{"features": {pair.split(":")[0]: 1 for pair in line.split()[1:]}} for line in head(bibtex, 201)[1:]]
    port = free_port()
    with folder.start("up", "--port", port, stdout=subprocess.PIPE) as up:
        try:
            assert "Serving on" in up.stdout.readline()
            with httpx.Client(base_url=f"http://127.0.0.1:{port}/v1/models", trust_env=False) as client:
                scores = client.post("/ctr/predict", json={"rows": impressions}).json()["scores"]
                lists = client.post("/segments/predict", json={"rows": entries}).json()["segments"]
            engines = psutil.Process(up.pid).children(recursive=True)
        finally:
            up.kill()  # the engines must end even so
    assert scores == pytest.approx(predicted("ctr", criteo)["score"].to_list(), abs=1e-5)
    for served, expected in zip(lists, predicted("segments", bibtex).to_dicts(), strict=True):
        assert {each["name"]: each["score"] for each in served} == pytest.approx(expected, abs=1e-5)
    until(lambda: not [p for p in engines if p.is_running() and p.status() != psutil.STATUS_ZOMBIE], 20)
