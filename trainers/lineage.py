"""Where a version came from. Its manifest keeps this."""

from datetime import date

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
    daily_digests: dict[date, int] = {}  # of the rows that a warm start from it would take as learnt
