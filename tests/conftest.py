import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import polars as pl
import pytest
import uvicorn
import yaml
from hypothesis import settings
from starlette.requests import Request

from adloom.features.sources.snapshot import scan_snapshot
from adloom.flows.demo.tour import write_project
from adloom.flows.engines.addresses import Addresses
from adloom.flows.engines.owner import Engines
from adloom.flows.pipelines import promote_stored, quick_train
from adloom.flows.project.file import load_project
from adloom.flows.project.plan import plan_of
from adloom.flows.steps.run import execute_run
from adloom.flows.steps.scratch import Scratch
from adloom.flows.steps.spec import ModelSpec
from adloom.flows.steps.validate import validate
from adloom.infra.ray_node import free_port
from adloom.infra.registry import Registry, RunReport
from adloom.serving import load_model
from adloom.serving.access import Access
from adloom.serving.dashboard.console import Console
from adloom.serving.endpoints.api import Api
from adloom.serving.replica.versions import Versions

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith(("ADLOOM_", "RAY_", "PREFECT_", "AWS_"))]:
    if variable != "ADLOOM_DATA":
        del os.environ[variable]  # tests must never reach the services of whoever runs them
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

ADLOOM = str(Path(sys.executable).with_name("adloom"))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.05)
    return result


def check_only(run):
    validate(run.model, run.scratch, record=run.record, sets_baseline=run.sets_baseline)
    return RunReport("m", None, "trained")


class Folder:
    """A project folder, driven through the same functions as the commands, without Prefect or Ray."""

    def __init__(self, root):
        self.root, self.engines, self.client, self._stop = root, None, None, None

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path) if path.suffix == ".parquet" else content.write_csv(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, **project):
        self.write("adloom.yaml", yaml.safe_dump(project, sort_keys=False))
        return self

    def model(self, rows, source="rows.parquet", top=None, **section):
        """A project with one model, "m", whose inputs are the columns x and c unless others are named."""
        self.write(source, rows)
        inputs = {} if {"numeric", "categorical", "lists"} & set(section) else {"numeric": ["x"], "categorical": ["c"]}
        section = {"source": source, "label": "y", "train": {"epochs": 4}, **inputs, **section}
        return self.configure(**(top or {}), models={"m": section})

    @property
    def project(self):
        return load_project(self.root)

    @property
    def registry(self):
        return Registry(self.project.workspace)

    def train(self, *overrides, model="m"):
        return execute_run(load_project(self.root, model, overrides), model, quick_train)

    def unrecorded(self, *overrides):
        """The model and an empty scratch folder, for calling steps outside a run."""
        model = ModelSpec(load_project(self.root, "m", overrides), "m")
        scratch = Scratch(model.workspace, model.workspace.folder("scratch") / "test")
        scratch.clear()
        return model, scratch

    def rows(self, *overrides):
        """The model's checked, typed and labelled rows."""
        return scan_snapshot(validate(*self.unrecorded(*overrides)).folders[0]).collect()

    def check(self):
        """A recorded run that stops after the data checks."""
        return execute_run(self.project, "m", check_only)

    def load(self, model="m", version="latest"):
        return load_model(model, version, self.root)

    def bundle_folder(self, version, model="m"):
        return self.root / ".adloom" / "artifacts" / self.registry.version(model, version).bundle

    def serve(self):
        """The real endpoints, on uvicorn in this process."""
        if not self.engines:
            project, port = self.project, free_port()
            workspace, addresses = (
                project.workspace,
                Addresses(url=f"http://127.0.0.1:{port}", deployment="test", key="own"),
            )
            addresses.ready["Serve"] = True
            plan_of(project).store(self.registry)
            self.versions = Versions(workspace, "test", project.settings.serving)
            self.versions.follow()
            access = Access.from_environment(addresses.key)
            api, console = Api(self.versions, access), Console(workspace, "test", access, addresses.url, addresses.key)

            async def application(scope, receive, send):
                if scope["path"].startswith("/v1"):
                    await (await api(Request(scope, receive)))(scope, receive, send)
                else:
                    await console.app(scope, receive, send)

            server = uvicorn.Server(uvicorn.Config(application, port=port, lifespan="off", log_level="critical"))
            threading.Thread(target=server.run, daemon=True).start()
            wait_until(lambda: server.started)
            self._stop = lambda: (setattr(server, "should_exit", True), self.versions.stop(), self.client.close())
            self.engines = Engines(workspace, addresses)
            self.client = httpx.Client(base_url=self.engines.addresses.url, trust_env=False, timeout=60)
        return self.client

    def saved(self):
        """The replica's counts and predictions, once they are in the registry."""
        self.versions.save()
        return self.registry

    def promote(self, *overrides, version="latest", force=False, model="m"):
        self.serve()
        project = load_project(self.root, model, overrides)
        return execute_run(
            project,
            model,
            lambda run: promote_stored(run, self.engines, str(version), force, "a test" * force),
            ships=True,
        )

    def ship(self, *overrides, model="m"):
        assert self.train(*overrides, model=model).outcome == "trained"
        return self.promote(*overrides, model=model)

    def start(self, *arguments, prefix=(), **options):
        return subprocess.Popen([*prefix, ADLOOM, *map(str, arguments)], cwd=self.root, text=True, **options)

    def cli(self, *arguments, status=0):
        done = subprocess.run(
            [ADLOOM, *map(str, arguments)], cwd=self.root, capture_output=True, text=True, timeout=400
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).stdout)

    def close(self):
        stop, self._stop = self._stop, None
        if stop:
            stop()


