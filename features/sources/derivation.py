"""The way from a raw row to the columns that a model names: a source's `rename`, and then its `derive`.

Files, frames, requests and the gate all go this way, each version through its own.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ...infra.settings import Section
from ..settings import Source
from .sql.formula import Formula


@dataclass(frozen=True)
class DerivationPlan:
    """How to get some columns from rows that have certain others. All names are those after `rename`."""

    read: tuple[str, ...]  # taken from the rows
    blank: tuple[str, ...]  # optional, and absent from the rows
    formulas: dict[str, Formula]  # computed, in order
    absent: dict[str, str]  # each wanted column that cannot be had, and the raw column that it lacks

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add the computed columns. A row that a formula cannot compute raises `FormulaFailed`."""
        if self.blank:
            frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in self.blank)
        for name, formula in self.formulas.items():
            frame = pl.DataFrame(frame.to_dict() | {name: formula.evaluate(frame)})
        return frame

    def fitted(self, sample: pl.DataFrame) -> DerivationPlan:
        """Give each formula its types, from the rows as that formula finds them."""
        formulas: dict[str, Formula] = {}
        for name, formula in self.formulas.items():
            if formula.types is None:
                formula = formula.fitted(replace(self, formulas=formulas).apply(sample))
            formulas[name] = formula
        return replace(self, formulas=formulas)


class Derivation(Section):
    """A source's `rename`, and the formulas of its `derive` in order. A version stores one, with their types."""

    rename: dict[str, str] = {}  # noqa: RUF012  (pydantic copies defaults)
    formulas: dict[str, Formula] = {}  # noqa: RUF012

    @classmethod
    def of(cls, source: Source, *, is_typed_by_values: bool = False) -> Derivation:
        """Take a source's settings. The formulas have no types until they have seen rows."""
        formulas = {
            name: Formula(sql=sql, is_typed_by_values=is_typed_by_values) for name, sql in source.derive.items()
        }
        return cls(rename=source.rename, formulas=formulas)

    @property
    def ingredients(self) -> dict[str, str | None]:
        """The raw columns that the formulas read, each with the type in which the first of them sees it."""
        types: dict[str, str | None] = {}
        derived: set[str] = set()
        for name, formula in self.formulas.items():
            for column in formula.columns:
                if column not in derived:
                    types.setdefault(column, (formula.types or {}).get(column))
            derived.add(name)
        return types

    def stored_names(self, present: Iterable[str]) -> dict[str, str]:
        """Map each column's name after `rename` to its name in the rows. Rows that have the new name keep both."""
        stored = {name: name for name in present}
        renamed: dict[str, str] = {}
        for old, new in self.rename.items():
            if old in stored and new not in stored:
                renamed.setdefault(new, old)
        return {name: name for name in stored if name not in renamed.values()} | renamed

    def plan(self, wanted: Sequence[str], present: Collection[str], optional: Collection[str] = ()) -> DerivationPlan:
        """Work out how to get the wanted columns from rows that have those `present`.

        Rows that lack a formula's columns may bring its result instead, if that has a name of its own. Under the name
        of a raw column, as in `bid: bid / 100`, a value is always the raw one.
        """
        available = set(present)  # grows with each formula that can be computed
        computable: set[str] = set()
        lacking: dict[str, str] = {}  # each formula that cannot be computed, with the raw column that it lacks
        for name, formula in self.formulas.items():
            missing = [column for column in formula.columns if column not in available]
            if missing and name in present and name not in self.ingredients:
                continue  # the rows bring the result itself
            required = [column for column in missing if column not in optional or column in lacking]
            if required:
                lacking[name] = lacking.get(required[0], required[0])
                available.discard(name)
            else:
                computable.add(name)
                available.add(name)

        formulas, raw_names = self._trace_back([name for name in wanted if name in available], among=computable)
        return DerivationPlan(
            read=tuple(name for name in raw_names if name in present),
            blank=tuple(name for name in raw_names if name not in present),
            formulas=formulas,
            absent={name: lacking.get(name, name) for name in wanted if name not in available},
        )

    def raw_columns(self, wanted: Sequence[str]) -> list[str]:
        """List the raw columns that the wanted ones come from."""
        _, raw_names = self._trace_back(wanted, among=self.formulas)
        return raw_names

    def making(self, wanted: Sequence[str]) -> Derivation:
        """Keep only the renames and the formulas that the wanted columns depend on."""
        formulas, raw_names = self._trace_back(wanted, among=self.formulas)
        rename = {old: new for old, new in self.rename.items() if new in raw_names}
        return Derivation(rename=rename, formulas=formulas)

    def _trace_back(self, wanted: Sequence[str], among: Collection[str]) -> tuple[dict[str, Formula], list[str]]:
        """Give the formulas that lead to the wanted columns, in order, and the columns that they start from."""
        needed = dict.fromkeys(wanted)  # an ordered set, in which a formula's columns replace its result
        last_first: list[str] = []
        for name, formula in reversed(self.formulas.items()):
            if name in needed and name in among:
                last_first.append(name)
                del needed[name]
                needed |= dict.fromkeys(formula.columns)
        return {name: self.formulas[name] for name in reversed(last_first)}, list(needed)
