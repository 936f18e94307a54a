import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from adloom.features.encoding.hashing import hash_column, hash_keys
from adloom.features.values.keys import key_column, key_of

tricky = st.text(alphabet="0127.-e TFrueals\té", max_size=6) | st.sampled_from(["True", "7.0", "007.0", "7.0\n", " "])


@given(
    st.one_of(
        st.lists(kind | st.none(), min_size=1, max_size=8)
        for kind in (tricky, st.floats(), st.integers(-(2**63), 2**63 - 1), st.booleans())
    )
)
def test_files_and_requests_spell_every_key_alike(values):
    assert key_column(pl.Series(values)).to_list() == [key_of(value) for value in values]


def test_seven_is_one_key_and_007_is_another():
    assert {key_of(value) for value in (7, "7", 7.0, "7.0", " 7")} == {"7"}
    assert key_of("007") == "007"


def test_large_ids_never_pass_through_a_float():
    ids = pl.Series([9007199254740993, None, 9007199254740992])
    assert key_column(ids).to_list() == ["9007199254740993", None, "9007199254740992"]


def written_out(key):
    value = 0xCBF29CE484222325
    for byte in key.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


@given(st.lists(st.text(max_size=20) | st.none(), max_size=8))
def test_the_hash_is_the_documented_one_for_columns_and_for_requests(keys):
    expected = [written_out(key) if key else 0 for key in keys]
    assert hash_keys(keys).tolist() == expected
    assert hash_column(pl.Series(["cut off", *keys], dtype=pl.String)[1:]).tolist() == expected
