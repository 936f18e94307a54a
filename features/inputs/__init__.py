"""How each kind of input is read, from a column and from a request. There is one file for each kind.

The kinds are registered in `features/settings/kinds.py`.
"""

from .reader import InputReader, reader_of

__all__ = ["InputReader", "reader_of"]
