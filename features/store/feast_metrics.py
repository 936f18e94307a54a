"""Keeps Feast's own metrics, which adloom never turns on, from leaving a folder behind."""

import importlib
import os
import sys
import tempfile
import threading

_VARIABLES = ("PROMETHEUS_MULTIPROCESS_DIR", "PROMETHEUS_MULTIPROC_DIR")
_importing = threading.Lock()


def keep_feast_metrics_in_memory() -> None:
    """Call before using a `FeatureStore`.

    Unless a folder is named, importing `feast.metrics` makes one that only an orderly exit removes, and has
    Prometheus write there in this process and in all that it starts. So one is named, for that import alone.
    """
    with _importing:
        if "feast.metrics" in sys.modules or _VARIABLES[0] in os.environ:
            return
        importlib.import_module("prometheus_client")  # it chooses between files and memory when it is first imported
        unset = [name for name in _VARIABLES if name not in os.environ]
        os.environ.update(dict.fromkeys(unset, tempfile.gettempdir()))
        try:
            importlib.import_module("feast.metrics")
        finally:
            for name in unset:
                del os.environ[name]
