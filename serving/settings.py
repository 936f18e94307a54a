"""The `serving` section."""

from pydantic import Field

from ..infra.settings import Section


class ServingSettings(Section):
    replicas: int = Field(default=1, ge=1, le=256)  # each uses one core
