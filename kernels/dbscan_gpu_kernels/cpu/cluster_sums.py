"""The bounds and sums of each cluster's columns, without sorting the rows by cluster."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import kernel, to_uint64
from dbscan_gpu_kernels.cpu.rows import get_readonly_view


class ClusterSums(NamedTuple):
    """One row for each cluster."""

    sizes: NDArray[np.int64]
    weights: NDArray[np.float64]
    # int64 for integers, and otherwise float64.
    minima: NDArray[Any]
    maxima: NDArray[Any]
    # Weighted and relative to `minima`, so that a large offset loses no precision. They are not
    # finite if a value is not.
    offset_sums: NDArray[np.float64]


def compute_cluster_sums(
    points: NDArray[Any],
    clusters: NDArray[np.int64],
    cluster_count: int,
    weights: NDArray[np.float64] | None,
) -> ClusterSums:
    """Reduce C-contiguous `points`: floats, or int64 whose differences fit in it.

    `clusters` are below `cluster_count`, or negative for rows to ignore.
    """
    limit = np.int64(2**63 - 1) if points.dtype.kind == "i" else np.float64(np.inf)
    shape = cluster_count, points.shape[1]
    sums = ClusterSums(
        np.zeros(cluster_count, np.int64),
        np.zeros(cluster_count),
        np.full(shape, limit),
        np.full(shape, -limit),
        np.zeros(shape),
    )
    _accumulate_rows(
        get_readonly_view(points).reshape(points.shape),
        get_readonly_view(np.ascontiguousarray(clusters)),
        get_readonly_view(np.empty(0) if weights is None else np.ascontiguousarray(weights)),
        *sums,
    )
    return sums._replace(weights=sums.sizes.astype(np.float64)) if weights is None else sums


@kernel
def _accumulate_rows(
    points: NDArray[Any],
    clusters: NDArray[np.int64],
    row_weights: NDArray[np.float64],
    sizes: NDArray[np.int64],
    weights: NDArray[np.float64],
    minima: NDArray[Any],
    maxima: NDArray[Any],
    offset_sums: NDArray[np.float64],
) -> None:
    row_count, column_count = to_uint64(points.shape[0]), to_uint64(points.shape[1])
    for row in range(row_count):
        if clusters[row] >= 0:
            cluster = to_uint64(clusters[row])
            sizes[cluster] += 1
            for column in range(column_count):
                value = points[row, column]
                minima[cluster, column] = min(minima[cluster, column], value)
                maxima[cluster, column] = max(maxima[cluster, column], value)
    for row in range(row_count):
        if clusters[row] >= 0:
            cluster, weight = to_uint64(clusters[row]), 1.0
            if len(row_weights):
                weight = row_weights[row]
                weights[cluster] += weight
            for column in range(column_count):
                offset = points[row, column] - minima[cluster, column]
                offset_sums[cluster, column] += weight * offset
