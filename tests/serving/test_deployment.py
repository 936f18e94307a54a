"""What `deploy` does when Serve is slow. The tests in tests/loop deploy on a real Serve."""

from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from ray.exceptions import ActorUnavailableError

from adloom.serving import deployment
from adloom.serving.settings import ServingSettings


def deploy_after(monkeypatch, error):
    """Deploy on a Serve whose start raises `error`, and give the addresses that were then asked for an answer."""
    monkeypatch.setattr(deployment, "lengthen_serve_constants", Mock())
    monkeypatch.setattr(deployment.serve, "start", Mock(side_effect=error))
    monkeypatch.setattr(deployment.serve, "status", lambda: SimpleNamespace(applications={}))
    monkeypatch.setattr(deployment.serve, "run_many", Mock())
    get = Mock(return_value=httpx.Response(200))
    monkeypatch.setattr(httpx.Client, "get", get)
    service = deployment.Service(None, "d", ServingSettings(), None, url="http://127.0.0.1:1", own_key="key")
    deployment.deploy(service, "127.0.0.1", 1, console=False, cluster=False)
    return [call.args[0] for call in get.call_args_list]


def test_a_proxy_that_stalls_before_it_accepts_a_connection_is_waited_for(monkeypatch):
    stalled = ActorUnavailableError("connection attempt timed out", None)
    assert deploy_after(monkeypatch, stalled) == ["http://127.0.0.1:1/v1/models"]


def test_any_other_failure_to_start_is_raised(monkeypatch):
    with pytest.raises(TimeoutError):
        deploy_after(monkeypatch, TimeoutError())
