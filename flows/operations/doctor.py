"""`adloom doctor`: tries each connection as adloom uses it, and says what to fix."""

import os
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from ...features.settings import LabelLog
from ...features.sources.places.listing import probe_source
from ...features.store.lookup import materialized_views
from ...features.store.online import OnlineRows, online_address, view_id
from ...infra.errors import AdloomError
from ...infra.ray_node import require_cluster
from ...infra.registry import Note, Registry
from ...infra.storage import artifacts_of, fetch_folder
from ...infra.webhook import post_alert
from ...serving.access import Access
from ...trainers.manifest import read_manifest
from ..engines.hosting import require_shared_services
from ..engines.prefect_processes import quiet_prefect
from ..project.settings import Project


@dataclass(frozen=True)
class Diagnosis:
    """One line of `adloom doctor`."""

    check: str
    passed: bool
    message: str


def examine(project: Project, send_test_alert: bool) -> list[Diagnosis]:
    """Run every check. Each returns what it has found, or raises an error that says what to fix."""
    checks: dict[str, Callable[[Project], str]] = {
        "registry": _registry,
        "artifacts": _artifacts,
        "champions": _champions,
        "online features": _features,
        "sources": _sources,
        "Ray": _ray,
        "Prefect": _prefect,
        "API keys": _keys,
        "webhook": lambda project: _webhook(project, send_test_alert),
    }
    diagnoses = []
    for name, check in checks.items():
        try:
            diagnoses.append(Diagnosis(check=name, passed=True, message=check(project)))
        except (AdloomError, OSError) as error:
            diagnoses.append(Diagnosis(check=name, passed=False, message=" ".join(str(error).splitlines())))
    return diagnoses


def _registry(project: Project) -> str:
    workspace = project.workspace
    registry = Registry(workspace)
    Note("doctor", bool).write(registry, True)
    has_embedded_registry = workspace != workspace.embedded() and (workspace.state / "registry.db").exists()
    if has_embedded_registry and not registry.aliases() and Registry(workspace.embedded()).aliases():
        raise AdloomError("It is empty, and .adloom has versions. Copy them with `adloom move`.")
    return f"{registry.engine.dialect.name}, readable and writable"


def _artifacts(project: Project) -> str:
    storage = artifacts_of(project.workspace)
    folder = f"doctor/{secrets.token_hex(8)}"
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "probe"
        file.write_text("adloom")
        storage.put(file, f"{folder}/probe")
        storage.get(f"{folder}/probe", file)
        storage.remove(storage.list(folder))
    return f"{project.workspace.artifacts}: written, read, listed and removed"


def _champions(project: Project) -> str:
    registry = Registry(project.workspace)
    served = [
        registry.version(model, number) for model, aliases in registry.aliases().items() for number in aliases.served
    ]
    for version in served:
        read_manifest(fetch_folder(project.workspace, version.bundle), verify=True)
    return f"{len(served)} bundle(s) in use match their checksums"


def _features(project: Project) -> str:
    registry = Registry(project.workspace)
    online = OnlineRows(online_address(project.workspace), registry.identity)
    online.edition("doctor")  # any read shows whether the store answers
    if policy := online.evicting_policy():
        raise AdloomError(
            f"Redis has `maxmemory-policy {policy}`, under which it drops whole views when its memory is full. "
            "Set `maxmemory-policy noeviction`."
        )
    views = {name: view for name, view in project.settings.features.items() if view.source}
    if absent := [name for name, view in views.items() if not online.edition(view_id(name, view))]:
        raise AdloomError(f"Not online: {', '.join(absent)}. Run `adloom materialize`.")
    for name, view in materialized_views(registry).items():
        held = online.count(view_id(name, view))
        written = registry.views()[name].entities
        if held < written:
            raise AdloomError(f'View "{name}" has {held:,} of its {written:,} rows online. Run `adloom materialize`.')
    return f"{'Redis' if project.workspace.redis_url else 'SQLite'}, with {len(views)} view(s)"


def _sources(project: Project) -> str:
    models = project.settings.models.values()
    sources = [model.source for model in models]
    sources += [model.label.source for model in models if isinstance(model.label, LabelLog)]
    sources += [source for view in project.settings.features.values() for source in view.sources]
    # A probe gives a count for files, and a description for a table or a query.
    probes = [probe_source(source, project.workspace.root) for source in sources]
    descriptions = [probe for probe in probes if isinstance(probe, str)]
    files = sum(probe for probe in probes if isinstance(probe, int))
    if files:
        descriptions.insert(0, f"{files} file(s) found")
    return "; ".join(dict.fromkeys(descriptions)) or "none"


def _ray(project: Project) -> str:
    address = project.workspace.ray_address
    if not address:
        return "started on this machine, when it is needed"
    require_cluster(address, dict(os.environ))
    require_shared_services(project)
    return f"the cluster at {address} answers"


def _prefect(_: Project) -> str:
    url = os.environ.get("PREFECT_API_URL")
    if not url:
        return "started on this machine, when it is needed"
    quiet_prefect()
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_work_pools(limit=1)
    except httpx.HTTPStatusError as error:
        advice = "PREFECT_API_URL must end in /api, and PREFECT_API_AUTH_STRING or PREFECT_API_KEY must be right"
        raise AdloomError(f"It answered {error.response.status_code}. {advice}.") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise AdloomError(f"It does not answer ({type(error).__name__}). Check PREFECT_API_URL.") from None
    return f"the server at {httpx.URL(url).host} answers"


def _keys(_: Project) -> str:
    roles = list(Access.from_environment("").roles.values())
    if not roles:
        return "none: loopback only"
    scoring_keys = roles.count("scoring") - 1  # one is adloom's own
    return f"{scoring_keys} to score, {roles.count('admin')} to administer"


def _webhook(project: Project, send: bool) -> str:
    url = project.workspace.webhook_url
    if not url:
        return "none: alerts show only in the dashboard, `adloom status` and /metrics"
    if not send:
        return "set. Try it with --send-test-alert"
    post_alert(url, project.settings.name, subject="project", kind="test", message="`adloom doctor` sent this.")
    return "a test alert was delivered"
