"""What an owner and its host process say to each other, one line at a time.

The owner writes an `Order` to the host's input, and later any requests. The host writes an `Event` for each engine.
"""

from typing import Any

from pydantic import BaseModel, Field

from ...serving.settings import ServingSettings
from .addresses import Addresses, EngineName

START_SERVE = "serve"
START_WORKER = "worker"  # followed by the name of the work pool


class Order(BaseModel):
    """What a host is to start."""

    project: str  # the project file
    scratch: str  # a folder for the engines' sockets and logs
    addresses: Addresses
    settings: ServingSettings
    host: str  # where Serve listens
    port: int
    lasting: bool  # true for `adloom up`, and false for the engines of one command
    environment: dict[str, str] = Field(repr=False)  # the owner's, without the settings of adloom's own Ray

    @property
    def serves_on_cluster(self) -> bool:
        """Whether the replicas go on the cluster. A rollout with no `up` is tried in private instead."""
        return bool(self.addresses.cluster) and self.lasting


class Event(BaseModel):
    """An engine has started, or has failed to."""

    engine: EngineName
    entry: Any = None  # for `Addresses.ready`
    error: str | None = None
