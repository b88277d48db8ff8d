"""The first pass: validate each chunk, and compute the statistics that planning needs."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.floats import convert_to_floats
from dbscan_gpu.arrays.validation import check_finite, check_points, convert_to_numbers
from dbscan_gpu.arrays.weights import check_weights
from dbscan_gpu.errors import InputError
from dbscan_gpu.metrics.registry import check_has_norm
from dbscan_gpu.metrics.spaces import build_space
from dbscan_gpu.metrics.spec import MAX_EPS
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, is_sparse

# The sample has one row in SAMPLING_INTERVAL, or more to reach both minimum sizes.
SAMPLING_INTERVAL = 4096
MIN_SAMPLE_SIZE = 4096
MIN_SAMPLE_SIZE_PER_PARTITION = 256


class ChunkStatistics(NamedTuple):
    """The statistics of a chunk of points. If it is empty, only the first two are defined."""

    row_count: int
    checksum: int
    # Unconverted rows, in random order.
    sample: NDArray[Any]
    # (2, d): the column minima and maxima of `compute_routing_coordinates`.
    bounds: NDArray[np.float64]
    # (d,): each column's maximum absolute value; zeros if the chunk has a float dtype.
    magnitudes: NDArray[np.float64]


class WeightStatistics(NamedTuple):
    """The statistics of a chunk of weights."""

    row_count: int
    checksum: int
    has_nonzero: bool
    has_negative: bool


def check_partitionable_metric(settings: Settings) -> None:
    """Raise `ParameterError` unless the metric has a norm, which spatial partitioning needs."""
    check_has_norm(settings.metric, "on Dask")


def read_chunk_points(chunk: Any) -> NDArray[Any]:
    """A chunk of an array or a data frame, as validated points on the host."""
    if is_sparse(chunk):
        raise InputError("on Dask, X must be dense; got sparse chunks", "X")
    points: NDArray[Any] = check_points(copy_to_host(chunk))
    return points


def read_weights(chunk: Any) -> NDArray[Any]:
    """A chunk of weights as a NumPy array of numbers."""
    weights: NDArray[Any] = convert_to_numbers("sample_weight", copy_to_host(chunk))
    return weights


def compute_checksum(values: NDArray[Any]) -> int:
    """The CRC-32 of `values` in row order."""
    if values.dtype == object:
        return zlib.crc32(repr(values.tolist()).encode())
    if values.dtype.kind in "mM":  # which have no buffer format
        values = values.view(np.int64)
    if values.dtype.itemsize > 8:  # longdouble has uninitialised padding bytes
        values = values.astype(np.float64)
    return zlib.crc32(np.ascontiguousarray(values).data)


def verify_checksum(name: str, values: NDArray[Any], expected_checksum: int) -> NDArray[Any]:
    """Return `values`, a chunk of the argument `name`, unless it changed since the first pass."""
    if compute_checksum(values) != expected_checksum:
        raise InputError(
            f"{name} changed between two reads; its values and row order must be the same "
            f"each time it is computed. For a Dask collection, pass {name}.persist()",
            name,
        )
    return values


def compute_routing_coordinates(points: NDArray[Any], settings: Settings) -> NDArray[Any]:
    """The floats that are compared with split planes, computed independently for each row."""
    metric, boxsize = settings.metric, settings.boxsize
    # The halos cover the rounding of integers, which must not be rejected as too large for eps.
    # Each partition checks the wrapping against one eps for each column.
    eps = settings.eps if points.dtype.kind == "f" and settings.column_eps is None else MAX_EPS
    space = build_space(convert_to_floats(points), metric, eps, boxsize=boxsize, n_jobs=1)
    coordinates: NDArray[Any] = space.points
    return coordinates if space.lengths is None else coordinates / space.lengths[:, None]


def compute_min_sample_size(chunk_count: int, max_partition_count: int | None) -> int:
    """The minimum number of rows to sample from each chunk that has as many."""
    total_size = max(MIN_SAMPLE_SIZE, MIN_SAMPLE_SIZE_PER_PARTITION * (max_partition_count or 0))
    return -(-total_size // chunk_count)


def compute_chunk_statistics(
    chunk: Any, settings: Settings, min_sample_size: int, seed: int
) -> ChunkStatistics | ValueError:
    """The statistics of `chunk`, or its error: only the caller knows the chunk's row offset."""
    try:
        points = read_chunk_points(chunk)
        if len(points) == 0:
            return ChunkStatistics(
                0, compute_checksum(points), points.copy(), np.empty(0), np.empty(0)
            )
        coordinates = compute_routing_coordinates(points, settings)
        bounds = np.array(compute_column_bounds(coordinates), np.float64)
        if not np.isfinite(bounds).all():
            check_finite(coordinates)
    except ValueError as error:
        return error
    magnitudes = np.zeros(points.shape[1])
    if points.dtype.kind != "f":
        magnitudes = np.abs(compute_column_bounds(convert_to_floats(points))).max(axis=0)
    sample = points[select_sample_rows(len(points), min_sample_size, seed)]
    return ChunkStatistics(len(points), compute_checksum(points), sample, bounds, magnitudes)


def select_sample_rows(row_count: int, min_sample_size: int, seed: int) -> NDArray[np.int64]:
    """The indices of a chunk's sample, in random order."""
    sample_size = min(row_count, max(min_sample_size, row_count // SAMPLING_INTERVAL))
    return np.random.default_rng(seed).choice(row_count, sample_size, replace=False)


def compute_weight_statistics(chunk: Any) -> WeightStatistics | ValueError:
    """As `compute_chunk_statistics`, for a chunk of weights."""
    try:
        weights = np.atleast_1d(read_weights(chunk))
        # All-zero weights are an error only if every chunk has them.
        if has_nonzero := bool(weights.any()):
            check_weights(weights, len(weights))
    except ValueError as error:
        return error
    has_negative = bool((weights < 0).any())
    return WeightStatistics(len(weights), compute_checksum(weights), has_nonzero, has_negative)


def raise_first_error(results: Sequence[Any]) -> None:
    """Raise the first error in the chunks' `results`, with its row index in the whole array."""
    row_offset = 0
    for result in results:
        if isinstance(result, ValueError):
            raise result.offset_row_index(row_offset) if isinstance(result, InputError) else result
        row_offset += result.row_count


def check_weight_statistics(statistics: Sequence[WeightStatistics]) -> bool:
    """Validate the weights of all the chunks together; return whether any is negative."""
    raise_first_error(statistics)
    has_rows = any(chunk.row_count for chunk in statistics)
    if has_rows and not any(chunk.has_nonzero for chunk in statistics):
        check_weights(0, 1)  # raises the error for all-zero weights
    return any(chunk.has_negative for chunk in statistics)
