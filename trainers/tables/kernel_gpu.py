# pyright: reportMissingImports=false, reportArgumentType=false
# ruff: noqa: ANN001, ANN202
# Triton reads annotations as instructions, so its kernels have none.
"""The step of `RowAdagrad` on a GPU, as two Triton kernels. CUDA builds of torch bring Triton with them.

A common id occurs thousands of times in a batch, and atomic additions to one address wait for each other. So each
block takes its occurrences from one field, adds up those of the same id, and writes once for each id.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 32  # occurrences
COLUMNS = 32  # of the table, in one block. Triton 3.6 cannot compile a loop over them, so the grid covers them
WARPS = 1
PRECISION = "tf32x3"


def update_rows(
    rate: float,
    epsilon: float,
    table: Tensor,
    ids: Tensor,
    sources: Tensor,
    scales: Tensor,
    gradients: Tensor,
    strengths: Tensor,
    shares: Tensor,
    information: Tensor,
    squares: Tensor,
    *,
    fields: int,
) -> None:
    """Occurrence i of `ids[i]` has the gradient `scales[i] · gradients[sources[i]]`, and is of field `i % fields`."""
    count, width = len(ids), table.shape[1]
    penalized = torch.empty(count, width, device=table.device)
    grid = (triton.cdiv(count, BLOCK * fields) * fields, triton.cdiv(width, COLUMNS))
    sizes = {"count": count, "fields": fields, "width": width, "block": BLOCK, "columns": COLUMNS, "num_warps": WARPS}
    _measure[grid](table, ids, sources, scales, gradients, strengths, shares, information, squares, penalized, **sizes)
    _move[grid](table, ids, penalized, squares, rate, epsilon, precision=PRECISION, **sizes)


@triton.jit
def _occurrences(ids, count, fields, block: tl.constexpr):
    """This block's places and their ids, which pairs of them have one id, and which place is the first of its id."""
    lanes = tl.arange(0, block)
    program = tl.program_id(0).to(tl.int64)
    places = (program // fields * block + lanes) * fields + program % fields
    rows = tl.load(ids + places, places < count, other=-1)
    same = rows[:, None] == rows[None, :]
    first = (tl.min(tl.where(same, lanes[None, :], block), 1) == lanes) & (rows >= 0)
    return places, rows, same, first


@triton.jit(do_not_specialize=["count", "fields"])
def _measure(
    table,
    ids,
    sources,
    scales,
    gradients,
    strengths,
    shares,
    information,
    squares,
    penalized,
    count,
    fields,
    width: tl.constexpr,
    block: tl.constexpr,
    columns: tl.constexpr,
):
    """Write each gradient with its L2 to `penalized`, and add the squared lengths to the sums of its id."""
    places, rows, same, first = _occurrences(ids, count, fields, block)
    present = rows >= 0
    source = tl.load(sources + places, present, other=0)
    scale = tl.load(scales + places, present, other=0.0)
    penalty = tl.load(strengths + rows, present, other=0.0) * tl.load(shares + rows, present, other=0.0)
    column = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    inside = present[:, None] & (column < width)
    gradient = scale[:, None] * tl.load(gradients + source[:, None] * width + column, inside, other=0.0)
    plain = tl.sum(gradient * gradient, 1)
    gradient += penalty[:, None] * tl.load(table + rows[:, None] * width + column, inside, other=0.0)
    total = tl.sum(gradient * gradient, 1)
    tl.store(penalized + places[:, None] * width + column, gradient, inside)
    tl.atomic_add(information + rows, tl.sum(tl.where(same, plain[None, :], 0.0), 1), first, sem="relaxed")
    tl.atomic_add(squares + rows, tl.sum(tl.where(same, total[None, :], 0.0), 1) / width, first, sem="relaxed")


@triton.jit(do_not_specialize=["count", "fields"])
def _move(
    table,
    ids,
    penalized,
    squares,
    rate,
    epsilon,
    count,
    fields,
    width: tl.constexpr,
    block: tl.constexpr,
    columns: tl.constexpr,
    precision: tl.constexpr,
):
    """Take Adagrad's step, now that `squares` holds the whole batch."""
    places, rows, same, first = _occurrences(ids, count, fields, block)
    present = rows >= 0
    step = -rate * tl.rsqrt(tl.load(squares + rows, present, other=1.0) + epsilon)
    column = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    gradient = tl.load(penalized + places[:, None] * width + column, present[:, None] & (column < width), other=0.0)
    summed = tl.dot(same.to(tl.float32), gradient, input_precision=precision)
    addresses = table + rows[:, None] * width + column
    tl.atomic_add(addresses, step[:, None] * summed, first[:, None] & (column < width), sem="relaxed")
