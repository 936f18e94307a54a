"""Other spellings of a field's keys: a CSV's 1 for a Parquet file's `true`, and a request's 1.5 for the decimal 1.50.

Whether two spellings are one value shows only in the field as a whole: "f" may be false or female, and 1.10 may be a
price or a version. So the keys themselves stay as they are written, and the encoder learns the aliases.
"""

import polars as pl

from ..values.booleans import BOOLEAN_KEYS

_DECIMAL = r"^-?\d+\.\d+$"
_SCALES = (*range(1, 19), 38)  # the digits after the point that databases write
_MOST_DECIMALS = 10_000  # in a field. Each has an alias for every scale.


def aliases_of(counted: pl.DataFrame) -> dict[str, str]:
    """Map other spellings to the keys that they mean, from a field's distinct `key`s and the `len` of each.

    >>> aliases = aliases_of(pl.DataFrame({"key": ["true", "false"], "len": [1, 9]}))
    >>> aliases["1"], aliases["f"]
    ('true', 'false')
    """
    if len(counted) <= 2 * len(BOOLEAN_KEYS):
        keys = counted.sort("len", "key", descending=True)["key"].to_list()
        if _are_booleans(set(keys)):
            return _boolean_aliases(keys)
    decimals = counted["key"].filter(counted["key"].str.contains(_DECIMAL))
    return _decimal_aliases(decimals.to_list()) if len(decimals) <= _MOST_DECIMALS else {}


def _are_booleans(keys: set[str]) -> bool:
    """Say whether all keys are booleans. Any but `true` and `false` counts only if its opposite occurs too."""
    words = {word for pair in BOOLEAN_KEYS if keys.issuperset(pair) for word in pair}
    return keys <= words | {"false", "true"}


def _boolean_aliases(commonest_first: list[str]) -> dict[str, str]:
    """Map every spelling of false, and of true, to the one that the field has most often."""
    aliases = {}
    for spellings in zip(*BOOLEAN_KEYS, strict=True):
        usual = next((key for key in commonest_first if key in spellings), None)
        if usual:
            aliases |= {spelling: usual for spelling in spellings if spelling != usual}
    return aliases


def _decimal_aliases(keys: list[str]) -> dict[str, str]:
    """Map each decimal with more or fewer trailing zeros to the spelling that the field has."""
    by_shortest_spelling = {key.rstrip("0"): key for key in keys}
    if len(by_shortest_spelling) < len(keys):  # a field that has both 1.1 and 1.10 holds versions or codes
        return {}
    aliases = {}
    for shortest, key in by_shortest_spelling.items():
        whole, _, fraction = shortest.partition(".")
        spellings = {shortest, *(f"{whole}.{fraction.ljust(scale, '0')}" for scale in _SCALES)}
        if fraction == "1" and f"{whole}.9" in keys:  # 1.10 may be the version after 1.9
            spellings.discard(f"{whole}.10")
        aliases |= dict.fromkeys(spellings - {key}, key)
    return aliases
