"""The step of `TouchedRows` on a CPU, in two passes that never build a gradient for each occurrence.

A batch of 4,096 rows, 18 fields and 1,098 labels would have 320 MB of those.
"""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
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
    width = np.uint64(table.shape[1])  # unsigned indices spare Numba its check for negative ones
    for i in range(len(ids)):
        row, source, scale = np.uint64(ids[i]), np.uint64(sources[i]), scales[i]
        penalty = strengths[row] * shares[row]
        plain = total = np.float32(0)
        for column in range(width):
            own = scale * gradients[source, column]
            plain += own * own
            own += penalty * table[row, column]
            total += own * own
        information[row] += plain
        squares[row] += total / np.float32(width)
        pending[row] += penalty
    for i in range(len(ids)):
        row, source = np.uint64(ids[i]), np.uint64(sources[i])
        step = np.float32(rate) / np.sqrt(squares[row] + np.float32(epsilon))
        # An id's first occurrence carries the penalty of them all, while the row is still the old one.
        kept, size = np.float32(1) - step * pending[row], step * scales[i]
        pending[row] = 0
        for column in range(width):
            table[row, column] = table[row, column] * kept - size * gradients[source, column]
