"""The files in a bundle's folder."""

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder.safetensors"
WARM_STATE = "memory.safetensors"  # the optimizer's state, only in a bundle that a warm start can continue from
LEARNT_ROWS = "learnt.safetensors"  # a hash of each row that it has learnt from, if its split names files
HISTORY = "history.safetensors"  # what its ids have done lately, if its recipe has a history

# A version that went on to learn its holdout also keeps the network that the gate checked on that holdout.
CHECKED_WEIGHTS = "checked-weights.safetensors"
CHECKED_ENCODER = "checked-encoder.safetensors"

OPTIONAL_FILES = (WARM_STATE, LEARNT_ROWS, HISTORY, CHECKED_WEIGHTS, CHECKED_ENCODER)  # in the checksum's order
