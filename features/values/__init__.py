"""The rules by which a value of any type becomes a number, a list, a time or a label.

Files, frames and requests all follow them. Start at `types.py`. The rules for keys are in `keys.py`.
"""
