"""Times on Dask. They travel beside the points, and routing treats them as a last axis."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.time_windows import concatenate_times
from dbscan_gpu.arrays.times import convert_times
from dbscan_gpu.distributed.chunk_statistics import (
    compute_checksum,
    select_sample_rows,
    verify_checksum,
)
from dbscan_gpu.errors import InputError


class TimeStatistics(NamedTuple):
    """The statistics of a chunk of times."""

    row_count: int
    checksum: int
    # Of the rows in the sample of a chunk of points that has the same size and seed.
    sample: NDArray[Any]
    # The minimum and the maximum; empty for an empty chunk.
    bounds: NDArray[Any]


def read_times(chunk: Any) -> NDArray[Any]:
    """A chunk of times, validated and on the host."""
    times: NDArray[Any] = convert_times(copy_to_host(chunk), len(chunk))
    return times


def inspect_time_chunk(chunk: Any, min_sample_size: int, seed: int) -> TimeStatistics | ValueError:
    """As `compute_chunk_statistics`, for a chunk of times."""
    try:
        return compute_time_statistics(read_times(chunk), min_sample_size, seed)
    except ValueError as error:
        return error


def compute_time_statistics(times: NDArray[Any], min_sample_size: int, seed: int) -> TimeStatistics:
    sample = times[select_sample_rows(len(times), min_sample_size, seed)]
    bounds = times[[times.argmin(), times.argmax()] if len(times) else []]
    return TimeStatistics(len(times), compute_checksum(times), sample, bounds)


def read_verified_times(chunk: Any, checksum: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The times of a chunk in the second pass, in the common `dtype` of all chunks."""
    times = verify_checksum("times", read_times(chunk), checksum)
    converted: NDArray[Any] = concatenate_times([times], dtype)
    return converted


def append_time_axis(coordinates: NDArray[Any], times: NDArray[Any] | None) -> NDArray[Any]:
    """Routing `coordinates`, followed by `times` as floats if there are any."""
    return coordinates if times is None else np.column_stack([coordinates, times.astype("f8")])


def split_into_time_chunks(times: Any) -> list[Delayed]:
    """The chunks of a Dask array or series, or of times in memory."""
    if times is None:
        return []
    if (dimension_count := np.ndim(times)) != 1:
        raise InputError(f"times must be 1-D; got {dimension_count} dimensions", "times")
    if not dask.is_dask_collection(times):
        import dask.array as da  # slow, and not needed for files

        times = da.from_array(read_times(times))
    return list(times.to_delayed())


def align_time_chunks(
    chunks: Sequence[Delayed], sizes: Sequence[int], row_counts: Sequence[int]
) -> list[Delayed]:
    """`chunks`, whose lengths are `sizes`, as chunks of `row_counts`."""
    offsets, row_offsets = (np.cumsum([0, *counts]).tolist() for counts in (sizes, row_counts))
    if offsets[-1] != row_offsets[-1]:
        message = f"times must have one value for each row of X, shape ({row_offsets[-1]},)"
        raise InputError(f"{message}; got shape ({offsets[-1]},)", "times")
    aligned = []
    for start, stop in pairwise(row_offsets):
        first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, stop)
        # Each slice is cut where its chunk is, so that a large chunk is not sent whole.
        parts = [
            dask.delayed(_slice_chunk)(chunks[i], max(start - offsets[i], 0), stop - offsets[i])
            for i in range(first, last)
            if sizes[i]
        ]
        aligned.append(dask.delayed(concatenate_times)(parts))
    return aligned


def _slice_chunk(chunk: Any, start: int, stop: int) -> NDArray[Any]:
    return read_times(getattr(chunk, "iloc", chunk)[start:stop])
