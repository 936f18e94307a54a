"""Metrics of scores against labels, in NumPy."""
