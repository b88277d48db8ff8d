"""Plan the spatial partitions from the chunks' statistics."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from dask.system import CPU_COUNT
from distributed import default_client
from numpy.typing import NDArray

from dbscan_gpu.arrays.time_windows import TimeEps, compute_time_threshold, concatenate_times
from dbscan_gpu.distributed.chunk_statistics import ChunkStatistics
from dbscan_gpu.distributed.duplicates import find_frequent_rows
from dbscan_gpu.distributed.groups import compute_grouped_coordinates
from dbscan_gpu.distributed.split_planes import (
    AxisProperties,
    Partitioning,
    find_destination_partitions,
    partition_space,
)
from dbscan_gpu.distributed.times import TimeStatistics, append_time_axis
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.spaces import build_space, get_radii
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER
from dbscan_gpu_kernels.contract import MAX_ROWS
from dbscan_gpu_kernels.cpu import find_routes

# The target size of a partition, in values. A row counts as its columns plus OVERHEAD_COLUMNS.
TARGET_PARTITION_VALUES = 20_000_000
OVERHEAD_COLUMNS = 3

# Dask balances few tasks poorly, so partitions shrink up to fourfold to give each thread this many.
TARGET_PARTITIONS_PER_THREAD = 8

# A smaller partition does not justify a thread.
MIN_PARTITION_VALUES = 1_000_000

# Warn if halos add over this fraction of the points, or a partition is this many times the mean.
MAX_HALO_FRACTION = 0.5
MAX_IMBALANCE = 4

# By default, space is not split if one partition would still hold this fraction of the points.
MAX_PARTITION_FRACTION = 0.9


class PartitionPlan(NamedTuple):
    """What a worker needs to route a chunk's rows to their partitions."""

    split_planes: NDArray[Any]
    # The common dtype to which every chunk's points are converted.
    dtype: np.dtype[Any]
    frequent_rows: NDArray[Any]
    # (chunk_count + 1,): each chunk's first row, then the row count. Row indices use this dtype.
    chunk_offsets: NDArray[Any]
    # (chunk_count,): each chunk's checksum in the first pass.
    checksums: NDArray[np.uint32]
    # Whether the last column of the routed points is a group code.
    has_groups: bool
    # The common dtype of the times, or None without `time_eps`, and each chunk's checksum of them.
    time_dtype: np.dtype[Any] | None
    time_checksums: list[int]

    @property
    def partition_count(self) -> int:
        return len(self.split_planes) + 1


def build_partition_plan(
    statistics: Sequence[ChunkStatistics],
    settings: Settings,
    max_partition_count: int | None,
    has_negative_weights: bool,
    has_groups: bool = False,
    time_statistics: Sequence[TimeStatistics] = (),
) -> tuple[PartitionPlan, list[NDArray[np.intp]]]:
    """The plan, and the partitions that each chunk may send to. Some chunk must have a row."""
    chunk_offsets = np.cumsum([0, *(chunk.row_count for chunk in statistics)], dtype=np.int64)
    row_count = int(chunk_offsets[-1])
    nonempty_chunks = [chunk for chunk in statistics if chunk.row_count]
    magnitudes = np.stack([chunk.magnitudes for chunk in nonempty_chunks]).max(axis=0)
    dtype = np.result_type(*{chunk.sample.dtype for chunk in nonempty_chunks})
    if dtype.kind == "f" and magnitudes.max() >= MAX_EXACT_INTEGER:
        dtype = np.dtype(object)

    sample = _combine_samples(nonempty_chunks).astype(dtype)
    rows_per_sample = row_count / len(sample)
    column_count = sample.shape[1]
    frequent_rows = sample[:0]
    # Equal points at different times are not duplicates.
    if not (has_negative_weights or dtype.hasobject or settings.time_eps is not None):
        frequent_rows, sample = find_frequent_rows(
            sample, max_partition_count or _choose_partition_count(row_count, column_count)
        )
        if settings.metric.geometry is Geometry.COSINE:
            # Zero rows are not each other's neighbours.
            frequent_rows = frequent_rows[frequent_rows[:, : len(magnitudes)].any(axis=1)]

    axes = _compute_axis_properties(settings, magnitudes)
    if has_groups:
        axes = AxisProperties(np.append(axes.search_radii, 0), np.append(axes.periods, np.inf))
    coordinates = compute_grouped_coordinates(sample, settings, has_groups).astype(np.float64)
    chunk_bounds, time_dtype = [chunk.bounds for chunk in statistics], None
    if settings.time_eps is not None:
        time_bounds = concatenate_times([chunk.bounds for chunk in time_statistics])
        time_dtype = time_bounds.dtype
        axes = _append_time_properties(axes, time_bounds, settings.time_eps)
        time_chunks = [chunk for chunk in time_statistics if chunk.row_count]
        coordinates = append_time_axis(
            coordinates, _combine_samples(time_chunks).astype(time_dtype)
        )
        chunk_bounds = [
            append_time_axis(bounds, chunk.bounds.astype(time_dtype)) if chunk.row_count else bounds
            for bounds, chunk in zip(chunk_bounds, time_statistics, strict=True)
        ]
    sent_row_count = round(len(coordinates) * rows_per_sample)
    target_count = max_partition_count or _choose_partition_count(sent_row_count, column_count)
    partitioning = partition_space(coordinates, axes, target_count)
    max_fraction = _check_partition_sizes(partitioning, coordinates, sent_row_count, target_count)
    if max_fraction >= MAX_PARTITION_FRACTION and max_partition_count is None:
        partitioning = partition_space(coordinates, axes, 1)

    destinations = [
        find_destination_partitions(partitioning, axes, bounds)
        if chunk.row_count
        else np.empty(0, np.intp)
        for chunk, bounds in zip(statistics, chunk_bounds, strict=True)
    ]
    chunk_offsets = chunk_offsets.astype(np.int32 if row_count <= MAX_ROWS else np.int64)
    checksums = np.array([chunk.checksum for chunk in statistics], np.uint32)
    plan = PartitionPlan(
        partitioning.split_planes,
        dtype,
        frequent_rows,
        chunk_offsets,
        checksums,
        has_groups,
        time_dtype,
        [chunk.checksum for chunk in time_statistics],
    )
    return plan, destinations


