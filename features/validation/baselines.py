"""Baselines: what is remembered of a source's accepted data, for drift to be judged against.

Settings such as a window or a filter change what the same files look like. So each combination of them, called a
"shaping", has a baseline of its own, and a trial run with other settings never replaces the nightly run's history.
"""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from ...infra.registry import Registry
from ...infra.registry.tables import notes
from ..encoding.hashing import hash_keys
from ..settings import Effect, Table, View, settings_affecting
from ..sources.columns import Column
from .records import NOTE_NAME, CheckMemory
from .statistics import LABEL_RATE, SHARE_REPEATED, SHARE_WITH_FEATURES, Measurements, Reference, split_key

MOST_SHAPINGS = 6  # of one model or view
_ABOUT_WHOLE_ROWS = (LABEL_RATE, SHARE_REPEATED, SHARE_WITH_FEATURES)  # any derived column may change these statistics


class Shaping(BaseModel):
    """The settings that decide which rows a source has, and what they hold."""

    path: str = ""
    period: str = ""  # its window and its excluded times
    reading: str = ""  # how its files are read and filtered
    derive: dict[str, str] = {}
    label: str = ""
    columns: list[str] = []

    @classmethod
    def of(cls, owner: Table | View, columns: Sequence[Column]) -> Self:
        source = owner.source
        assert source
        return cls(
            path=source.name,
            period=settings_affecting(Effect.PERIOD, source, with_defaults=True),
            reading=source.reading_digest(),
            derive=source.derive,
            label=_label_settings(owner),
            columns=sorted(column.target for column in columns),
        )


class Baseline(BaseModel):
    """What is remembered of the last data that was accepted under one shaping."""

    shaping: Shaping = Shaping()
    settings: str = ""  # a digest of the settings, in a baseline that was stored without its shaping
    reference: Reference = Reference()
    whole: Measurements = {}  # of all slices together
    volumes: list[int] = []  # the rows at each acceptance, oldest first
    slices: dict[str, int] = {}  # the rows of each slice
    contents: dict[str, dict[str, int]] = {}  # by slice, a hash of each column
    odd: list[str] = []  # slices that were accepted with `--once`, which say nothing of what is normal
    acceptances: int = 1  # how often data has passed under this shaping

    def under(self, shaping: Shaping) -> Baseline:
        """Give the part of this history that still applies under other settings."""
        before = self.shaping
        carried = Baseline(shaping=shaping, slices=self.slices, contents=self.contents, odd=self.odd, acceptances=0)
        if before.reading != shaping.reading:
            return carried

        # Formulas may read each other, so an edit of one may change any derived column.
        changed = set() if before.derive == shaping.derive else {*before.derive, *shaping.derive}
        have_rows_changed = bool(changed) or before.label != shaping.label
        for key, value in self.whole.items():
            statistic, column = split_key(key)
            is_outdated = column in changed or (have_rows_changed and statistic in _ABOUT_WHOLE_ROWS)
            if not is_outdated:
                carried.whole[key] = value
        carried.reference = self.reference.without(changed)
        if (before.period, before.label) == (shaping.period, shaping.label):
            carried.volumes = self.volumes
        return carried


class Baselines(CheckMemory):
    """The baselines of one model or view, with the most recently accepted last."""

    baselines: list[Baseline] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_single_baseline(cls, note: Any) -> Any:
        """Read the form that registry revision 0002 stored: a single baseline, with its usual keys in the clear."""
        if "settings" not in note:
            return note
        reference = note.get("reference", {})
        hashed = {column: hash_keys(keys).tolist() for column, keys in reference.get("keys", {}).items()}
        baseline = note | {
            "reference": {"ranges": reference.get("ranges", {}), "key_hashes": hashed},
            "acceptances": len(note.get("volumes", [])),
        }
        return note | {"baselines": [baseline] if note.get("slices") else []}

    def name_stored_shaping(self, owner: Table | View, shaping: Shaping) -> None:
        """Give its shaping to a baseline that was stored under only a digest of these very settings."""
        assert owner.source
        digest = owner.source.model_copy(update={"path": "", "max_age": None}).digest() + _label_settings(owner)
        for baseline in self.baselines:
            if baseline.settings == digest:
                baseline.shaping = shaping
                baseline.settings = ""

    def nearest(self, shaping: Shaping) -> Baseline | None:
        """Find the baseline of this shaping, or else the latest of those that are most like it."""

        def likeness(baseline: Baseline) -> tuple[bool, ...]:
            other = baseline.shaping
            return other == shaping, other.path == shaping.path, other.reading == shaping.reading

        return max(reversed(self.baselines), key=likeness, default=None)

    def with_accepted(self, accepted: Baseline) -> Baselines:
        """Add a baseline. The least recent makes room, unless it is the one that has been used the most."""
        others = [baseline for baseline in self.baselines if baseline.shaping != accepted.shaping]
        if len(others) >= MOST_SHAPINGS:
            most_used = max(others, key=lambda baseline: baseline.acceptances)
            evicted = 1 if others[0] is most_used else 0
            del others[evicted]
        return Baselines(baselines=[*others, accepted])


def hash_stored_keys(registry: Registry) -> None:
    """Rewrite every note that still has keys in the clear, also those of models and views that are gone."""
    prefix = f"{NOTE_NAME}/"
    is_single_baseline = notes.c.content["settings"].as_string().is_not(None)
    for row in registry.read(notes.select().where(notes.c.subject.startswith(prefix), is_single_baseline)):
        Baselines.model_validate(row.content).store(registry, row.subject.removeprefix(prefix))


def _label_settings(owner: Table | View) -> str:
    if isinstance(owner, View):
        return ""
    return settings_affecting(Effect.LABEL, owner, with_defaults=True)
