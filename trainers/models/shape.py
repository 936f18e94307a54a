"""Everything needed to build a network, before its weights."""

from dataclasses import dataclass

from ...features.rows import Field, names_of
from ..settings import ResolvedArchitecture
from ..user_code.snapshot import CodeSnapshot


@dataclass(frozen=True, kw_only=True)
class Shape:
    architecture: ResolvedArchitecture
    fields: tuple[Field, ...]
    buckets: dict[str, int]  # of each numeric field
    table_sizes: dict[str, int]  # how many ids each table has, in the order in which the tables are stacked
    labels: int
    history: tuple[str, ...] = ()  # the last numeric fields, which hold the history of ids
    ids_with_history: tuple[str, ...] = ()  # categorical fields
    code: CodeSnapshot | None = None  # of the user's own backbone

    @property
    def numeric(self) -> tuple[str, ...]:
        return names_of(self.fields, "numeric")

    @property
    def categorical(self) -> tuple[str, ...]:
        return names_of(self.fields, "categorical")

    @property
    def lists(self) -> tuple[str, ...]:
        return names_of(self.fields, "list")

    @property
    def ids(self) -> int:
        """How many ids all tables have together."""
        return sum(self.table_sizes.values())
