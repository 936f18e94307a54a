"""Runs in a child process: trains and ships a version, and sends itself a signal just after a step has begun."""

import os
import threading

import torch._dynamo  # noqa: F401

from adloom.features.store import repository  # noqa: F401  (so that each child starts with the engines imported)
from adloom.features.validation import expectations  # noqa: F401
from adloom.flows.engines.owner import Engines
from adloom.flows.pipelines import promote_stored, quick_train
from adloom.flows.project.file import load_project
from adloom.flows.steps.record import RunRecord
from adloom.flows.steps.run import execute_run
from adloom.infra.interrupts import catch_signals


def ship_until(root, addresses, title, number):
    record_step, project = RunRecord.record_step, load_project(root)
    timer = threading.Timer(0.004, os.kill, (os.getpid(), number))
    catch_signals()

    def listening(record, entry=None):
        record_step(record, entry)
        if entry and entry["title"].startswith(title):
            if entry["result"] is None:
                timer.start()
            else:  # the step was quicker than the timer, or Python dropped the interrupt in a finalizer
                timer.cancel(), timer.join(), os.kill(os.getpid(), number)

    RunRecord.record_step = listening
    try:
        execute_run(project, "m", quick_train)
        execute_run(
            project,
            "m",
            lambda run: promote_stored(run, Engines(project.workspace, addresses), "latest", True, "test"),
            ships=True,
        )
    except KeyboardInterrupt:
        os._exit(130)
