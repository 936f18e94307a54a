"""`adloom init`: guesses about a file, written down so that nothing is guessed at run time."""
