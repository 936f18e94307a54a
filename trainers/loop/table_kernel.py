"""The step of `TouchedRows` on a CPU, in two passes that never build a gradient for each occurrence.

A batch of 4,096 rows, 18 fields and 1,098 labels would have 320 MB of those.
"""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def update_rows(
    rate: float,
    epsilon: float,
    table: np.ndarray,
    ids: np.ndarray,
    sources: np.ndarray,
    scales: np.ndarray,
    gradients: np.ndarray,
    strengths: np.ndarray,
    shares: np.ndarray,
    information: np.ndarray,
    squares: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Occurrence i of `ids[i]` has the gradient `scales[i] · gradients[sources[i]]`. `pending` is zero outside."""
    width = table.shape[1]
    for i in range(len(ids)):
        row, gradient, penalty = table[ids[i]], gradients[sources[i]], strengths[ids[i]] * shares[ids[i]]
        plain = total = np.float32(0)
        for column in range(width):
            own = scales[i] * gradient[column]
            plain += own * own
            own += penalty * row[column]
            total += own * own
        information[ids[i]] += plain
        squares[ids[i]] += total / width
        pending[ids[i]] += penalty
    for i in range(len(ids)):
        row, gradient, step = table[ids[i]], gradients[sources[i]], rate / np.sqrt(squares[ids[i]] + epsilon)
        # An id's first occurrence carries the penalty of them all, while the row is still the old one.
        kept, size = np.float32(1 - step * pending[ids[i]]), np.float32(step * scales[i])
        pending[ids[i]] = 0
        for column in range(width):
            row[column] = row[column] * kept - size * gradient[column]
