"""K-d tree ordering of runs of points: slower than Hilbert, but for any dimension and scale."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import LANE_BITS
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, prefetch
from dbscan_gpu_kernels.cpu.rows import PointSource
from dbscan_gpu_kernels.cpu.split_selection import (
    MAX_COLUMNS,
    NO_SPLIT,
    OBLIQUE_SPLIT,
    project_row,
    select_split,
)
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# One thread splits a run of up to `serial_run_size` points completely, depth first and so mostly in
# cache. A longer run is split once, and its halves become work items. `serial_run_size` grows with
# the input, within these bounds.
MIN_SERIAL_RUN, MAX_SERIAL_RUN = 1 << 12, 1 << 18

SIGN_BIT = np.uint64(1 << 63)

# A key has this many bits of a hash of the point between its coordinate and its row. Ties broken by
# row would scatter duplicates over both halves, so that no box of categorical data ever shrinks.
HASH_BITS = 12
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Small enough to tilt no split noticeably. In discrete data, many points tie with the median.
TIE_WEIGHT = 2.0**-12

PREFETCH_ROWS = 24


def split_runs(
    source: PointSource,
    keys: NDArray[np.uint64],
    row_mask: int,
    runs: NDArray[np.int64],
    executor: ParallelExecutor,
) -> None:
    """Reorder `keys` within each (start, stop) run, overwriting all bits outside `row_mask`."""
    serial_run_size = min(
        max(len(keys) // (8 * executor.thread_count), MIN_SERIAL_RUN), MAX_SERIAL_RUN
    )
    needs_hashes = True
    while len(runs):
        halves = np.zeros((len(runs), 2, 2), np.int64)
        arguments = source, keys, np.uint64(row_mask), runs, serial_run_size, needs_hashes, halves
        executor.run_kernel(
            _split_runs,
            len(runs),
            *arguments,
            max_item_cost=256 * serial_run_size * source.column_count,
        )
        runs, needs_hashes = halves[halves[:, :, 1] > 0], False


@kernel
def _split_runs(
    work_queue: WorkQueue,
    source: PointSource,
    keys: NDArray[np.uint64],
    row_mask: np.uint64,
    runs: NDArray[np.int64],
    serial_run_size: int,
    needs_hashes: bool,
    halves: NDArray[np.int64],
) -> None:
    stops = allocate_stack_array(64, np.int64)
    direction = allocate_stack_array(MAX_COLUMNS, np.float32)
    hash_weights = allocate_stack_array(MAX_COLUMNS, np.float32)
    state = HASH_MULTIPLIER
    for column in range(min(source.column_count, MAX_COLUMNS)):
        state *= HASH_MULTIPLIER
        hash_weights[column] = (state >> np.uint64(40)) * 2.0**-36
    for run_index in iterate_work_items(work_queue):
        start, stops[0], depth = runs[run_index, 0], runs[run_index, 1], 1
        has_hashes = not needs_hashes
        while depth:
            stop = stops[depth - 1]
            middle = _find_aligned_split(start, stop)
            column = second_column = NO_SPLIT
            if middle:
                column, second_column = select_split(source, keys, row_mask, start, stop, direction)
            if column == NO_SPLIT:
                start, depth = stop, depth - 1
                continue

            if not has_hashes:
                has_hashes = True
                for position in range(start, stop):
                    row = keys[position] & row_mask
                    value = np.float64(project_row(source, to_int64(row), hash_weights))
                    point_hash = value.view(np.uint64) * HASH_MULTIPLIER >> np.uint64(
                        64 - HASH_BITS
                    )
                    keys[position] = point_hash * (row_mask + np.uint64(1)) | row

            if column == OBLIQUE_SPLIT:
                origin = project_row(source, to_int64(keys[start] & row_mask), direction)
                for position in range(start, stop):
                    key = keys[to_uint64(position)]
                    offset = project_row(source, to_int64(key & row_mask), direction) - origin
                    keys[to_uint64(position)] = _replace_offset(key, offset, row_mask)
            elif source.float64_values.size:
                _write_offsets(
                    source,
                    source.float64_values,
                    keys,
                    row_mask,
                    start,
                    stop,
                    column,
                    second_column,
                )
            else:
                _write_offsets(
                    source,
                    source.float32_values,
                    keys,
                    row_mask,
                    start,
                    stop,
                    column,
                    second_column,
                )
            _partition_keys(keys, start, middle, stop)

            if stop - start > serial_run_size:
                halves[run_index, 0, 0], halves[run_index, 0, 1] = start, middle
                halves[run_index, 1, 0], halves[run_index, 1, 1] = middle, stop
                break
            stops[depth] = middle
            depth += 1


@inline
def _replace_offset(key: np.uint64, offset: float, row_mask: np.uint64) -> np.uint64:
    """Return `key` with the leading bits of `offset`, in an encoding that keeps their order.

    An offset is relative to one of the run's points, so that those bits differ between points.
    """
    kept_mask = row_mask << np.uint64(HASH_BITS) | np.uint64(2**HASH_BITS - 1)
    bits = np.float64(offset).view(np.uint64)
    ordered_bits = ~bits if bits >= SIGN_BIT else bits | SIGN_BIT
    return ordered_bits & ~kept_mask | key & kept_mask


@inline
def _write_offsets(
    source: PointSource,
    values: NDArray[Any],
    keys: NDArray[np.uint64],
    row_mask: np.uint64,
    start: int,
    stop: int,
    column: int,
    second_column: int,
) -> None:
    """Order `keys[start:stop]` by `column` of `values`, and ties by `second_column`."""
    origin = 0.0
    for position in range(start, stop):
        next_row = to_int64(keys[to_uint64(min(position + PREFETCH_ROWS, stop - 1))] & row_mask)
        prefetch(values, next_row * source.column_count + column)
        key = keys[to_uint64(position)]
        row = to_int64(key & row_mask)
        value = TIE_WEIGHT * values[to_uint64(row * source.column_count + second_column)]
        value += values[to_uint64(row * source.column_count + column)]
        if source.lengths.size:
            value /= source.lengths[to_uint64(row)]
        origin = value if position == start else origin
        keys[to_uint64(position)] = _replace_offset(key, value - origin, row_mask)


@inline
def _find_aligned_split(start: int, stop: int) -> int:
    """Return the highest-level node boundary inside a run, or 0 if the run is within one leaf."""
    shift = LANE_BITS
    if start >> shift == stop - 1 >> shift:
        return 0
    while start >> shift + 1 != stop - 1 >> shift + 1:
        shift += 1
    return stop - 1 >> shift << shift


@inline
def _partition_keys(keys: NDArray[np.uint64], start: int, middle: int, stop: int) -> None:
    """Partition `keys[start:stop]` at `middle` by quickselect. Keys are distinct by their rows."""
    seed = start
    while start < middle < stop:
        # The median of three pseudo-random keys, so that no input order is slow. If the pivot is
        # the minimum key, the iteration makes no progress, but the next one draws other keys.
        seed = seed * 1664525 + 1013904223 & 0xFFFFFFFF
        size = stop - start
        first_key = keys[start + (seed * size >> 32)]
        second_key = keys[start + ((seed * 40503 & 0xFFFFFFFF) * size >> 32)]
        middle_key = keys[middle]
        pivot = max(min(first_key, second_key), min(max(first_key, second_key), middle_key))
        # Swapping unconditionally leaves no branch to mispredict.
        boundary = start
        for position in range(start, stop):
            key = keys[to_uint64(position)]
            keys[to_uint64(position)] = keys[to_uint64(boundary)]
            keys[to_uint64(boundary)] = key
            boundary += key < pivot
        if boundary <= middle:
            start = boundary
        else:
            stop = boundary
