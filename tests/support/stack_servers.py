"""The plug-in of `make test-stack`: each test's project is on a real Postgres, Redis and MinIO, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import boto3
import httpx
import psycopg
import pytest
import redis

from adloom.infra.ray_node import free_port

PASSWORD = "open-sesame"
# Debian keeps Postgres's server programs off PATH.
os.environ["PATH"] += "".join(f":{folder}" for folder in Path("/usr/lib/postgresql").glob("*/bin"))
# Postgres refuses to run as root.
UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


class Server:
    """One that a test may stop and start again."""

    def __init__(self, command, answers, environment=None, stop_signal=signal.SIGKILL):
        self.command, self.answers, self.stop_signal = [str(part) for part in command], answers, stop_signal
        self.environment, self.process = os.environ | (environment or {}), None

    def start(self):
        if self.process:
            return None
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process, deadline = subprocess.Popen(self.command, env=self.environment, **quiet), time.monotonic() + 120
        while True:
            try:
                return self.answers()
            except Exception:
                assert self.process.poll() is None and time.monotonic() < deadline, f"{self.command} did not start"
                time.sleep(0.1)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
        self.process = None


def answers_at(url):
    return lambda: httpx.get(url, trust_env=False).raise_for_status()


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    if missing := [name for name in ("postgres", "redis-server", "minio") if not shutil.which(name)]:
        pytest.exit(f"`make test-stack` needs {', '.join(missing)} on PATH. See CONTRIBUTING.md.", 1)
    root, (sql, cache, objects) = tmp_path_factory.mktemp("servers"), (free_port() for _ in range(3))
    (root / "password").write_text(PASSWORD)
    initdb = [
        "initdb",
        "-D",
        root / "sql",
        "-U",
        "adloom",
        "--auth=scram-sha-256",
        f"--pwfile={root}/password",
        "--no-sync",
    ]
    subprocess.run([*UNPRIVILEGED, *initdb], check=True, capture_output=True)
    urls = SimpleNamespace(
        postgres=f"postgresql://adloom:{PASSWORD}@127.0.0.1:{sql}",
        redis=f"redis://:{PASSWORD}@127.0.0.1:{cache}",
        s3=f"http://127.0.0.1:{objects}",
    )
    started = SimpleNamespace(
        postgres=Server(
            [*UNPRIVILEGED, "postgres", "-D", root / "sql", "-h", "127.0.0.1", "-p", sql, "-k", ""],
            lambda: psycopg.connect(f"{urls.postgres}/postgres").close(),
            stop_signal=signal.SIGQUIT,  # as a crash: no checkpoint, and every connection cut
        ),
        redis=Server(
            ["redis-server", "--bind", "127.0.0.1", "--port", cache, "--save", "", "--requirepass", PASSWORD],
            lambda: redis.Redis.from_url(urls.redis).ping(),
        ),
        s3=Server(
            ["minio", "server", root / "objects", "--address", f"127.0.0.1:{objects}", "--certs-dir", root / "certs"],
            answers_at(f"{urls.s3}/minio/health/cluster"),
            {
                "MINIO_ROOT_USER": "adloom",
                "MINIO_ROOT_PASSWORD": PASSWORD,
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
            },
        ),
    )
    yield SimpleNamespace(urls=urls, **vars(started), all=vars(started).values())
    for server in vars(started).values():
        server.stop()


@pytest.fixture(autouse=True)
def stack(request, monkeypatch):
    """Gives a client of MinIO, whose bucket "ads" is empty."""
    if request.node.get_closest_marker("own_servers"):
        return None
    servers, database = request.getfixturevalue("servers"), f"test_{secrets.token_hex(4)}"
    for server in servers.all:
        server.start()
    with psycopg.connect(f"{servers.urls.postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    for name, value in {
        "ADLOOM_DATABASE_URL": f"{servers.urls.postgres}/{database}",
        "ADLOOM_ARTIFACTS": "s3://ads/artifacts",
        "ADLOOM_REDIS_URL": servers.urls.redis,
        "AWS_ENDPOINT_URL": servers.urls.s3,
        "AWS_ACCESS_KEY_ID": "adloom",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    bucket = boto3.Session().resource("s3").Bucket("ads")
    if not bucket.creation_date:
        bucket.create()
    for stored in bucket.objects.all():
        stored.delete()
    return bucket.meta.client
