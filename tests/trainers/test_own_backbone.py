"""A user's own backbone, named by its import path."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score

from adloom.flows.project.file import load_project
from adloom.flows.steps import backends
from adloom.flows.steps import train as train_step
from adloom.infra.errors import AdloomError, UsageError
from adloom.trainers.user_code.importing import SnapshotImporter
from adloom.trainers.user_code.snapshot import code_digest, take_snapshot

TOWER = """
from torch import nn
from activations import squash

class Tower(nn.Module):
    def __init__(self, fields, dim, width=8):
        super().__init__()
        self.hidden = nn.Linear(fields * dim, width)
        self.output = nn.Linear(width, 1)

    def forward(self, x):
        return self.output(squash(self.hidden(x.flatten(1))))
"""
RELU = "def squash(x):\n    return x.relu()\n"
TANH = "def squash(x):\n    return x.tanh()\n"

# All that a torch module may hold, and that the built-in backbones do not.
AWKWARD = """
import numpy as np
import torch
from torch import nn

class Tower(nn.Module):
    def __init__(self, fields, dim, width=8):
        super().__init__()
        self.position = nn.Embedding(fields, dim, sparse=True)
        nn.init.zeros_(self.position.weight)
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1))
        self.first, self.tied, self.unused = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.frozen = nn.Parameter(torch.eye(width), requires_grad=False)
        self.output = nn.Parameter(torch.tensor(np.random.default_rng().normal(0, 0.01, (2, width))).float().t())
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, x):
        x = self.layers((x * (1 + self.position(torch.arange(x.shape[1])))).flatten(1))
        x = x + self.tied(self.first(x @ self.frozen))
        return (x @ self.output * self.mask.softmax(0)).sum(1, keepdim=True)
"""


def with_tower(folder, rows, source=TOWER, backbone="nets:Tower", options=None, **section):
    folder.write("nets.py", source), folder.write("activations.py", RELU)
    return folder.model(rows, model={"backbone": backbone, "options": options or {"width": 32}}, **section)


def test_it_is_trained_gated_and_served_and_no_edit_changes_a_stored_version(folder, clicks):
    rows = clicks(200, seed=1)
    assert with_tower(folder, clicks(), rollout={"shadow": False, "canary": []}).ship().outcome == "promoted"
    first = folder.load(version=1).predict(rows)
    assert roc_auc_score(rows["y"], first) > 0.75
    assert folder.load().bundle.network.backbone.module.hidden.out_features == 32

    folder.write("activations.py", TANH)
    folder.train()
    second = folder.load(version=2).predict(rows)
    assert abs(first - second).max() > 1e-3

    (folder.root / "nets.py").unlink(), (folder.root / "activations.py").unlink()
    assert (folder.load(version=1).predict(rows) == first).all()
    assert (folder.load(version=2).predict(rows) == second).all()
    answer = folder.serve().post("/v1/models/m/predict", json={"rows": rows.select("x", "c").to_dicts()})
    assert answer.json()["scores"] == pytest.approx(first, abs=1e-5)
    assert not {"nets", "activations"} & set(sys.modules)

    manifest = folder.bundle_folder(1) / "manifest.json"
    manifest.write_text(manifest.read_text().replace("x.relu()", "x.tanh()"))
    with pytest.raises(AdloomError, match="damaged"):
        folder.load(version=1)


def test_an_edit_changes_the_runs_fingerprint(folder, clicks):
    with_tower(folder, clicks(300)).train(), folder.train()
    folder.write("activations.py", TANH), folder.train()
    first, again, edited = (folder.registry.version("m", number).fingerprint for number in (1, 2, 3))
    assert first == again != edited


def test_options_get_the_types_that_they_spell(folder, clicks):
    written = "{a: 32, b: [1e-3, -.5, 2.0], c: {d: true, e: False}, f: [relu, no, 007, null]}"
    project = load_project(with_tower(folder, clicks(10)).root, "m", [f"model.options={written}"])
    expected = {"a": 32, "b": [0.001, -0.5, 2.0], "c": {"d": True, "e": False}, "f": ["relu", "no", "007", None]}
    assert repr(project.settings.models["m"].model.options) == repr(expected)


def test_an_edit_ends_a_row_of_warm_starts(folder, clicks):
    def split_result(rows):
        train = {"epochs": 1, "warm_start": True}
        folder.model(clicks(8000)[:rows], model={"backbone": "nets:Tower"}, timestamp="t", train=train).train()
        return next(step.result for step in folder.registry.runs("m", 1)[0].steps if step.title == "Split")

    folder.write("nets.py", TOWER), folder.write("activations.py", RELU)
    split_result(4000), folder.promote(force=True)
    assert "from version 1" in split_result(8000)
    folder.write("activations.py", TANH)
    assert "the backbone's code has changed" in split_result(8000)


def test_batch_norm_embeddings_and_tied_frozen_or_unused_weights_all_work(folder, clicks):
    # 3,201 rows are for training, so an epoch's last batch is a single row.
    with_tower(folder, clicks(4001), AWKWARD, timestamp="t").train("train.batch_size=100", "train.epochs=6")
    model, rows = folder.load(), clicks(3000, seed=1)
    assert model.bundle.manifest.epochs[0].rows % 100 == 1
    scores, tower = model.predict(rows), model.bundle.network.backbone.module
    assert roc_auc_score(rows["y"], scores) > 0.8 and scores.mean() == pytest.approx(rows["y"].mean(), rel=0.1)
    assert model.predict(rows[:1]) == pytest.approx(scores[:1], abs=1e-6)
    assert (tower.layers[1].running_var - 1).abs().min() > 0.1
    assert tower.position.weight.abs().min() > 0 and torch.equal(tower.frozen, torch.eye(32))


WORKER = """
import pickle, sys
from pathlib import Path
import torch.distributed as dist
from adloom.trainers.job import run_job

