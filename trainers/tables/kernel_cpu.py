"""The step of `RowAdagrad` on a CPU, in two passes that never build a gradient for each occurrence.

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
    """Update the table in place. Occurrence i of `ids[i]` has the gradient `scales[i] · gradients[sources[i]]`.

    `pending` sums each id's penalties between the two passes, and is all zeros before and after.
    """
    width = np.uint64(table.shape[1])  # unsigned indices spare Numba its check for negative ones

    # Add each gradient's squared length to the sums of its id, without and with the penalty.
    for i in range(len(ids)):
        row = np.uint64(ids[i])
        source = np.uint64(sources[i])
        scale = scales[i]
        penalty = strengths[row] * shares[row]
        plain_square = np.float32(0)
        penalized_square = np.float32(0)
        for column in range(width):
            gradient = scale * gradients[source, column]
            plain_square += gradient * gradient
            gradient += penalty * table[row, column]
            penalized_square += gradient * gradient
        information[row] += plain_square
        squares[row] += penalized_square / np.float32(width)
        pending[row] += penalty

    # Take Adagrad's step, now that `squares` holds the whole batch.
    for i in range(len(ids)):
        row = np.uint64(ids[i])
        source = np.uint64(sources[i])
        step = np.float32(rate) / np.sqrt(squares[row] + np.float32(epsilon))
        # An id's first occurrence carries the penalty of them all, while the row is still the old one.
        shrinkage = np.float32(1) - step * pending[row]
        scaled_step = step * scales[i]
        pending[row] = 0
        for column in range(width):
            table[row, column] = table[row, column] * shrinkage - scaled_step * gradients[source, column]
