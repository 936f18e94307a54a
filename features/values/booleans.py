"""The words for false and true. Labels, numbers, SQL conditions and the encoder's aliases all take them from here."""

# Each pair is false and then true, in lower case.
BOOLEAN_WORDS = (("0", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
FALSE_WORDS = tuple(false for false, _ in BOOLEAN_WORDS)
TRUE_WORDS = tuple(true for _, true in BOOLEAN_WORDS)

# The pairs as they occur among a field's keys. "True" and "TRUE" do not, because a key spells both as "true".
BOOLEAN_KEYS = (*BOOLEAN_WORDS, ("No", "Yes"), ("NO", "YES"), ("F", "T"), ("N", "Y"))

# The words that count as 0 and 1 in a column of numbers.
BOOLEAN_NUMBERS = {"false": "0", "true": "1"}  # in any case
POSTGRES_BOOLEAN_NUMBERS = {"f": "0", "t": "1"}  # only in lower case: a table's T or F may well mean something else
