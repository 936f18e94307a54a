"""Reads a source into typed batches of rows.

A row goes through these, in order: `places` finds the source's files, `file_formats` reads the columns that they store,
`reading.py` renames them, derives others with `sql` and gives each its type, and `snapshot.py` keeps the result for the
later steps of a run.
"""
