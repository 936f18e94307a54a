"""The files in a bundle's folder."""

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
ENCODER = "encoder.safetensors"
WARM_STATE = "memory.safetensors"  # the optimizer's state, only in a bundle that a warm start can continue from
LEARNT_ROWS = "learnt.safetensors"  # a hash of each row that it has learnt from, if its split names files
