"""Where a set of engines is, what their host is asked to start, and how a running `adloom up` is found."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from ...infra.registry import Registry
from ...infra.registry.locks import UP
from ...infra.workspace import Workspace
from ...serving.keys import SCORING, keys_in
from ...serving.settings import ServingSettings

if TYPE_CHECKING:
    import httpx

UP_FILE = "up.json"
START_SERVE, START_WORKER = "serve", "worker"  # what an owner may ask of its host, a line each


class Addresses(BaseModel):
    url: str
    deployment: str  # names this Serve's replicas in the registry. Those of every `up` share one name.
    key: str = Field(default="", repr=False)  # for scoring
    token: str = Field(default="", repr=False)  # of adloom's own Ray
    cluster: str | None = None
    prefect_port: int | None = None  # of adloom's own server
    prefect_password: str = Field(default="", repr=False)
    ready: dict[str, Any] = {}  # by engine. Ray's entry is its address, and the folder of this machine's node.

    def client(self) -> httpx.Client:
        import httpx

        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)


class Order(BaseModel):
    project: str
    scratch: str
    addresses: Addresses
    settings: ServingSettings
    host: str
    port: int
    lasting: bool  # as for `adloom up`
    environment: dict[str, str] = Field(repr=False)  # the owner's, without the settings of adloom's own Ray

    @property
    def serves_on_cluster(self) -> bool:
        """A rollout with no `up` is tried in private, and leaves the cluster's Serve alone."""
        return bool(self.addresses.cluster) and self.lasting


def local_up(workspace: Workspace) -> Addresses | None:
    record = workspace.state / UP_FILE
    return Addresses.model_validate_json(record.read_bytes()) if record.exists() and workspace.is_locked(UP) else None


def any_up(workspace: Workspace, registry: Registry) -> Addresses | None:
    """That of this project folder, or else that of any machine which shares the registry."""
    if (local := local_up(workspace)) or workspace.uses_sqlite:
        return local
    if (url := registry.note(UP)) and registry.replicas(UP):
        return Addresses(url=url, deployment=UP, key=next(iter(keys_in(SCORING)), ""), ready={"Serve": True})
    return None
