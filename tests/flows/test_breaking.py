"""Signals in every step, a disk that fills or is read-only, damaged shards, and files of random text."""

import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interrupting import ship_until

from adloom.features.settings import Fields, Source
from adloom.features.sources.columns import field_columns
from adloom.features.sources.reading import SourceFile
from adloom.flows.pipelines import prepare
from adloom.flows.project.file import parse_settings, read_yaml
from adloom.flows.steps.dataset import encode
from adloom.flows.steps.run import execute_run
from adloom.flows.steps.train import fit
from adloom.infra import interrupts
from adloom.infra.errors import AdloomError, DataRefused, UsageError

STEPS = ["Data checks", "Split", "Encoding", "Training", "Evaluation", "Online features", "Gate", "Rollout"]
BODY = {"rows": [{"x": 1, "c": "c1"}]}


@pytest.fixture(scope="module")
def served(new_folder, clicks):
    folder = new_folder()
    folder.write("v.parquet", pl.DataFrame({"c": [f"c{i}" for i in range(5)], "size": range(5)}))
    views = {"features": {"v": {"source": "v.parquet", "entity": "c", "numeric": ["size"]}}}
    assert folder.model(clicks(), top=views, features=["v"], train={"epochs": 2}).ship().outcome == "promoted"
    return folder


@pytest.mark.parametrize("title", STEPS)
def test_after_kill_9_and_ctrl_c_in_a_step_the_champion_serves_and_the_next_run_starts_at_once(served, title):
    context, champion = multiprocessing.get_context("forkserver"), served.registry.aliases_of("m").champion
    context.set_forkserver_preload(["interrupting"])
    for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        child = context.Process(target=ship_until, args=(served.root, served.engines.addresses, title, number))
        child.start(), child.join(120)
        (run,) = served.registry.runs("m", 1)
        assert (child.exitcode, run.outcome, run.reasons) == (status, "failed", ["The run was interrupted."])
        assert served.client.post("/v1/models/m/predict", json=BODY).json()["version"] == champion
    assert all(served.load(version=version.number) for version in served.registry.versions("m"))
    assert served.train().outcome == "trained" and served.promote(force=True).outcome == "promoted"


