"""Scoring without a server: frames, files and exports."""
