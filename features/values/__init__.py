"""How a value of any type becomes a number, a list, a time or a label. Keys are in `features/keys.py`."""
