"""The caller's points on the device, and their statistics."""

from typing import NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Array, Space
from dbscan_gpu_kernels.cuda.launch import Struct, launch_threads, pack_struct
from dbscan_gpu_kernels.cuda.program import COMMON
from dbscan_gpu_kernels.errors import NonFiniteError

SAMPLE_ROWS = 256

# Enough to fill a large card, and few enough that their atomics cost nothing.
STATISTICS_THREADS = 2**18


class PointStatistics(NamedTuple):
    """Each column's bounds, a sample of the rows, and the number of group codes. On the host."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    sample: NDArray[np.float64]
    group_count: int


def upload_space(space: Space) -> Space:
    """The same space with its points, groups, lengths and times on the device."""
    points, groups, lengths = map(upload_array, (space.points, space.groups, space.lengths))
    if window := space.time_window:
        window = window._replace(times=upload_array(window.times))
    return space._replace(points=points, groups=groups, lengths=lengths, time_window=window)


def upload_array(array: Array | None) -> Array:
    """Contiguous, because a kernel gets only an address. None stays None."""
    if not isinstance(array, np.ndarray):
        return None if array is None else cupy.asarray(array, order="C")
    # `asarray` would first copy it all to page-locked host memory, which CuPy then keeps.
    uploaded = cupy.empty(array.shape, array.dtype)
    uploaded.set(array)
    cupy.cuda.get_current_stream().synchronize()  # `set` does not keep the host array alive
    return uploaded


def pack_rows(points: Array, lengths: Array | None = None, groups: Array | None = None) -> Struct:
    """The `Rows` of rows.cuh."""
    is_float32 = points.dtype == np.float32
    return pack_struct(
        float32_values=points if is_float32 else None,
        float64_values=None if is_float32 else points,
        lengths=lengths,
        groups=groups,
        count=np.int32(points.shape[0]),
        column_count=np.int32(points.shape[1]),
    )


def compute_row_lengths(points: Array) -> Array:
    """Each row's Euclidean length."""
    points = upload_array(points)
    lengths = cupy.empty(len(points), np.float64)
    launch_threads(COMMON, "compute_row_lengths", len(points), pack_rows(points), lengths)
    return lengths


def compute_point_statistics(space: Space) -> PointStatistics:
    """Return the statistics of the points, or raise `NonFiniteError`."""
    count, column_count = space.points.shape
    source = pack_rows(space.points, space.lengths, space.groups)
    sample_count = min(count, SAMPLE_ROWS)
    # One array, so that one download brings the maxima and the sample.
    output = cupy.zeros((2 + sample_count) * column_count + 2, np.uint64)
    stop = 2 * column_count + 2
    statistics = pack_struct(
        inverted_lows=output,
        highs=output[column_count:],
        inverted_bad_row=output[stop - 2 :],
        last_group=output[stop - 1 :],
    )
    row_step = min(-(-STATISTICS_THREADS // column_count), -(-count // 8))
    launch_threads(
        COMMON,
        "compute_point_statistics",
        row_step * column_count,
        source,
        np.int32(row_step),
        statistics,
    )
    arguments = source, np.int32(sample_count), output[stop:].view(np.float64)
    launch_threads(COMMON, "sample_rows", sample_count * column_count, *arguments)

    downloaded = output.get()
    maxima, sample = downloaded[:stop], downloaded[stop:].view(np.float64).reshape(-1, column_count)
    if maxima[-2]:
        raise NonFiniteError(int(~maxima[-2]))
    low, high = (
        _decode_sortable_bits(~maxima[:column_count]),
        _decode_sortable_bits(maxima[column_count:-2]),
    )
    return PointStatistics(low, high, sample, int(maxima[-1]) + 1)


def _decode_sortable_bits(keys: NDArray[np.uint64]) -> NDArray[np.float64]:
    sign = np.uint64(1 << 63)
    return np.where(keys & sign, keys ^ sign, ~keys).view(np.float64)