@pytest.fixture(scope="session")
def until():
    return wait_until


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    made = []

    def new():
        made.append(Folder(tmp_path_factory.mktemp("a project")))  # the space is part of the test
        return made[-1]

    yield new
    for folder in made:
        folder.close()


@pytest.fixture
def folder(new_folder):
    made = new_folder()
    yield made
    made.close()


@pytest.fixture(scope="session")
def clicks():
    def make(rows=4000, seed=0):
        """Simulated clicks that depend on a number x and a category c, and not on `noise`."""
        random = np.random.default_rng(seed)
        x, c = random.normal(size=rows).round(3), random.integers(5, size=rows)
        y = random.random(rows) < 1 / (1 + np.exp(2.2 - 1.5 * x - 0.7 * c))
        noise, time = random.random(rows).round(3), np.datetime64("2026-01-01", "us") + np.arange(rows) * 60_000_000
        return pl.DataFrame({"x": x, "c": [f"c{i}" for i in c], "noise": noise, "t": time, "y": y.astype(np.int8)})

    return make


@pytest.fixture(scope="session")
def example(new_folder):
    """The demo's project, with both models shipped and served in this process. Tests must not change it."""
    made = new_folder()
    write_project(made.root, 60_000)
    for model in ("ctr", "segments"):
        assert made.ship("train.refit=false", model=model).outcome == "promoted"
    return made


@pytest.fixture(scope="session")
def real_data():
    path = Path(os.environ.get("ADLOOM_DATA", "unset"))
    if not (path / "criteo").is_dir():
        pytest.skip("the public data sets are absent: set ADLOOM_DATA to their folder")
    return path.absolute()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def redis_server(monkeypatch):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", "sesame"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        wait_until(lambda: _listening(port))
        monkeypatch.setenv("ADLOOM_REDIS_URL", f"redis://:sesame@127.0.0.1:{port}")
        yield server
        server.kill()


@pytest.fixture
def s3(request, monkeypatch):
    """A client of an S3 on loopback, which has a bucket named "ads": a mock, or MinIO under `make test-stack`."""
    if request.config.pluginmanager.hasplugin("stack_servers"):
        yield request.getfixturevalue("stack")
        return
    import boto3
    from moto.server import ThreadedMotoServer

    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    for name, value in (("ACCESS_KEY_ID", "test"), ("SECRET_ACCESS_KEY", "test"), ("DEFAULT_REGION", "us-east-1")):
        monkeypatch.setenv(f"AWS_{name}", value)
    client = boto3.session.Session().client("s3")
    client.create_bucket(Bucket="ads")
    yield client
    httpx.post(f"http://127.0.0.1:{port}/moto-api/reset", trust_env=False)
    server.stop()


@pytest.fixture(scope="session")
def webhook_server():
    """Keeps the text of each post that it answers with 200."""
    hook = SimpleNamespace(texts=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["content-length"])))["text"]
            hook.texts += [text] * (hook.status == 200)
            self.send_response(hook.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        yield hook
        server.shutdown()


@pytest.fixture
def webhook(webhook_server, monkeypatch):
    webhook_server.texts, webhook_server.status = [], 200
    monkeypatch.setenv("ADLOOM_WEBHOOK_URL", webhook_server.url)
    return webhook_server
