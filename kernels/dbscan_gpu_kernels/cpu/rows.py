"""Access to the caller's points: their coordinates, bounds and lengths."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    Lanes,
    add_floats,
    blend_lanes,
    compare_greater,
    divide_floats,
    enumerate_lanes,
    extract_lane,
    gather_floats,
    multiply_floats,
)
from dbscan_gpu_kernels.cpu.memory import prefetch
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.variants import call_kernel
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items
from dbscan_gpu_kernels.errors import NonFiniteError

# The number of values in one work item of a streaming pass.
CHUNK_SIZE = 1 << 14


class PointSource(NamedTuple):
    """The points as kernels read them. Unused arrays are empty, so one variant covers all."""

    float32_values: NDArray[np.float32]
    float64_values: NDArray[np.float64]
    lengths: NDArray[np.float64]
    groups: NDArray[np.int32]
    column_count: int


def get_readonly_view(array: NDArray[Any]) -> NDArray[Any]:
    """Return a flat read-only view: Numba compiles separately for writable arrays."""
    view = array.ravel()
    view.setflags(write=False)
    return view


_NO_FLOAT32_VALUES, _NO_FLOAT64_VALUES, _NO_GROUPS = (
    get_readonly_view(np.empty(0, dtype)) for dtype in ("f4", "f8", "i4")
)


def build_point_source(
    points: NDArray[Any], lengths: NDArray[Any] | None = None, groups: NDArray[Any] | None = None
) -> PointSource:
    values = get_readonly_view(points)
    return PointSource(
        values if values.itemsize == 4 else _NO_FLOAT32_VALUES,
        values if values.itemsize == 8 else _NO_FLOAT64_VALUES,
        _NO_FLOAT64_VALUES if lengths is None else get_readonly_view(lengths),
        _NO_GROUPS if groups is None else get_readonly_view(groups),
        points.shape[1],
    )


@inline
def read_coordinate(source: PointSource, row: int, column: int) -> float:
    index = to_uint64(row * source.column_count + column)
    value: float = (
        source.float64_values[index] if source.float64_values.size else source.float32_values[index]
    )
    return value / source.lengths[row] if source.lengths.size else value


@inline
def gather_coordinates(source: PointSource, rows: Lanes, column: int) -> Lanes:
    """Return `read_coordinate` for each of 16 rows."""
    if source.float64_values.size:
        values = gather_floats(source.float64_values, rows, source.column_count, column)
    else:
        values = gather_floats(source.float32_values, rows, source.column_count, column)
    if source.lengths.size:
        return divide_floats(values, gather_floats(source.lengths, rows, 1, 0))
    return values


@inline
def prefetch_row(source: PointSource, row: int) -> None:
    """Prefetch the first and last values of `row`, which covers a low-dimensional row."""
    for index in (row * source.column_count, (row + 1) * source.column_count - 1):
        if source.float64_values.size:
            prefetch(source.float64_values, index)
        else:
            prefetch(source.float32_values, index)


def sample_rows(space: Space, sample_size: int) -> NDArray[np.float64]:
    """Return the coordinates of about `sample_size` evenly spaced rows."""
    # An odd stride avoids aliasing with a power-of-two period in the data.
    selection = slice(None, None, len(space.points) // sample_size | 1)
    sample: NDArray[np.float64] = space.points[selection].astype(np.float64)
    return sample if space.lengths is None else sample / space.lengths[selection, None]


def sort_columns_by_variance(space: Space) -> NDArray[np.intp]:
    """Return the column indices in order of decreasing sample variance."""
    with np.errstate(all="ignore"):
        return np.argsort(-sample_rows(space, 256).var(axis=0))


def compute_bounds(
    space: Space, executor: ParallelExecutor
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's minimum and maximum; raise `NonFiniteError` for NaN or infinity."""
    points = space.points
    column_count = points.shape[1]
    # Process several rows at once, so that low-dimensional data fills the vector registers too.
    vector_width = column_count * (32 if column_count < 64 else 1)
    # Each chunk stores its own bounds, so a large input uses larger chunks.
    chunk_size = vector_width * max(
        CHUNK_SIZE // vector_width,
        min(points.size // vector_width // (16 * executor.thread_count), 2**14),
        1,
    )
    chunk_count = -(-points.size // chunk_size)
    chunk_bounds = np.empty((2, chunk_count, vector_width), points.dtype)
    executor.run_kernel(
        _compute_chunk_bounds,
        chunk_count,
        get_readonly_view(points),
        chunk_size,
        column_count,
        chunk_bounds,
        max_item_cost=32 * chunk_size,
    )
    low, high = np.empty(column_count), np.empty(column_count)
    call_kernel(_merge_chunk_bounds, (chunk_bounds, low, high))
    if not all(map(math.isfinite, low.tolist() + high.tolist())):
        raise NonFiniteError(_find_non_finite_row(points))
    if space.lengths is not None:
        return np.full(column_count, -1.0), np.full(column_count, 1.0)
    return low, high


def _find_non_finite_row(points: NDArray[Any]) -> int:
    rows_per_chunk = CHUNK_SIZE // points.shape[1] + 1
    start = 0
    while (is_finite := np.isfinite(points[start : start + rows_per_chunk]).all(axis=1)).all():
        start += rows_per_chunk
    return start + int(is_finite.argmin())


@kernel
def _compute_chunk_bounds(
    work_queue: WorkQueue,
    values: NDArray[Any],
    chunk_size: int,
    column_count: int,
    chunk_bounds: NDArray[Any],
) -> None:
    """Store each chunk's bounds in the first `column_count` of its values in `chunk_bounds`."""
    vector_width = chunk_bounds.shape[2]
    for chunk in iterate_work_items(work_queue):
        for offset in range(vector_width):
            chunk_bounds[0, chunk, offset] = np.inf
            chunk_bounds[1, chunk, offset] = -np.inf
        stop = min((chunk + 1) * chunk_size, values.size)
        for start in range(chunk * chunk_size, stop, vector_width):
            for offset in range(min(vector_width, stop - start)):
                value = values[to_uint64(start + offset)]
                _extend_bounds(chunk_bounds, chunk, offset, value, value)
        for offset in range(vector_width - 1, column_count - 1, -1):
            low, high = chunk_bounds[0, chunk, offset], chunk_bounds[1, chunk, offset]
            _extend_bounds(chunk_bounds, chunk, offset - column_count, low, high)


@kernel
def _merge_chunk_bounds(
    chunk_bounds: NDArray[Any], low: NDArray[np.float64], high: NDArray[np.float64]
) -> None:
    for chunk in range(chunk_bounds.shape[1]):
        for column in range(low.size):
            chunk_low, chunk_high = chunk_bounds[0, chunk, column], chunk_bounds[1, chunk, column]
            _extend_bounds(chunk_bounds, 0, column, chunk_low, chunk_high)
            low[column], high[column] = chunk_bounds[0, 0, column], chunk_bounds[1, 0, column]


@inline
def _extend_bounds(bounds: NDArray[Any], chunk: int, offset: int, low: float, high: float) -> None:
    chunk, offset = to_uint64(chunk), to_uint64(offset)
    old_low, old_high = bounds[0, chunk, offset], bounds[1, chunk, offset]
    # A NaN enters the lower bound, and stays. Selecting it would compile to a slow masked store.
    zero_or_nan = low if low != low else bounds.dtype.type(0)
    bounds[0, chunk, offset] = (low if low < old_low else old_low) + zero_or_nan
    bounds[1, chunk, offset] = high if high > old_high else old_high


def compute_row_lengths(points: NDArray[Any], executor: ParallelExecutor) -> NDArray[np.float64]:
    lengths = np.empty(len(points))
    rows_per_chunk = LANES * (CHUNK_SIZE // (LANES * points.shape[1]) + 1)
    executor.run_kernel(
        _compute_chunk_lengths,
        -(-len(points) // rows_per_chunk),
        build_point_source(points),
        rows_per_chunk,
        lengths,
        max_item_cost=64 * CHUNK_SIZE,
    )
    return lengths


@kernel
def _compute_chunk_lengths(
    work_queue: WorkQueue, source: PointSource, rows_per_chunk: int, lengths: NDArray[np.float64]
) -> None:
    for chunk in iterate_work_items(work_queue):
        stop = min((chunk + 1) * rows_per_chunk, lengths.size)
        # Each sum is in column order, so only different rows can share a vector.
        for start in range(chunk * rows_per_chunk, stop, LANES):
            rows = enumerate_lanes(start)
            rows = blend_lanes(rows, compare_greater(rows, stop - 1), start)
            values = gather_coordinates(source, rows, 0)
            squared_lengths = multiply_floats(values, values)
            for column in range(1, source.column_count):
                values = gather_coordinates(source, rows, column)
                squared_lengths = add_floats(squared_lengths, multiply_floats(values, values))
            for lane in range(min(LANES, stop - start)):
                lengths[start + lane] = np.sqrt(extract_lane(squared_lengths, lane))
