"""Finds the engines that `adloom up` keeps running, or starts a host for as long as they are needed."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...infra import ray_node
from ...infra.errors import AdloomError, UsageError
from ...infra.ports import ANY_PORT, reserved_port
from ...infra.processes import end_processes, led_by
from ...infra.ray_tasks import Mapper, ray_map
from ...infra.registry import Registry
from ...infra.registry.locks import UP
from ...infra.storage import staged
from ...infra.threads import thread_map
from ...infra.workspace import Workspace
from ..project.settings import Project
from .addresses import START_SERVE, START_WORKER, UP_FILE, Addresses, Order, any_up, local_up
from .prefect_processes import QUIET_PREFECT, server_environment

LOOPBACK = "127.0.0.1"
_current: dict[Path, Engines] = {}


@dataclass(frozen=True)
class Ports:
    """The ports that are reserved for one host process."""

    serve: int
    # Serve's own proxy takes the requests that HAProxy has no replica for. On its default port, which they would
    # share, two projects on one machine would answer each other's requests.
    fallback: int
    prefect: int | None  # None when adloom starts no server of its own


@dataclass
class Engines:
    workspace: Workspace
    addresses: Addresses
    host: subprocess.Popen[str] | None = None  # None when `adloom up` owns them

    def wait_for(self, engine: str) -> list[str]:
        """Engines start in the background, so that they overlap with the first steps."""
        ready = self.addresses.ready
        if engine == "Serve":
            self.start_serve()
        while engine not in ready:
            assert self.host and self.host.stdout
            event = json.loads(self.host.stdout.readline() or '{"error": "The engines stopped"}')
            if "error" in event:
                raise AdloomError(f"{event['error']}\nSee {self.workspace.log_file}.")
            ready.update(event)
        return ready[engine]

    def connect_ray(self) -> None:
        address, folder = self.wait_for("Ray")
        ray_node.connect(address, folder, bool(self.addresses.cluster))

    @property
    def mapper(self) -> Mapper:
        return partial(ray_map, self.connect_ray) if self.addresses.cluster else thread_map

    def prefect_environment(self) -> dict[str, str]:
        port = self.addresses.prefect_port
        return server_environment(self.workspace, port, self.addresses.prefect_password) if port else QUIET_PREFECT

    def start_serve(self) -> None:
        """Only on request: many runs never need it, and even its idle processes stall training's threads."""
        if "Serve" not in self.addresses.ready:
            self._ask(START_SERVE)

    def start_worker(self, pool: str) -> None:
        self._ask(START_WORKER, pool)

    def _ask(self, *words: str) -> None:
        assert self.host and self.host.stdin
        with suppress(BrokenPipeError):  # whoever waits for the host next hears that it has stopped
            os.write(self.host.stdin.fileno(), f"{' '.join(words)}\n".encode())


@contextmanager
def engines_for(project: Project, *, prefect: bool = False, serve: bool = True) -> Iterator[Engines]:
    """Those of this process, else those of this folder's `adloom up`, else new ones until the block ends."""
    workspace = project.workspace
    if workspace.file in _current:
        yield _current[workspace.file]
    elif addresses := local_up(workspace):
        with _used(Engines(workspace, addresses)) as engines:
            yield engines
    else:
        elsewhere = any_up(workspace, Registry(workspace)) if serve else None
        with (
            reserved_port(LOOPBACK) as port,
            _hosted(project, LOOPBACK, port, prefect=prefect, lasting=False) as engines,
        ):
            for name in ("url", "deployment", "key", "ready") if elsewhere else ():
                setattr(engines.addresses, name, getattr(elsewhere, name))
            yield engines


@contextmanager
def engines_up(project: Project, host: str, port: int, *, or_any_port: bool = False) -> Iterator[Engines]:
    """Start new engines, which other commands find and use once they are published.

    With `or_any_port`, a free port takes the place of one that is in use.
    """
    record = project.workspace.state / UP_FILE
    with project.workspace.lock(UP, busy="`adloom up` is already running for this project."), ExitStack() as held:
        record.unlink(missing_ok=True)
        try:
            port = held.enter_context(reserved_port(host, port))
        except OSError as error:
            if not or_any_port:
                message = f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port."
                raise UsageError(message) from None
            port = held.enter_context(reserved_port(host, ANY_PORT))
        with _hosted(project, host, port, prefect=True, lasting=True) as engines:
            engines.start_serve()
            try:
                yield engines
            finally:
                record.unlink(missing_ok=True)