home, rank = Path(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("gloo", store=dist.FileStore(str(home / "meeting"), 2), rank=rank, world_size=2)
run_job(pickle.loads((home / "job").read_bytes()), home / str(rank), print)
"""


def test_workers_that_lack_the_project_get_the_code_from_the_job_and_end_with_the_same_weights(
    folder, clicks, monkeypatch, tmp_path
):
    def run_on_two_workers(job, output, report):
        (tmp_path / "job").write_bytes(pickle.dumps(replace(job, checkpoints=None)))
        (folder.root / "nets.py").unlink()
        workers = [subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, rank], cwd=tmp_path) for rank in "01"]
        try:
            assert [worker.wait(300) for worker in workers] == [0, 0]
        finally:
            for worker in workers:
                worker.kill()
        shutil.copytree(tmp_path / "0", output, dirs_exist_ok=True)

    backend, fit = replace(backends.IN_PROCESS, run_job=run_on_two_workers), train_step.fit
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setattr("adloom.flows.pipelines.fit", lambda scratch, dataset, *_, **__: fit(scratch, dataset, backend))
    assert with_tower(folder, clicks(), AWKWARD).train().metrics["auc"] > 0.75
    assert (tmp_path / "0/weights.safetensors").read_bytes() == (tmp_path / "1/weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"backbone": "nest:Tower"}, r'there is no module "nest"\. Write .*nest\.py, or install it'),
        ({"backbone": "nets:Towr"}, r'is not a class of "nets", which has: Tower\.'),
        ({"options": {"depth": 2}}, r"unexpected keyword argument 'depth'\. Change model\.options"),
        ({"options": {"width": -1}}, r"could not be built\. nets\.py, line 8: RuntimeError"),
        ({"source": TOWER.replace("width, 1", "width, 2")}, r"shape \(batch, 1\).* returned \(8, 2\)"),
        (
            {"source": TOWER.replace("x.flatten(1)", "x")},
            r"failed on an input of shape \(8, 2, 16\)\. nets\.py, line 12",
        ),
        ({"source": "import no_such_package"}, r"imported\. nets\.py, line 1: ModuleNotFoundError: .*no_such_package"),
        ({"source": "def broken(:"}, r"nets\.py, which cannot be read as Python: .*line 1"),
        ({"source": "def Tower(fields, dim, width): return 3"}, r"must be a torch\.nn\.Module"),
        ({"backbone": "nets.Tower"}, r'takes one of .*, or your own as "module:Class"'),
        ({"task": "segments"}, r"a segments model takes one of mlfm, mlfm_light, lr"),
    ],
)
def test_a_mistake_is_named(folder, clicks, change, words):
    with pytest.raises(UsageError, match=words):
        with_tower(folder, clicks(300), **change).train()


def test_a_backbone_that_would_score_otherwise_once_loaded_is_never_registered(folder, clicks):
    always_dropping = TOWER.replace("x.flatten(1)", "nn.functional.dropout(x.flatten(1))")
    with pytest.raises(AdloomError, match="not random in eval mode"):
        with_tower(folder, clicks(300), always_dropping).train()
    assert not folder.registry.versions("m")


def test_a_version_refuses_to_load_once_an_upgraded_package_changes_its_scores(folder, clicks, monkeypatch, tmp_path):
    def install(activations):
        (tmp_path / "adtowers/activations.py").write_text(activations)
        for name in [name for name in sys.modules if name.startswith("adtowers")]:
            del sys.modules[name]

    (tmp_path / "adtowers-1.0.dist-info").mkdir(), (tmp_path / "adtowers").mkdir()
    (tmp_path / "adtowers/__init__.py").write_text(TOWER.replace("from activations", "from .activations"))
    install(RELU)
    monkeypatch.syspath_prepend(tmp_path), monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folder.model(clicks(1000), model={"backbone": "adtowers:Tower"}).train()
    digest = code_digest("adtowers:Tower", folder.root)

    install(RELU + "# a release that computes the same\n")
    assert folder.load().bundle.manifest.shape.code.files == {} and code_digest("adtowers:Tower", folder.root) != digest
    install(TANH)
    with pytest.raises(AdloomError, match="other scores than when it was trained"):
        folder.load()


@pytest.mark.parametrize("beside_project", [True, False])
def test_a_snapshot_follows_every_form_of_import_and_copies_nothing_else(tmp_path, monkeypatch, beside_project):
    files = {
        "ournets/__init__.py": "",
        "ournets/tower.py": "import json, ournets.blocks.first\nfrom . import second\n"
        "def total():\n    from .blocks.third import VALUE\n"
        "    return ournets.blocks.first.VALUE + second.VALUE + VALUE\n",
        "ournets/blocks/first.py": "from ..second import VALUE",
        "ournets/second.py": "VALUE = 1",
        "ournets/blocks/third.py": "import ournets.second as second\nVALUE = 10 * second.VALUE",
    }
    for name, text in (files | {"ournets/unused.py": "", "json.py": "raise SystemExit"}).items():
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text(text)
    if not beside_project:
        monkeypatch.syspath_prepend(tmp_path / "code")
    snapshot = take_snapshot("ournets.tower:Tower", tmp_path / "code" if beside_project else tmp_path)
    shutil.rmtree(tmp_path / "code")
    assert snapshot.files == files | {"ournets/blocks/__init__.py": ""}
    assert SnapshotImporter(snapshot).import_module("ournets.tower").total() == 12
