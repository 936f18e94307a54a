"""Runs the services of docker-compose.yml without Docker: each with its own network address, files and processes.

A service gets the command, environment, mounts and health check that `docker compose config` gives for it. Its
programs are this machine's, in place of its image's. The network is private, and has no way out.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SUBNET, NEW_NETWORK = "10.77.0", 0x40000000
# What the images of Postgres and Prometheus do by themselves.
POSTGRES = """
echo "$POSTGRES_PASSWORD" > /tmp/password; export PGDATA=/var/lib/postgresql/data/own PGHOST=/tmp
initdb -U "$POSTGRES_USER" --pwfile=/tmp/password --no-sync
echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf
(echo "CREATE DATABASE $POSTGRES_USER;"; cat /docker-entrypoint-initdb.d/*.sql) | postgres --single postgres
exec postgres -h 0.0.0.0 -k /tmp
"""
ENTRYPOINTS = {"postgres": ["sh", "-c", POSTGRES], "prometheus": ["prometheus"]}
STAND_INS = "/stand-ins"  # MinIO runs in place of Silo, its fork


def ip(text, pid=None):
    subprocess.run([*(["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []), "ip", *text.split()], check=True)


@contextmanager
def private_network():
    """This thread, and whatever it starts, is on a bridge of its own until the block ends."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as original:
        assert libc.unshare(NEW_NETWORK) == 0, os.strerror(ctypes.get_errno())
        try:
            for step in (
                "link set lo up",
                "link add name hub type bridge",
                f"addr add {SUBNET}.1/24 dev hub",
                "link set hub up",
            ):
                ip(step)
            yield
        finally:
            libc.setns(original.fileno(), NEW_NETWORK)


class Compose:
    def __init__(self, root, variables):
        command = [
            "docker-compose",
            "--env-file",
            os.devnull,
            "-f",
            CHECKOUT / "docker-compose.yml",
            "config",
            "--format",
            "json",
        ]
        self.config = json.loads(subprocess.check_output(command, env=os.environ | variables))
        self.root, self.variables, self.running = root, variables, {}
        names = [*self.config["services"], *(f"{name}-{n}" for name in ("ray-worker", "run") for n in range(2, 9))]
        self.addresses = {name: f"{SUBNET}.{number}" for number, name in enumerate(names, 10)}
        (root / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in self.addresses.items()))
        (root / "passwd").write_text("adloom:x:1000:1000::/home/adloom:/bin/sh\n")

    def start(self, service, name=None, command=None):
        own, name = self.config["services"][service], name or service
        command = command or [*(own.get("entrypoint") or ENTRYPOINTS.get(service, [])), *(own.get("command") or [])]
        (info, tell), (wait, go) = os.pipe(), os.pipe()
        options = ["--unshare-all", "--uid", "1000", "--gid", "1000", "--hostname", name, "--die-with-parent"]
        options += ["--info-fd", tell, "--block-fd", wait, *self._mounts(own, name), "--chdir", "/project"]
        with (self.root / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                ["bwrap", *map(str, options), *command], env=self._environment(own), pass_fds=(tell, wait),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip
        os.close(tell), os.close(wait)
        with os.fdopen(info) as told:
            pid = json.load(told)["child-pid"]
        ip(f"link add name v{pid} master hub up type veth peer name eth0 netns {pid}")
        for step in (
            f"addr add {self.addresses[name]}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {SUBNET}.1",
        ):
            ip(step, pid)
        os.close(go)
        self.running[name] = process, pid, own
        return process

    def await_health(self, *names):
        for name in names:
            (process, pid, own), deadline = self.running[name], time.monotonic() + 300
            inside = [
                "nsenter",
                f"--target={pid}",
                "--user",
                "--preserve-credentials",
                "--net",
                "--pid",
                "--mount",
                "--uts",
                "--root",
            ]
            check = [*inside, *own["healthcheck"]["test"][1:]]
            while subprocess.run(check, env=self._environment(own), capture_output=True).returncode:
                assert process.poll() is None and time.monotonic() < deadline, self.log(name)
                time.sleep(2)

    def kill(self, name):
        """As if its machine had lost power: the link goes first, so no connection is told."""
        process, pid, _ = self.running.pop(name)
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.CalledProcessError):
                ip(f"link set v{pid} down")
                os.kill(pid, signal.SIGKILL)
        process.wait()

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def _environment(self, own):
        return {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:{STAND_INS}",
            "LANG": "C.UTF-8",
            **own.get("environment", {}),
        }

    def _mounts(self, own, name):
        def folder(*names):
            (path := self.root.joinpath(*names)).mkdir(parents=True, exist_ok=True)
            return path

        mounts = ["--proc", "/proc", "--dev", "/dev", "--bind", folder(name, "tmp"), "/tmp", "--dir", "/project"]
        mounts += ["--bind", folder(name, "home"), "/home/adloom", "--bind", CHECKOUT, CHECKOUT]
        programs = [Path(found).parents[1] for program in ("minio", "promtool") if (found := shutil.which(program))]
        system = [
            "/usr",
            "/bin",
            "/sbin",
            "/lib",
            "/lib64",
            "/sys",
            "/etc/alternatives",
            "/etc/ld.so.cache",
            "/etc/ssl",
        ]
        for path in (*system, sys.base_prefix, sys.prefix, *programs):
            mounts += ["--ro-bind-try", path, path]
        mounts += ["--ro-bind", shutil.which("minio"), f"{STAND_INS}/silo"]
        mounts += ["--ro-bind", self.root / "hosts", "/etc/hosts", "--ro-bind", self.root / "passwd", "/etc/passwd"]
        for volume in own.get("volumes", []):
            source = volume["source"] if volume["type"] == "bind" else folder("volumes", volume["source"])
            mounts += ["--ro-bind" if volume.get("read_only") else "--bind", source, volume["target"]]
        for kind in ("configs", "secrets"):
            for entry in own.get(kind, []):
                declared, file = self.config[kind][entry["source"]], folder(name) / entry["source"]
                file.write_text(declared.get("content") or self.variables[declared["environment"]])
                mounts += ["--ro-bind", file, entry["target"]]
        return mounts
