"""Where a version came from. Its manifest keeps this."""

from typing import Any

from pydantic import BaseModel

from .summary import Device


class Lineage(BaseModel, frozen=True):
    run: int | None = None  # None for a fit that is not registered, such as a trial of `compare`
    fingerprint: str | None = None  # of that run's data and settings
    settings: str | None = None  # a digest of the settings that a warm start must share with this version
    packages: dict[str, str] = {}  # the version of each library that trained it
    device: Device | None = None
    snapshots: dict[str, str] = {}  # for each lake table or query, which state of it was read
    frozen_present: str | None = None  # the project's `now` in ISO 8601, if that was not the clock
    continues: int | None = None  # the version that it was warm-started from
    warm_runs: int = 0  # how many warm starts in a row led to this version

    # These three go once every caller reads attributes.

    def get(self, name: str, default: Any = None) -> Any:
        return self.model_dump(exclude_defaults=True).get(name, default)

    def __getitem__(self, name: str) -> Any:
        return self.model_dump()[name]

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None
