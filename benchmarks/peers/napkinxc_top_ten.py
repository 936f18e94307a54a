"""Fits napkinXC's PLT with its defaults, and prints its best time for the top 10 of every test row, on one thread."""

import json
import sys
import timeit
from pathlib import Path

from napkinxc.models import PLT
from scipy import sparse

folder = Path(sys.argv[1])
train, truth, test = (sparse.load_npz(folder / f"{name}.npz") for name in ("train", "labels", "test"))
model = PLT(str(folder / "plt"))
model.fit(train, [row.indices.tolist() for row in truth])
model.set_params(threads=1)
print(json.dumps({"seconds": min(timeit.repeat(lambda: model.predict_proba(test, top_k=10), number=1, repeat=5))}))
