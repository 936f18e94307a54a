"""Reads the rows of a request as a version reads the rows of a file. Start at `reader.py`.

A request has too few rows to repay the cost of a data frame, so its values stay Python objects until they are encoded.
"""
