"""A step that fails is tried again by Prefect, on the server that a command starts for itself."""

import os
import subprocess
import sys

from adloom.flows.engines.addresses import Addresses
from adloom.flows.engines.prefect_processes import prefect_environment, start_server
from adloom.infra.ports import LOOPBACK, reserved_port

PROGRAM = """
from adloom.flows.orchestration import prefect_flows
from adloom.infra.errors import AdloomError, Unreachable
from prefect import flow

prefect_flows.RETRY_DELAYS_S[:] = [0, 0, 0]
calls = []

def prepare():
    calls.append("prepare")

def train():
    calls.append("train")
    if calls.count("train") < 3:
        raise Unreachable("S3 does not answer.")

def ship():
    calls.append("ship")
    raise AdloomError("This will not pass.")

@flow
def steps():
    for step in (prepare, train, ship):
        prefect_flows._as_task(step)()

steps(return_state=True)
print(*calls)
"""


def test_only_the_step_that_met_an_outage_is_repeated(folder, monkeypatch):
    workspace = folder.configure().project.workspace
    with reserved_port(LOOPBACK) as port:
        addresses = Addresses(url="", deployment="", prefect_port=port, prefect_password="adloom:test")
        monkeypatch.setattr(os, "environ", os.environ | prefect_environment(workspace, addresses))
        with start_server(workspace, port, lasting=False) as server:
            try:
                output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ, text=True)
            finally:
                server.kill()
    assert output.splitlines()[-1] == "prepare train train train ship"
