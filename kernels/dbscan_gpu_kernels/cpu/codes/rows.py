"""16-bit codes for whole rows, which decide most of the candidate pairs that a projection leaves.

A row's codes are its coordinates in units of its own *step*, rounded. That moves it by at most half
the root of the column count, in steps, and so changes its distances by no more.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.codes.instructions import multiply_rows
from dbscan_gpu_kernels.cpu.jit import inline, inline_fastmath, kernel, to_uint64
from dbscan_gpu_kernels.cpu.lanes import LANES
from dbscan_gpu_kernels.cpu.memory import allocate_aligned_arrays
from dbscan_gpu_kernels.cpu.rows import get_readonly_view
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# The length of a row in steps. A code then fits in 16 bits, and a dot product in 32.
ROW_LENGTH = 30_000

# A shorter row takes the step of this length, since its squares may have underflowed.
MIN_LENGTH = 1e-15

# In steps for each column: 0.5 for rounding to a code. The rest covers rounding the product that is
# rounded, which is below 0.002, and the float64 arithmetic of `compare_row_codes`, below 0.001.
MAX_CODE_ERROR = 0.51

ROWS_PER_ITEM = 16

# The results of `compare_row_codes`.
REJECTED, ACCEPTED, UNDECIDED = range(3)


class RowCodes(NamedTuple):
    # (rows, columns), padded with zeros to a multiple of 32 columns.
    codes: NDArray[np.int16]
    # (rows, 2): the step, and the squared length of the codes times the step.
    terms: NDArray[np.float64]
    # The search radius, less and plus the rounding error of the exact predicate.
    accept_radius: float
    reject_radius: float
    # The most that rounding moves a row, in its steps.
    max_error: float


def encode_rows(space: Space, executor: ParallelExecutor) -> RowCodes:
    """Return the codes of `space`, which has magnitudes that `fit_projection` accepts."""
    row_count, column_count = space.points.shape
    padded_count = -(-column_count // (2 * LANES)) * 2 * LANES
    codes, terms = allocate_aligned_arrays(
        ((row_count, padded_count), np.int16), ((row_count, 2), np.float64)
    )
    executor.run_kernel(
        _encode_rows,
        -(-row_count // ROWS_PER_ITEM),
        *(get_readonly_view(space.points), column_count, codes, terms),
        max_item_cost=32 * ROWS_PER_ITEM * column_count,
    )
    if space.lengths is not None:
        terms[:, 0] /= space.lengths
        terms[:, 1] /= space.lengths**2
    error = (column_count + 8) * math.ulp(space.radius)
    max_error = MAX_CODE_ERROR * math.sqrt(column_count)
    return RowCodes(codes, terms, space.radius - error, space.radius + error, max_error)


@inline_fastmath
def _compute_squared_length(values: NDArray[Any], start: int, column_count: int) -> float:
    total = values.dtype.type(0)
    for column in range(column_count):
        value = values[to_uint64(start + column)]
        total += value * value
    return float(total)


@kernel
def _encode_rows(
    work_queue: WorkQueue,
    values: NDArray[Any],
    column_count: int,
    codes: NDArray[np.int16],
    terms: NDArray[np.float64],
) -> None:
    for item in iterate_work_items(work_queue):
        for row in range(item * ROWS_PER_ITEM, min((item + 1) * ROWS_PER_ITEM, len(codes))):
            start = row * column_count
            length = max(np.sqrt(_compute_squared_length(values, start, column_count)), MIN_LENGTH)
            scale = values.dtype.type(ROW_LENGTH / length)
            for column in range(column_count):
                code = np.int32(np.rint(values[to_uint64(start + column)] * scale))
                codes[to_uint64(row), to_uint64(column)] = code
            for column in range(column_count, codes.shape[1]):
                codes[to_uint64(row), to_uint64(column)] = 0
            step = 1 / np.float64(scale)
            terms[row, 0], terms[row, 1] = step, multiply_rows(codes, row, row) * step * step


@inline
def compare_row_codes(row_codes: RowCodes, row: int, other_row: int) -> int:
    """Return ACCEPTED or REJECTED if the codes prove what the exact predicate would return."""
    terms, index, other_index = row_codes.terms, to_uint64(row), to_uint64(other_row)
    step, other_step = terms[index, 0], terms[other_index, 0]
    product = multiply_rows(row_codes.codes, row, other_row) * (2 * step * other_step)
    squared_distance = terms[index, 1] + terms[other_index, 1] - product
    error = row_codes.max_error * (step + other_step)
    low, high = row_codes.accept_radius - error, row_codes.reject_radius + error
    is_accepted = (squared_distance < low * low) & (low > 0)
    return int(is_accepted) + UNDECIDED * int((squared_distance <= high * high) & (not is_accepted))
