"""The code of a user's own backbone: `snapshot.py` reads it once, and `importing.py` runs it from that copy."""
