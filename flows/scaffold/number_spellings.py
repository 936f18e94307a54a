"""Works out which marks a file puts in its numbers."""

import polars as pl

from ...features.settings import Source
from ...features.settings.spelling import NumberMarks
from ...features.values.number_marks import DECIMAL_COMMAS, PLAIN, is_any_number, is_written_as, plain_numbers
from ...features.values.numbers import MISSING_NUMBERS
from ...infra.errors import DataRefused
from .kinds import MOSTLY_DECIMALS, kind_of

_WITH_UNIT = r"^([$€£¥] ?-?[\d.,]+|-?[\d,]*[\d.,]\d ?([%$€£¥]|\p{L}{1,3}))$"
_IP_ADDRESS = r"^\d+(\.\d+){3}$"


def number_spellings(sample: pl.DataFrame, source: Source, is_delimited: bool) -> dict[str, NumberMarks]:
    """Give the source's `numbers`. A column that reads two ways follows the file's others, or is refused."""
    texts = {text.name: _filled(text) for text in sample.select(pl.col(pl.String))}
    readings = {name: _readings(text, source.path) for name, text in texts.items()}
    # What the columns that read only one way say about the file.
    shown = [own[0] for name, own in readings.items() if len(own) == 1 and texts[name].str.contains("[.,]").any()]
    with_commas: list[NumberMarks] = [marks for marks in DECIMAL_COMMAS if is_delimited and marks in shown]
    has_points = any(marks not in DECIMAL_COMMAS for marks in shown)

    spelled: dict[str, NumberMarks] = {}
    for name, own in readings.items():
        if len(own) == 1:
            spelled[name] = own[0]
        elif own and with_commas and not has_points:
            spelled[name] = "1.234,5"
        elif own and not with_commas and (has_points or (own[0] == PLAIN and source.separator != ";")):
            spelled[name] = own[0]
        elif own:
            raise _unclear(texts[name], source.path, "where the mark may be for decimals or thousands")
    if not with_commas:
        return {name: marks for name, marks in spelled.items() if marks != PLAIN}
    return _beside_decimal_commas(texts, spelled, with_commas[0])


def _beside_decimal_commas(
    texts: dict[str, pl.Series], spelled: dict[str, NumberMarks], usual: NumberMarks
) -> dict[str, NumberMarks]:
    """Say what a point means in each column that has one. Whole numbers may yet get one, when they pass 999."""
    stated: dict[str, NumberMarks] = {}
    for name, text in texts.items():
        marks = spelled.get(name)
        if marks not in (None, PLAIN):
            stated[name] = marks
        elif text.str.contains(r"^[-+]?\d*(\.\d+|(\.\d{3})+)$").any():
            stated[name] = PLAIN
        elif marks and kind_of(text) == "numeric":
            stated[name] = usual
    return stated


def _filled(text: pl.Series) -> pl.Series:
    text = text.drop_nulls().str.strip_chars()
    return text.filter(~text.str.to_lowercase().is_in(MISSING_NUMBERS))


def _readings(text: pl.Series, place: str) -> list[NumberMarks]:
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
    results: dict[NumberMarks, pl.Series] = {}
    for marks in candidates:
        if is_written_as(marks, written).all():
            plain, _ = plain_numbers(marks, written)
            if not any(plain.equals(other) for other in results.values()):
                results[marks] = plain
    if not results:
        raise _unclear(written, place, "among numbers that are written another way")
    return list(results)


def _unclear(text: pl.Series, place: str, doubt: str) -> DataRefused:
    return DataRefused(
        f"{_example(text, place)}, {doubt}. Save plain numbers, or --drop it and then add it by hand, "
        f'with the source\'s `numbers: {{{text.name}: "1.234,5"}}` or "1,234.5".'
    )


def _example(text: pl.Series, place: str) -> str:
    longest = text[text.str.len_chars().arg_max() or 0]
    return f'{place}: column "{text.name}" holds values such as "{longest}"'