def test_an_interrupt_that_a_library_turns_into_its_own_error_is_still_an_interrupt(folder, clicks, monkeypatch):
    monkeypatch.setattr(interrupts, "_received", [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        execute_run(folder.model(clicks(10)).project, "m", lambda _: 1 / 0)
    assert folder.registry.runs("m", 1)[0].reasons == ["The run was interrupted."]


FILLING = """
mount -t tmpfs -o size=20m small "$ADLOOM_STATE" && "$0" train >/dev/null 2>&1 || exit
for left in 0 150 1000; do
    head -c 20M /dev/zero >"$ADLOOM_STATE/filler" 2>/dev/null; truncate --size=-${left}K "$ADLOOM_STATE/filler"
    "$0" train 2>&1; echo "status $?"; rm "$ADLOOM_STATE/filler"
done
"$0" train 2>&1 && "$0" evaluate m rows.parquet --version 1
"""


@pytest.fixture
def private():
    """What runs a command with mounts of its own."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this system gives no private mounts")
    return prefix


def test_a_disk_that_fills_gives_a_message_and_loses_nothing(folder, clicks, tmp_path, monkeypatch, private):
    monkeypatch.setenv("ADLOOM_STATE", str(tmp_path))
    folder.model(clicks(), model={"hidden": [512, 512]}, train={"epochs": 1})
    with folder.start(prefix=[*private, "sh", "-c", FILLING], stdout=subprocess.PIPE) as script:
        *failures, recovered = script.stdout.read().split("status 1")
    assert len(failures) == 3 and all("disk" in printed and "Traceback" not in printed for printed in failures), (
        failures
    )
    assert script.returncode == 0 and "version 2 trained" in recovered


MATERIALIZING = """
for size in 100k 3m; do
    mount -t tmpfs -o size=$size small "$ADLOOM_STATE" || exit
    "$0" materialize 2>&1; echo "status $?"
    mount -o remount,size=100m "$ADLOOM_STATE"
done
"$0" materialize 2>&1
"""


def with_a_view(folder, rows):
    folder.write("v.parquet", pl.DataFrame({"id": range(rows), "size": np.random.default_rng(0).random(rows)}))
    return folder.configure(features={"v": {"source": "v.parquet", "entity": "id", "numeric": ["size"]}})


def test_a_disk_that_fills_during_a_materialization_gives_one_line(folder, tmp_path, monkeypatch, private):
    monkeypatch.setenv("ADLOOM_STATE", str(tmp_path))
    with_a_view(folder, 100_000)
    with folder.start(prefix=[*private, "sh", "-c", MATERIALIZING], stdout=subprocess.PIPE) as script:
        *failures, recovered = script.stdout.read().split("status 1\n")
    assert len(failures) == 2 and "100,000 entities" in recovered
    for printed in failures:
        (line,) = printed.splitlines()
        assert line.startswith(f"The disk that holds {tmp_path}")


def test_a_materialization_leaves_nothing_in_the_temporary_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for name in ("PROMETHEUS_MULTIPROCESS_DIR", "PROMETHEUS_MULTIPROC_DIR"):  # Feast has set them in this process
        monkeypatch.delenv(name, raising=False)
    with_a_view(folder, 10).cli("materialize")
    assert list(tmp_path.iterdir()) == []


PANICKING = """
import polars as pl
from adloom.flows.cli.main import main
from adloom.flows.steps import materialize

materialize.materialize = lambda *_, **__: pl.Series([2**62]).cast(pl.Datetime("ms")).cast(pl.String)
main()
"""


def test_a_panic_in_polars_is_one_line_and_its_details_are_in_the_log(folder):
    command = [sys.executable, "-c", PANICKING, "materialize", "--json"]
    done = subprocess.run(command, cwd=with_a_view(folder, 10).root, capture_output=True, text=True, timeout=200)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "out-of-range datetime" in line
    assert json.loads(done.stdout) == {"error": line}
    assert "PanicException" in folder.project.workspace.log_file.read_text()


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
@pytest.mark.parametrize("name", ["numeric", "layout.json"])
def test_a_damaged_shard_is_never_trained_on_and_the_next_run_works(folder, clicks, name, damage):
    def steps(run):
        dataset = encode(run.model, run.scratch, prepare(run, []))
        (file := dataset.job.training / name).write_bytes(damage(file.read_bytes()))
        fit(run.scratch, dataset)

    with pytest.raises(AdloomError, match=r"shard in .* is damaged"):
        execute_run(folder.model(clicks(500)).project, "m", steps)
    assert folder.train("train.epochs=1").version == 1


READ_ONLY = """
mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" || exit
"$0" train 2>&1; echo "status $?"; ADLOOM_STATE="$STATE" "$0" train 2>&1
"""


def test_a_read_only_project_says_how_to_keep_its_state_elsewhere(folder, clicks, tmp_path, monkeypatch, private):
    monkeypatch.setenv("STATE", str(tmp_path))
    with folder.model(clicks(500)).start(prefix=[*private, "sh", "-c", READ_ONLY], stdout=subprocess.PIPE) as script:
        refused, advised = script.stdout.read().split("status 1")
    assert "Read-only file system. ADLOOM_STATE" in refused and "version 1 trained" in advised


def test_state_may_live_outside_the_project(folder, clicks, tmp_path, monkeypatch):
    monkeypatch.setenv("ADLOOM_STATE", str(tmp_path / "what? state%20"))
    assert folder.model(clicks()).train().version == 1
    assert {file.name for file in folder.root.iterdir()} == {"adloom.yaml", "rows.parquet"}
    assert [path.name for path in tmp_path.iterdir()] == ["what? state%20"]
    shutil.rmtree(tmp_path / "what? state%20")
    assert folder.registry.versions("m") == []


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


ODD = ["\n", "\r\n", " ", "\0", "\ufeff", "é", "1e999", "-", "9" * 400]
FILES = {
    "a.csv": ("x,features\n", made_of(",", '"', "1", "a|b", "1,a\n", *ODD)),
    "a.jsonl": (
        '{"x": 1, "features": "a"}\n',
        made_of('{"x":', '{"features":', "}", "}\n", "[", "]", "1", '"a"', "null", "{}", *ODD),
    ),
    "a.xc": ("2 3 2\n0 1:1\n", made_of("0", "1,", " 1:", " 2:0.5", ":", ".", "e", *ODD)),
}


@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_any_text_is_read_or_refused_by_its_name(tmp_path_factory, name, data):
    (file := tmp_path_factory.getbasetemp() / name).write_text(FILES[name][0] + data.draw(FILES[name][1]))
    columns = field_columns(Fields(numeric=["f1" if name == "a.xc" else "x"], lists=["features"]))
    try:
        assert all(len(frame.columns) == 2 for frame in SourceFile(file, Source(path=name)).strictly_typed(columns))
    except DataRefused as error:
        assert name in str(error)


KEYS = "source label numeric timestamp split holdout train epochs schedule every cron timezone monitor aggregate sum"
VALUES = st.recursive(
    st.sampled_from(["x", "1", "-1", "1d", "999999w", "", None, "../x", "1e999", "0 3 * * *"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=2),
    max_leaves=4,
)


@given(
    st.sampled_from(KEYS.split()),
    VALUES,
    made_of("a", ": ", "- ", "&a ", "*a", "[", "]", "{", "}", "<<", "!!int ", "? ", *ODD),
)
def test_any_project_file_is_understood_or_explained(key, value, text):
    model, view = {"source": "a", "label": "y", "numeric": ["x"]}, {"source": "a", "entity": "k", "numeric": ["v"]}
    for given_ in (
        {"models": {"m": model | {key: value}}},
        {"features": {"v": view | {key: value}}},
        {"serving": {"replicas": value}},
    ):
        with suppress(UsageError):
            assert parse_settings(given_, "file").name == "adloom"
    with suppress(UsageError):
        parse_settings(read_yaml(text, "file"), "file")
