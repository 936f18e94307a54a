import io
import os
import pty
import subprocess
import sys

import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score


def test_help_imports_no_library_but_click():
    code = "import sys; from adloom.flows.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "retrain" not in loaded and "click" in loaded
    assert not loaded & {"torch", "numpy", "polars", "pydantic", "sqlalchemy", "ray", "prefect", "feast", "rich"}


def test_init_train_predict_and_evaluate_as_a_user_types_them(folder, clicks):
    fresh = clicks(500, seed=1)
    folder.write("log.csv", clicks()), folder.write("new.parquet", fresh)
    assert "2 numeric, 1 categorical" in folder.cli("init", "log.csv", "--label", "y").stdout
    assert folder.json("validate")["passed"]
    (run,) = folder.json("train", "--set", "train.epochs=3")["runs"]
    assert (run["model"], run["version"], run["outcome"], run["reasons"]) == ("ctr", 1, "trained", [])
    assert folder.json("status")["models"]["ctr"]["champion"] is None
    assert "--version latest" in folder.cli("predict", "ctr", "new.parquet", status=2).stderr
    scores = pl.read_csv(io.StringIO(folder.cli("predict", "ctr", "new.parquet", "--version", "latest").stdout))[
        "score"
    ]
    metrics = folder.json("evaluate", "ctr", "new.parquet", "--version", "1")
    assert metrics["auc"] == pytest.approx(roc_auc_score(fresh["y"], scores), abs=1e-4)
    assert metrics["logloss"] == pytest.approx(log_loss(fresh["y"], scores), abs=1e-5)

    folder.write("log.csv", clicks().drop("c"))
    assert 'no column "c"' in folder.cli("validate", status=4).stdout


@pytest.mark.parametrize("arguments", [["status"], ["predict"], ["no-such-command"], ["promote", "m", "1", "--force"]])
def test_wrong_usage_exits_with_2_and_leaves_nothing_behind(folder, arguments):
    assert folder.cli(*arguments, status=2).stderr
    assert list(folder.root.iterdir()) == []


def test_the_demo_never_writes_into_a_folder_with_other_files(folder):
    folder.write("mine/adloom.yaml", "name: mine")
    assert "holds other files" in folder.cli("demo", "mine", status=2).stderr
    assert (folder.root / "mine/adloom.yaml").read_text() == "name: mine"


def test_a_terminal_gets_a_progress_bar_and_a_pipe_gets_plain_lines(folder, clicks):
    folder.model(clicks())
    ours, theirs = pty.openpty()
    with folder.start("train", stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a terminal ends
            while True:
                shown += os.read(ours, 4096)
    assert "━" in shown.decode()
    assert all(line.startswith(("m", "✓ ", "  ")) for line in folder.cli("train").stderr.splitlines())


def test_a_reader_that_leaves_early_ends_predict_without_a_word(folder, clicks):
    folder.model(clicks(500)).train(), folder.write("many.parquet", clicks(100_000))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with folder.start("predict", "m", "many.parquet", "--version", "1", **pipes) as predict:
        assert predict.stdout.readline() == "score\n"
        predict.stdout.close()
        assert (predict.stderr.read(), predict.wait()) == ("", 141)
