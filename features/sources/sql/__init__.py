"""The SQL of a source's `derive` and `where`: a formula, the types in which it sees columns, and its uses of them."""
