"""A source's accepted data, remembered apart for each shaping, so that other settings never replace a history."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from ...infra.registry import Registry
from ...infra.registry.tables import notes
from ..encoding.hashing import hash_keys
from ..settings import Table, View
from ..sources.columns import Column
from .records import NOTE_PREFIX, Record
from .statistics import Reference, Values

MOST_SHAPINGS = 6  # of one model or view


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
        reading = source.model_copy(update={"path": "", "max_age": None, "window": None, "exclude": (), "derive": {}})
        return cls(
            path=source.name,
            period=source.model_dump_json(include={"window", "exclude"}),
            reading=reading.digest(),
            derive=source.derive,
            label=_label_settings(owner),
            columns=sorted(column.target for column in columns),
        )


class Baseline(BaseModel):
    """What is remembered of the last data that was accepted under one shaping."""

    shaping: Shaping = Shaping()
    settings: str = ""  # a digest, which stored baselines without a shaping are known by
    reference: Reference = Reference()
    whole: Values = {}
    volumes: list[int] = []  # the rows at each acceptance, oldest first
    slices: dict[str, int] = {}  # rows
    contents: dict[str, dict[str, int]] = {}  # by slice, a hash of each column
    odd: list[str] = []  # slices accepted for one run, which say nothing of what is normal
    acceptances: int = 1

    def under(self, shaping: Shaping) -> Baseline:
        """Give the part of this history that still applies under other settings."""
        before = self.shaping
        carried = Baseline(shaping=shaping, slices=self.slices, contents=self.contents, odd=self.odd, acceptances=0)
        if before.reading != shaping.reading:
            return carried
        changed = set() if before.derive == shaping.derive else {*before.derive, *shaping.derive}
        label_changed = bool(changed) or before.label != shaping.label
        for key, value in self.whole.items():
            statistic, _, column = key.removesuffix(":spread").removesuffix(":count").partition(":")
            is_about_whole_rows = statistic in ("label rate", "share of repeated rows", "share with features")
            if column not in changed and not (is_about_whole_rows and label_changed):
                carried.whole[key] = value
        carried.reference = self.reference.without(changed)
        if (before.period, before.label) == (shaping.period, shaping.label):
            carried.volumes = self.volumes
        return carried


class Baselines(Record):
    """Those of one model or view, with the most recently accepted last."""

    baselines: list[Baseline] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_single_baseline(cls, note: Any) -> Any:
        """A note may hold one baseline, with its usual keys in the clear."""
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
            del others[1 if others[0] is most_used else 0]
        return Baselines(baselines=[*others, accepted])


def hash_stored_keys(registry: Registry) -> None:
    """Rewrite every note that still has keys in the clear, also those of models and views that are gone."""
    has_settings = notes.c.content["settings"].as_string().is_not(None)
    for row in registry.read(notes.select().where(notes.c.subject.startswith(NOTE_PREFIX), has_settings)):
        Baselines.model_validate(row.content).store(registry, row.subject.removeprefix(NOTE_PREFIX))


def _label_settings(owner: Table | View) -> str:
    if isinstance(owner, View):
        return ""
    return owner.model_dump_json(include={"task", "label", "classes", "label_entities"})
