"""`adloom init`: guesses about a source, written into the project file so that nothing is guessed at run time.

`inspection.py` makes the guesses into a `Draft`, with one file for each kind of guess, and `writing.py` writes it.
"""