def _combine_samples(statistics: Sequence[ChunkStatistics | TimeStatistics]) -> NDArray[Any]:
    """Concatenate the chunks' samples, each truncated to the minimum sampling rate."""
    rate = min(len(chunk.sample) / chunk.row_count for chunk in statistics)
    offsets = np.ceil(rate * np.cumsum([0, *(chunk.row_count for chunk in statistics)]))
    sizes = np.diff(offsets.astype(np.int64))
    return np.concatenate(
        [chunk.sample[:size] for chunk, size in zip(statistics, sizes, strict=True)]
    )


def _choose_partition_count(row_count: int, column_count: int) -> int:
    """A count at which partitions fit in a worker; if possible, a multiple of the thread count."""
    thread_count = CPU_COUNT
    with suppress(ValueError):  # there is no client
        thread_count = max(sum(default_client().nthreads().values()), 1)
    value_count = row_count * (column_count + OVERHEAD_COLUMNS)
    min_per_thread = value_count / TARGET_PARTITION_VALUES / thread_count
    per_thread = max(min_per_thread, min(4 * min_per_thread, TARGET_PARTITIONS_PER_THREAD))
    return max(min(math.ceil(per_thread) * thread_count, value_count // MIN_PARTITION_VALUES), 1)


def _compute_axis_properties(settings: Settings, magnitudes: NDArray[np.float64]) -> AxisProperties:
    metric, boxsize = settings.metric, settings.boxsize
    space = build_space(
        np.zeros((1, len(magnitudes))),
        metric,
        settings.eps,
        boxsize=boxsize,
        n_jobs=1,
        column_eps=settings.column_eps,
    )
    axis_count = space.points.shape[1]
    # A difference is rounded relative to itself. The other errors are relative to these scales: a
    # long integer read as a float, a period, and a unit vector, whose sines vary between machines.
    error_scales = np.ones(axis_count)
    if metric.geometry is Geometry.FLAT:
        error_scales = np.where(magnitudes >= MAX_EXACT_INTEGER, magnitudes, 0)
    periods = np.full(axis_count, np.inf) if space.periods is None else space.periods
    error_scales = error_scales + np.where(periods < np.inf, periods, 0)
    return AxisProperties(_add_rounding_margin(get_radii(space), error_scales), periods)


def _append_time_properties(
    axes: AxisProperties, time_bounds: NDArray[Any], time_eps: TimeEps
) -> AxisProperties:
    threshold = float(compute_time_threshold(time_bounds.dtype, time_eps))
    is_float = time_bounds.dtype.kind == "f"
    magnitude = 0.0 if is_float else np.abs(time_bounds.astype(np.float64)).max()
    radii = np.append(axes.search_radii, _add_rounding_margin(threshold, magnitude))
    return AxisProperties(radii, np.append(axes.periods, np.inf))


def _add_rounding_margin(radii: Any, error_scales: Any) -> Any:
    return radii * (1 + 2.0**-30) + error_scales * 2.0**-48


def _check_partition_sizes(
    partitioning: Partitioning, sample: NDArray[np.float64], row_count: int, target_count: int
) -> float:
    """Return the estimated fraction of the points in the largest partition, halo included.

    Raise if that partition exceeds MAX_ROWS, and warn of large halos or of imbalance.
    """
    planes, partition_count = partitioning.split_planes, len(partitioning.boxes)
    # In batches to bound memory, since each row may be routed to every partition.
    batches = np.array_split(sample, math.ceil(len(sample) * partition_count / 2**24))
    sizes = np.sum([np.diff(find_routes(batch, planes).starts) for batch in batches], axis=0)
    replication_factor, max_fraction = sizes.sum() / len(sample), sizes.max() / len(sample)
    max_size = max_fraction * row_count
    if max_size > MAX_ROWS:
        raise InputError(
            f"one partition would hold about {max_size:,.0f} points with its halo, and the limit "
            f"is {MAX_ROWS:,}; use a larger n_parts, a smaller eps or fewer columns",
            "X",
        )
    consequence = f"one worker must hold about {max_fraction:.0%} of the {row_count:,} points"
    if replication_factor > 1 + MAX_HALO_FRACTION:
        message = (
            f"Halos copy most of the data: in {partition_count:,} partitions each point is stored "
            f"about {replication_factor:.1f} times, and {consequence}. A smaller eps, fewer "
            "columns or a smaller n_parts would copy less."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    elif (
        max_fraction * target_count > MAX_IMBALANCE
        and max_size * sample.shape[1] > TARGET_PARTITION_VALUES
    ):
        message = f"Too many points are too close together to be partitioned: {consequence}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return float(max_fraction)
