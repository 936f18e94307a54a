"""The files in a bundle's folder."""

MANIFEST, WEIGHTS, ENCODER = "manifest.json", "weights.safetensors", "encoder.safetensors"
MEMORY = "memory.safetensors"  # only in a bundle that a warm start can continue from
LEARNT_ROWS = "learnt.safetensors"  # a hash of each row that it has learnt from, if its split names files
