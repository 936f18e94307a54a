"""Works out which marks a file puts in its numbers."""

import polars as pl

from ...features.settings import Source
from ...features.settings.spelling import NumberMarks
from ...features.values.number_marks import DECIMAL_COMMAS, PLAIN, is_any_number, is_written_as, plain_numbers
from ...features.values.numbers import MISSING_NUMBERS
from ...infra.errors import DataRefused
from .kinds import MOSTLY_DECIMALS, kind_of

_WITH_UNIT = r"^([$€£¥] ?-?[\d.,]+|-?[\d,]*[\d.,]\d ?([%$€£¥]|\p{L}{1,3}))$"  # $1.50, 12.5% or 0.4 USD
_WITH_POINT = r"^[-+]?\d*(\.\d+|(\.\d{3})+)$"
_IP_ADDRESS = r"^\d+(\.\d+){3}$"


def guess_number_marks(sample: pl.DataFrame, source: Source, *, is_delimited: bool) -> dict[str, NumberMarks]:
    """Give the source's `numbers`. A column that reads two ways follows the file's others, or is refused."""
    texts = {text.name: _filled(text) for text in sample.select(pl.col(pl.String))}
    candidates_by_column = {name: _fitting_marks(text, source.path) for name, text in texts.items()}

    # The columns that have a mark, and read only one way, show how the file writes numbers.
    evidence = [
        candidates[0]
        for name, candidates in candidates_by_column.items()
        if len(candidates) == 1 and texts[name].str.contains("[.,]").any()
    ]
    decimal_commas: list[NumberMarks] = [marks for marks in DECIMAL_COMMAS if is_delimited and marks in evidence]
    has_decimal_points = any(marks not in DECIMAL_COMMAS for marks in evidence)

    marks_by_column: dict[str, NumberMarks] = {}
    for name, candidates in candidates_by_column.items():
        if not candidates:
            continue
        # Without evidence, 4.387 is plain, except between the semicolons that go with decimal commas.
        is_plain_by_default = candidates[0] == PLAIN and source.separator != ";"
        if len(candidates) == 1:
            marks_by_column[name] = candidates[0]
        elif decimal_commas and not has_decimal_points:
            marks_by_column[name] = "1.234,5"
        elif not decimal_commas and (has_decimal_points or is_plain_by_default):
            marks_by_column[name] = candidates[0]
        else:
            raise _unclear(texts[name], source.path, "where the mark may be for decimals or thousands")

    if decimal_commas:
        return _beside_decimal_commas(texts, marks_by_column, usual_marks=decimal_commas[0])
    return {name: marks for name, marks in marks_by_column.items() if marks != PLAIN}


def _beside_decimal_commas(
    texts: dict[str, pl.Series], marks_by_column: dict[str, NumberMarks], usual_marks: NumberMarks
) -> dict[str, NumberMarks]:
    """Say what a point means in each column that has one. Whole numbers may yet get one, when they pass 999."""
    stated: dict[str, NumberMarks] = {}
    for name, text in texts.items():
        marks = marks_by_column.get(name)
        if marks not in (None, PLAIN):
            stated[name] = marks
        elif text.str.contains(_WITH_POINT).any():
            stated[name] = PLAIN
        elif marks and kind_of(text) == "numeric":
            stated[name] = usual_marks
    return stated


def _filled(text: pl.Series) -> pl.Series:
    """Keep the values that would not be missing in a column of numbers."""
    text = text.drop_nulls().str.strip_chars()
    return text.filter(~text.str.to_lowercase().is_in(MISSING_NUMBERS))


def _fitting_marks(text: pl.Series, place: str) -> list[NumberMarks]:
    """List the ways of writing numbers that fit a column, one for each distinct result. Words have none."""
    if text.is_empty() or text.str.contains(_IP_ADDRESS).all():
        return []
    if text.str.contains(_WITH_UNIT).all() and text.str.contains(r"\d[.,]\d|[%$€£¥]").any():
        raise DataRefused(f"{_example(text, place)}, a number with a unit. Save plain numbers, or --drop it.")
    written = text.filter(is_any_number(text))
    if len(written) < MOSTLY_DECIMALS * len(text):
        return []
    candidates: list[NumberMarks] = [PLAIN, "1,234.5", "1.234,5", "1'234.5"]
    if written.str.contains(r"\s").any():
        candidates = ["1 234,5"]
    plain_by_marks: dict[NumberMarks, pl.Series] = {}
    for marks in candidates:
        if is_written_as(marks, written).all():
            plain = plain_numbers(marks, written).values
            if not any(plain.equals(other) for other in plain_by_marks.values()):
                plain_by_marks[marks] = plain
    if not plain_by_marks:
        raise _unclear(written, place, "among numbers that are written another way")
    return list(plain_by_marks)


def _unclear(text: pl.Series, place: str, doubt: str) -> DataRefused:
    return DataRefused(
        f"{_example(text, place)}, {doubt}. Save plain numbers, or --drop it and then add it by hand, "
        f'with the source\'s `numbers: {{{text.name}: "1.234,5"}}` or "1,234.5".'
    )


def _example(text: pl.Series, place: str) -> str:
    longest = text[text.str.len_chars().arg_max() or 0]
    return f'{place}: column "{text.name}" holds values such as "{longest}"'
