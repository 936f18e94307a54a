"""The former address of `values/list_text.py`."""

from ..values.list_text import is_in_brackets, looks_printed, plain_lists

__all__ = ["is_in_brackets", "looks_printed", "plain_lists"]
