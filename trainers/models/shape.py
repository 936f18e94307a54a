"""Everything needed to build a network, before its weights."""

from dataclasses import dataclass

from ..settings import Architecture


@dataclass(frozen=True)
class Shape:
    architecture: Architecture  # with every default filled in
    numeric: tuple[str, ...]  # the names of the numeric fields
    buckets: tuple[int, ...]  # per numeric field
    vocabularies: tuple[int, ...]  # ids per keyed field: categorical fields, then lists
    lists: int
    labels: int
