"""Reads one file as the columns that it stores: Parquet, CSV and TSV, JSON Lines, or Extreme Classification text.

Start at `stored_file.py`, which chooses the reader and applies the source's spelling keys.
"""
