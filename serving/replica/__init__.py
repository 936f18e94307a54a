"""What a scoring replica holds: loaded versions, their batches, and what it has counted."""
