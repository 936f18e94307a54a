"""Simulated rows of Criteo's shape: 13 heavy-tailed counts and 26 categories, over a million ids in all."""

import numpy as np
import polars as pl

from adloom.trainers.metrics.probability import sigmoid

NUMERIC = [f"n{i}" for i in range(13)]
CATEGORICAL = [f"c{i}" for i in range(26)]
SIZES = [3, 4, 10, 15, 18, 24, 27, 105, 305, 583, 633, 1460, 2173, 3194, 5652, 5683, 12517, 14992, 93145, 142572]
SIZES += [286181, 2202608, 5461306, 7046547, 8351593, 10131227]


def simulate(rows: int, seed: int) -> pl.DataFrame:
    """Every seed draws from the same market."""
    random = np.random.default_rng(seed)
    columns = {}
    logits = np.full(rows, -1.5)
    for index, name in enumerate(NUMERIC):
        values = np.floor(random.lognormal(index % 4, 1.5, rows))
        logits += 0.25 * np.sin(np.log1p(values) * (1 + index % 3) + index)
        columns[name] = (
            pl.Series(np.where(random.random(rows) < 0.03 * index, np.nan, values)).fill_nan(None).cast(pl.Int64)
        )
    effects = []
    for index, (name, size) in enumerate(zip(CATEGORICAL, SIZES, strict=True)):
        ids = (size ** random.random(rows)).astype(np.int64)  # Zipf's law
        effects.append(np.sin(ids * 12.9898 + index))
        columns[name] = "k" + pl.Series(ids * 2654435761 % 2**32).cast(pl.String)
    logits += 0.2 * sum(effects) + 0.3 * sum(effects[i] * effects[i + 4] for i in range(2, 8))
    return pl.DataFrame({"click": (random.random(rows) < sigmoid(logits)).astype(np.int8), **columns})
