"""Where a set of engines is, and how those of a running `adloom up` are found."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field

from ...infra.registry import Note, Registry
from ...infra.registry.locks import UP
from ...infra.workspace import Workspace
from ...serving.api_keys import SCORING, keys_in

if TYPE_CHECKING:
    import httpx

EngineName = Literal["Ray", "Serve", "Prefect"]
UP_FILE = "up.json"  # in the state folder, it holds the `Addresses` of a running `up`
UP_URL = Note(UP, str)  # where other machines reach it


class Addresses(BaseModel):
    """How to reach a set of engines."""

    url: str  # of Serve
    deployment: str  # names this Serve's replicas in the registry. Those of every `up` share one name.
    key: str = Field(default="", repr=False)  # for scoring
    token: str = Field(default="", repr=False)  # of adloom's own Ray
    cluster: str | None = None  # the head's address, when Ray is not adloom's own
    prefect_port: int | None = None  # of adloom's own server
    prefect_password: str = Field(default="", repr=False)
    # The engines that have started. Ray's entry is its address and the folder of this machine's node.
    ready: dict[EngineName, Any] = {}

    def client(self) -> httpx.Client:
        """Make an HTTP client for Serve that may score."""
        import httpx

        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=60)


def local_up(workspace: Workspace) -> Addresses | None:
    """Find the `adloom up` that runs in this project folder."""
    file = workspace.state / UP_FILE
    if file.exists() and workspace.is_locked(UP):  # one that was killed leaves its file, but not its lock
        return Addresses.model_validate_json(file.read_bytes())
    return None


def any_up(workspace: Workspace, registry: Registry) -> Addresses | None:
    """Find the `adloom up` of this project folder, or else that of any machine which shares the registry."""
    local = local_up(workspace)
    if local or workspace.uses_sqlite:
        return local
    url = UP_URL.read(registry)
    if url and registry.replicas(UP):
        key = next(iter(keys_in(SCORING)), "")
        return Addresses(url=url, deployment=UP, key=key, ready={"Serve": True})
    return None
