"""Imports Feast so that it leaves nothing behind. Import this before anything else imports Feast.

Unless a folder is named for its metrics, importing Feast makes one that only an orderly exit removes, and has
Prometheus write there, in this process and in all that it starts. adloom never turns those metrics on. So a
folder is named for the import alone, and nothing is written to it.
"""

import importlib
import os

_VARIABLES = ("PROMETHEUS_MULTIPROCESS_DIR", "PROMETHEUS_MULTIPROC_DIR")


def _import_feast() -> None:
    importlib.import_module("prometheus_client")  # it chooses between files and memory when it is first imported
    os.environ.update(dict.fromkeys(_VARIABLES, os.devnull))
    try:
        importlib.import_module("feast")
    finally:
        for name in _VARIABLES:
            del os.environ[name]


if not any(name in os.environ for name in _VARIABLES):  # else someone wants Prometheus to write files
    _import_feast()
