"""The conversion of stored coordinates to codes, and the bound on the distance that this adds.

A coordinate is scaled to *steps*, rounded, and reflected into the range of a code. Reflecting
increases no distance. So if two points are R steps apart, and rounding moves them by a and b, their
codes are at most R + a + b apart.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.codes.products import LONG_BITS, SHORT_BITS, pack_header
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_uint64
from dbscan_gpu_kernels.cpu.lanes import ALL_LANES, LANES, compare_equal, load_lanes
from dbscan_gpu_kernels.cpu.memory import allocate_aligned_arrays, allocate_stack_array
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

CODES_PER_LANE = {LONG_BITS: 2, SHORT_BITS: 4}

# With more axes in a chunk, the 16-bit sums of short codes would often overflow.
MAX_CHUNK_AXES = 32

# In steps. It covers the rounding of the float64 arithmetic, which is below 1e-6 for each axis.
ARITHMETIC_MARGIN = 1e-3

LENGTHS_SIZE = 2 * LANES


class CodeFormat(NamedTuple):
    bits: int
    # A comparison exits after each chunk of this many rows if every pair is already rejected.
    chunk_rows: int
    # A coordinate is `(value - origin[axis]) * scale` steps.
    scale: float
    origin: NDArray[np.float64]


def create_long_format(axis_count: int, scale: float) -> CodeFormat:
    chunk_rows = MAX_CHUNK_AXES // CODES_PER_LANE[LONG_BITS]
    return CodeFormat(LONG_BITS, chunk_rows, scale, np.zeros(axis_count))


class LeafCodes(NamedTuple):
    # (leaves, rows, 16). Each chunk has a header row with each point's terms, then rows of codes.
    values: NDArray[np.int32]
    # (leaves, 16): for each point, the mask of its leaf's points that have the same `values`.
    duplicate_masks: NDArray[np.uint16]
    # By leaf: the mask of the points that have no duplicate in a lower lane.
    distinct_masks: NDArray[np.uint16]
    bits: int
    chunk_rows: int
    # Two points that are R steps apart, with R at least the `radius` of `encode_points`, have a
    # computed half squared distance of at most `(R + margin)^2 / 2 + excess`.
    margin: float
    excess: int


def encode_points(
    points: NDArray[np.float32], code_format: CodeFormat, radius: float, executor: ParallelExecutor
) -> LeafCodes:
    """Return the codes of a tree's `points`, for searches of at least `radius` steps.

    Rounding moves a point by at most E, half the root of the axis count. One that moves by only a
    has a *penalty* of `radius * (E - a)` added to its half squared distances. Two penalties are at
    most `(R + 2E)^2 / 2 - (R + a + b)^2 / 2`, so one threshold serves all pairs.
    """
    leaf_count, axis_count, _ = points.shape
    code_rows = -(-axis_count // CODES_PER_LANE[code_format.bits])
    chunk_count = -(-code_rows // code_format.chunk_rows)
    codes = LeafCodes(
        allocate_aligned_arrays(((leaf_count, code_rows + chunk_count, LANES), np.int32))[0],
        np.empty((leaf_count, LANES), np.uint16),
        np.empty(leaf_count, np.uint16),
        code_format.bits,
        code_format.chunk_rows,
        math.sqrt(axis_count) * (1 + ARITHMETIC_MARGIN),
        # Each of two points rounds up two terms in each chunk, and has a penalty of at least 1.
        2 * chunk_count + 2,
    )
    arguments = points, code_format, float(radius), codes
    executor.run_kernel(_encode_leaves, leaf_count, *arguments, max_item_cost=512 * axis_count)
    return codes


@inline
def _find_duplicates(codes: LeafCodes, leaf: int) -> None:
    values, row_count, distinct_mask = codes.values, codes.values.shape[1], 0
    for lane in range(LANES):
        mask = ALL_LANES
        for row in range(row_count):
            lanes = load_lanes(values, (leaf * row_count + row) * LANES)
            mask &= compare_equal(lanes, values[leaf, row, lane])
            if mask == 1 << lane:
                break
        codes.duplicate_masks[leaf, lane] = mask
        distinct_mask |= mask & -mask
    codes.distinct_masks[leaf] = distinct_mask


@kernel
def _encode_leaves(
    work_queue: WorkQueue,
    points: NDArray[np.float32],
    code_format: CodeFormat,
    radius: float,
    codes: LeafCodes,
) -> None:
    values = codes.values
    axis_count, (bits, chunk_rows, scale, origin) = points.shape[1], code_format
    code_width, min_code = (8, 0) if bits == SHORT_BITS else (16, -(2**15))
    reflection_bit, code_mask = np.int32(1 << bits), np.int32((1 << bits) - 1)
    chunk_axes, max_error = chunk_rows * 32 // code_width, np.sqrt(axis_count) / 2
    # Over the chunk's codes in the low half of each lane, then in the high half.
    squared_lengths = allocate_stack_array(LENGTHS_SIZE, np.float64)
    squared_errors = allocate_stack_array(LANES, np.float64)
    for leaf in iterate_work_items(work_queue):
        for lane in range(LANES):
            squared_errors[lane] = 0
        # The first chunk comes last, since its header has the penalty.
        for chunk in range((axis_count - 1) // chunk_axes, -1, -1):
            header_row = row = to_uint64(chunk * (chunk_rows + 1))
            for index in range(LENGTHS_SIZE):
                squared_lengths[index] = 0
            for axis in range(chunk * chunk_axes, min((chunk + 1) * chunk_axes, axis_count)):
                shift, axis_origin = axis * code_width & 31, origin[axis]
                row += to_uint64(shift == 0)
                kept_bits = (1 << shift) - 1
                for lane in range(LANES):
                    steps = (points[leaf, axis, lane] - axis_origin) * scale
                    steps = min(max(steps, -1e9), 1e9)
                    error = steps - np.rint(steps)
                    squared_errors[lane] += error * error
                    offset = np.int32(np.int32(np.rint(steps)) - min_code)
                    offset = np.int32(~offset if offset & reflection_bit else offset)
                    code = np.int32((offset & code_mask) + min_code)
                    squared_lengths[(shift & 16) + lane] += np.float64(code) * code
                    kept = values[leaf, row, lane] & kept_bits
                    values[leaf, row, lane] = kept | np.int32(code << shift)
            for lane in range(LANES):
                low_term = int(squared_lengths[lane]) + 1 >> 1
                high_term = int(squared_lengths[LANES + lane]) + 1 >> 1
                if not chunk:
                    low_term += int(radius * max(max_error - np.sqrt(squared_errors[lane]), 0)) + 1
                values[leaf, header_row, lane] = pack_header(bits, low_term, high_term, not chunk)
        _find_duplicates(codes, leaf)
