"""Spatial ordering of points: by group, then by Hilbert index, then by k-d splitting.

Each point is one int64, with its sort key above its row, so that sorting moves a single array.
"""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.hilbert import MAX_CURVE_COLUMNS, HilbertCurve, fit_hilbert_curve
from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_index, to_uint64
from dbscan_gpu_kernels.cpu.kd_split import MIN_SERIAL_RUN, split_runs
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    and_lanes,
    enumerate_lanes,
    fill_lanes,
    load_lanes,
    load_padded_lanes,
    or_lanes,
    shift_lanes_left,
    shift_lanes_right,
    store_lanes,
    widen_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.radix_sort import sort_into_leaves
from dbscan_gpu_kernels.cpu.rows import (
    PointSource,
    build_point_source,
    read_coordinate,
    sample_rows,
    sort_columns_by_variance,
)
from dbscan_gpu_kernels.cpu.threads import STREAMING_ITEM_COST, ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

BATCH_SIZE = 256
BATCH_CELLS = MAX_CURVE_COLUMNS * BATCH_SIZE
# A curve has at most 63 // 5 steps.
BATCH_ENTRIES = 13 * BATCH_SIZE

# Keys are no longer than this if their cells are then smaller than half the search radius.
SHORT_KEY_BITS = 36

# The product of row count and thread count above which an input is large.
LARGE_INPUT_SIZE = 1 << 19


def compute_spatial_order(
    space: Space,
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    group_count: int,
    executor: ParallelExecutor,
) -> tuple[NDArray[np.uint64], int]:
    """Return the sorted keys, and the mask that extracts the row from a key."""
    row_count, column_count = space.points.shape
    source = build_point_source(space.points, space.lengths, space.groups)
    row_bits = (row_count - 1).bit_length()
    is_large = row_count * executor.thread_count > LARGE_INPUT_SIZE
    if column_count <= MAX_CURVE_COLUMNS or is_large or group_count > 1:
        group_bits = (group_count - 1).bit_length()
        key_bits = 63 - row_bits - group_bits
        columns = list(range(column_count))
        if column_count > MAX_CURVE_COLUMNS:
            # K-d splitting orders high-dimensional points better, but its first splits are serial.
            columns = sort_columns_by_variance(space)[:MAX_CURVE_COLUMNS].tolist()
            key_bits = min(key_bits, MAX_CURVE_COLUMNS) if is_large else 0
            low, high = low[columns], high[columns]
        curve = fit_hilbert_curve(low, high, None, min(key_bits, SHORT_KEY_BITS))
        if curve.scale * space.radius < 2:
            # For few points, k-d splitting is fast even if outliers enlarge the grid.
            sample = sample_rows(space, 256)[:, columns] if row_count > MIN_SERIAL_RUN else None
            curve = fit_hilbert_curve(low, high, sample, key_bits)
        keys = np.empty(row_count + -row_count % LANES, np.int64)
        executor.run_kernel(
            _compute_keys,
            -(-row_count // BATCH_SIZE),
            *(source, tuple(columns), curve, row_count, row_bits, keys),
            max_item_cost=16 * STREAMING_ITEM_COST,
        )
        key_bits = group_bits + curve.steps * curve.step_bits * len(columns)
        keys, runs = sort_into_leaves(keys[:row_count], key_bits, row_bits, executor)
    else:
        keys = np.arange(row_count, dtype=np.int64)
        runs = np.array([[0, row_count]])
    row_mask = (1 << row_bits) - 1
    unsigned_keys = keys.view(np.uint64)
    if len(runs):
        split_runs(source, unsigned_keys, row_mask, runs, executor)
    return unsigned_keys, row_mask


@kernel
def _compute_keys(
    work_queue: WorkQueue,
    source: PointSource,
    columns: tuple[int, ...],
    curve: HilbertCurve,
    total_row_count: int,
    row_bits: int,
    keys: NDArray[np.int64],
) -> None:
    """`columns` is a tuple, so that the loops over it are unrolled."""
    origins = allocate_stack_array(BATCH_CELLS, np.float64)
    row_cells = allocate_stack_array(BATCH_CELLS, np.int32)
    axis_cells = allocate_stack_array(BATCH_CELLS, np.int32)
    table_indices = allocate_stack_array(BATCH_SIZE, np.int32)
    # The initial entry, then that of each step.
    entries = allocate_stack_array(BATCH_ENTRIES, np.uint16)
    column_count = len(columns)
    last_cell = (1 << curve.steps * curve.step_bits) - 1.0
    digit_bits = column_count * curve.step_bits
    axis_mask, digit_mask = (1 << curve.step_bits) - 1, (1 << digit_bits) - 1
    for offset in range(BATCH_SIZE):
        entries[offset] = 0
        for axis in range(column_count):
            origins[offset * column_count + axis] = curve.origin[axis]

    # Short loops over a batch vectorise; one long dependency chain per point would not.
    for batch in iterate_work_items(work_queue):
        first_row = batch * BATCH_SIZE
        row_count = min(BATCH_SIZE, total_row_count - first_row)
        if column_count == source.column_count and not source.lengths.size:
            start, size = first_row * column_count, row_count * column_count
            # Within one loop, this choice would become slow masked loads.
            if source.float64_values.size:
                for index in range(size):
                    value = source.float64_values[to_uint64(start + index)] - origins[index]
                    row_cells[index] = _clamp_cell(value * curve.scale, last_cell)
            else:
                for index in range(size):
                    value = source.float32_values[to_uint64(start + index)] - origins[index]
                    row_cells[index] = _clamp_cell(value * curve.scale, last_cell)
        else:
            for offset in range(row_count):
                for axis in range(column_count):
                    value = read_coordinate(source, first_row + offset, columns[axis])
                    cell = _clamp_cell((value - origins[axis]) * curve.scale, last_cell)
                    row_cells[offset * column_count + axis] = cell
        for offset in range(BATCH_SIZE):
            for axis in range(column_count):
                axis_cells[axis * BATCH_SIZE + offset] = row_cells[offset * column_count + axis]

        for step in range(curve.steps):
            shift = (curve.steps - 1 - step) * curve.step_bits
            for start in range(0, BATCH_SIZE, LANES):
                indices = fill_lanes(0)
                for axis in range(column_count):
                    cells = load_lanes(axis_cells, axis * BATCH_SIZE + start)
                    digits = and_lanes(shift_lanes_right(cells, shift), axis_mask)
                    indices = or_lanes(shift_lanes_left(indices, curve.step_bits), digits)
                states = and_lanes(load_lanes(entries, step * BATCH_SIZE + start), ~digit_mask)
                store_lanes(table_indices, start, or_lanes(indices, states))
            for offset in range(BATCH_SIZE):
                entry = curve.table[to_index(table_indices[offset])]
                entries[to_uint64((step + 1) * BATCH_SIZE + offset)] = entry

        for start in range(0, row_count, LANES):
            rows = enumerate_lanes(first_row + start)
            lanes = widen_lanes(fill_lanes(0))
            if source.groups.size:
                lanes = widen_lanes(load_padded_lanes(source.groups, first_row + start, 0))
            for step in range(curve.steps):
                digits = and_lanes(load_lanes(entries, (step + 1) * BATCH_SIZE + start), digit_mask)
                lanes = or_lanes(shift_lanes_left(lanes, digit_bits), digits)
            store_lanes(keys, first_row + start, or_lanes(shift_lanes_left(lanes, row_bits), rows))


@inline
def _clamp_cell(cell: float, last_cell: float) -> np.int32:
    cell = cell if cell > 0 else 0.0
    return np.int32(cell if cell < last_cell else last_cell)
