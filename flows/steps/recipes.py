"""The recipe of the version that a run trains, and what the run must read for it and for the stored ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...features.learnt import content_columns
from ...features.recipe import Recipe
from ...features.sources.columns import Column
from ...features.sources.derivation import Derivation
from ...features.sources.raw_values import raw_value_columns
from ...features.sources.reading import SourceFile
from ...features.sources.sql.sql_types import OTHER
from ...features.splits import SplitRule, hash_rule
from ...infra.errors import UsageError
from .sources import declared_columns
from .spec import ModelSpec


def draft_recipe(
    model: ModelSpec, files: Sequence[SourceFile], stored: dict[int, Recipe], split_like: ModelSpec | None
) -> Recipe:
    """Fix the types in which the source's SQL sees its columns, and the key of a split by hash."""
    derivation = files[0].fitted_derivation()
    first_file = replace(files[0], derivation=derivation)
    champion = stored.get(model.registry.aliases_of(model.name).champion or 0)
    earlier_rule = champion and _rule_to_keep(champion, first_file, derivation)
    split_model = split_like or model
    rule = hash_rule(split_model.table, split_model.views, earlier_rule)
    if split_like and not rule.key_derivation:
        rule = rule.model_copy(update={"key_derivation": Derivation.of(split_like.table.source)})
    features = {name for view in model.views.values() for name in view.names}
    recipe = Recipe(
        table=model.table,
        views=model.views,
        split=rule.model_copy(update={"stores_rows": model.table.split.names_files}),
        fitted_derivation=derivation,
        ignored_columns=tuple(sorted(features.intersection([*first_file.stored_columns, *first_file.column_names()]))),
    )
    _require_inputs_known_when_serving(model, recipe)
    return recipe


def columns_to_score(model: ModelSpec, recipe: Recipe, current: Derivation) -> list[Column]:
    """List the columns by which a version is scored, and by which the rows that it has seen are known."""
    columns = content_columns(recipe, current) if recipe.split.stores_rows else recipe.input_columns(current)
    return in_snapshot(model, [*columns, *recipe.split_columns(current)])


def in_snapshot(model: ModelSpec, columns: Iterable[Column]) -> list[Column]:
    """Give each column the name under which the run's snapshot holds it."""
    declared = declared_columns(model)
    return [column.among(declared) for column in columns]


def raw_columns(recipe: Recipe, current: Derivation) -> list[Column]:
    """List the columns that keep the raw values of a version's derived inputs, where JSON can hold them."""
    derivation = recipe.input_derivation
    columns = raw_value_columns(derivation, current)
    return [column.among([]) for column in columns if derivation.ingredients[column.name] != OTHER]


def extra_columns(model: ModelSpec, current: Recipe, stored: Iterable[Recipe]) -> list[Column]:
    """List what must be read beside the declared columns."""
    columns = {}
    for recipe in (current, *stored):
        for column in (*columns_to_score(model, recipe, current.derivation), *raw_columns(recipe, current.derivation)):
            columns[column.target] = column
    declared = {column.target for column in declared_columns(model)}
    return [column for target, column in columns.items() if target not in declared]


def _require_inputs_known_when_serving(model: ModelSpec, recipe: Recipe) -> None:
    place = f"models.{model.name}.source.derive"
    label = model.table.label_column
    for name, formula in recipe.input_derivation.formulas.items():
        if formula.reads_the_clock:
            raise UsageError(
                f'{place}: "{name}" reads the clock, so training would see today where serving sees each row\'s own '
                "time. Derive it from the row's timestamp."
            )
        if label in formula.columns:
            raise UsageError(f'{place}: "{name}" is made from the label, "{label}", so no input can come from it.')


def _rule_to_keep(champion: Recipe, file: SourceFile, current: Derivation) -> SplitRule | None:
    """Give the champion's rule, with its key made as it was, while the source has what that takes."""
    if any(map(file.lacks, champion.split_columns(current))):
        return None
    derivation = (champion.split.key_derivation or champion.derivation).making(champion.split.key.names)
    return champion.split.model_copy(update={"key_derivation": derivation})