def publish(engines: Engines, registry: Registry, host: str) -> None:
    for engine in ("Serve", "Prefect") if engines.addresses.prefect_port else ("Serve",):
        engines.wait_for(engine)
    with staged(engines.workspace.state / UP_FILE) as draft:
        draft.touch(0o600)
        draft.write_text(engines.addresses.model_dump_json(indent=1))
    port = engines.addresses.url.rpartition(":")[2]
    registry.set_note(
        UP, os.environ.get("ADLOOM_URL") or f"http://{host.replace('0.0.0.0', socket.gethostname())}:{port}"
    )


@contextmanager
def _used(engines: Engines) -> Iterator[Engines]:
    addresses = engines.addresses
    os.environ.update(ray_node.job_environment() if addresses.cluster else ray_node.driver_environment(addresses.token))
    _current[engines.workspace.file] = engines
    try:
        yield engines
    finally:
        del _current[engines.workspace.file]
        if ray := sys.modules.get("ray"):
            ray.shutdown()


@contextmanager
def _hosted(project: Project, host: str, port: int, *, prefect: bool, lasting: bool) -> Iterator[Engines]:
    """Run a host process until the block ends. The caller has reserved `port`. The others are reserved here."""
    own_prefect = prefect and not os.environ.get("PREFECT_API_URL")
    with reserved_port(LOOPBACK) as prefect_port, reserved_port(host) as fallback_port:
        ports = Ports(serve=port, fallback=fallback_port, prefect=prefect_port if own_prefect else None)
        with _host_process(project, host, ports, lasting=lasting) as engines:
            yield engines


@contextmanager
def _host_process(project: Project, host: str, ports: Ports, *, lasting: bool) -> Iterator[Engines]:
    workspace = project.workspace
    if workspace.ray_address:
        require_shared_services(project)
    addresses = Addresses(
        url=f"http://{host.replace('0.0.0.0', LOOPBACK)}:{ports.serve}",
        deployment=UP if lasting else secrets.token_hex(8),
        key=secrets.token_hex(32),
        # Ray reads its token once per process, so a second set of engines must keep the first one's.
        token=os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        cluster=workspace.ray_address,
        prefect_port=ports.prefect,
        prefect_password=f"adloom:{secrets.token_hex(16)}",
    )
    engines, settings = Engines(workspace, addresses), project.settings.serving
    if not lasting:  # one replica is enough to try a rollout on
        settings = settings.model_copy(update={"replicas": type(settings.replicas)()})
    scratch = Path(tempfile.mkdtemp(prefix="adloom-", dir="/tmp"))  # TMPDIR may be too long for Ray's sockets
    environment = os.environ | engines.prefect_environment()
    order = Order(
        project=str(workspace.file),
        scratch=str(scratch),
        addresses=addresses,
        settings=settings,
        host=host,
        port=ports.serve,
        lasting=lasting,
        environment=environment,
    )
    if order.serves_on_cluster:
        own = ray_node.job_environment()
    else:
        own = ray_node.host_environment(addresses.token, scratch)
        own["RAY_SERVE_FALLBACK_PROXY_HTTP_PORT"] = str(ports.fallback)
    with workspace.log_file.open("ab") as log:
        engines.host = process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.host"],
            env={name: value for name, value in (environment | own).items() if name != "RAY_ADDRESS"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=scratch,
            start_new_session=True,  # Ctrl-C reaches the owner alone, which then closes things in order
        )
    with process:
        assert process.stdin
        try:
            print(order.model_dump_json(), file=process.stdin, flush=True)
            with _used(engines):
                yield engines
        finally:
            process.stdin.close()
            process.wait()
            end_processes(led_by(process.pid))  # what a host that was itself killed has left
            shutil.rmtree(scratch, ignore_errors=True)


def require_shared_services(project: Project) -> None:
    workspace = project.workspace
    local = {
        "ADLOOM_DATABASE_URL": workspace.uses_sqlite,
        "ADLOOM_ARTIFACTS": workspace.has_own_artifacts,
        "ADLOOM_REDIS_URL": project.settings.features and not workspace.redis_url,
    }
    if missing := [name for name, is_local in local.items() if is_local]:
        raise UsageError(
            f"RAY_ADDRESS names a cluster, whose nodes cannot read this project's .adloom. Set {', '.join(missing)} "
            "and run `adloom move`, or unset RAY_ADDRESS."
        )
