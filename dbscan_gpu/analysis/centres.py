"""The weighted centroids and medoids of clusters of finite host points, in label order."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from dbscan_gpu.analysis.summary.function import summarize
from dbscan_gpu.metrics.spaces import build_space
from dbscan_gpu.metrics.spec import MAX_EPS, Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.nearest import plan_nearest_search
from dbscan_gpu.search.pair_distances import build_pair_distances
from dbscan_gpu.search.selection import has_tree_kernel
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import NOISE, Array, Norm

type Rows = NDArray[np.intp]
# The matrix of distances between two lists of rows.
type DistanceFunction = Callable[[Rows, Rows], NDArray[np.float64]]

REDUCED_METRIC_NAMES = {
    Norm.EUCLIDEAN: "sqeuclidean",
    Norm.MANHATTAN: "cityblock",
    Norm.CHEBYSHEV: "chebyshev",
}

# The distances computed at once. Smaller blocks let the lower bounds exclude more rows.
BLOCK_DISTANCES, PRUNED_BLOCK_DISTANCES = 2**22, 2**15
# Covers the rounding of a lower bound, relative to the sum that it is derived from.
BOUND_MARGIN = 1e-7


def compute_centroids(
    points: Array, labels: Array, weights: NDArray[np.float64], settings: Settings
) -> NDArray[np.float64]:
    """Each cluster's weighted mean, as `summarize` takes it on a sphere or in a periodic box."""
    metric, boxsize = settings.metric, settings.boxsize
    if metric.sphere is not None or boxsize is not None:
        table = summarize(
            points, labels, metric=metric.name, boxsize=boxsize, sample_weight=weights
        )
        return np.stack([table[f"centre_{column}"] for column in range(points.shape[1])], axis=1)
    rows = np.flatnonzero(labels != NOISE)
    fractions = weights[rows] / np.bincount(labels[rows], weights[rows])[labels[rows]]
    averaging = csr_array((fractions, (labels[rows], rows)), (labels.max() + 1, len(labels)))
    return _convert_to_dense(averaging @ points.astype(np.float64, copy=False))


def compute_medoids(
    points: Array, labels: Array, weights: NDArray[np.float64], settings: Settings
) -> NDArray[np.float64]:
    """Each cluster's point with the least weighted sum of distances to the others."""
    compute_distances, metric = _build_distance_function(points, settings), settings.metric
    has_triangle_inequality = (
        metric.geometry in (Geometry.FLAT, Geometry.SPHERE) and metric.eps_exponent == 1
    )
    label_ends = np.cumsum(np.bincount(labels - NOISE))
    clusters = np.split(np.argsort(labels, kind="stable"), label_ends[:-1])[1:]
    medoid_rows = [
        _find_medoid(rows, weights[rows], compute_distances, has_triangle_inequality)
        for rows in clusters
    ]
    return _convert_to_dense(points[np.array(medoid_rows, np.intp)])


def _convert_to_dense(points: Array) -> NDArray[np.float64]:
    return np.asarray(points.toarray() if is_sparse(points) else points, np.float64)


def _find_medoid(
    rows: Rows,
    weights: NDArray[np.float64],
    compute_distances: DistanceFunction,
    has_triangle_inequality: bool,
) -> int:
    """By the triangle inequality, one row's sum bounds all the others from below.

    Newling and Fleuret, "A Sub-Quadratic Exact Medoid Algorithm", AISTATS 2017.
    """
    block_distances = PRUNED_BLOCK_DISTANCES if has_triangle_inequality else BLOCK_DISTANCES
    block_size = max(block_distances // len(rows), 1)
    sums, lower_bounds = np.full(len(rows), np.inf), np.zeros(len(rows))
    pending = np.arange(len(rows))
    while len(pending):
        order = np.argpartition(lower_bounds[pending], min(block_size, len(pending)) - 1)
        block, pending = pending[order[:block_size]], pending[order[block_size:]]
        distances = compute_distances(rows[block], rows)
        sums[block] = distances @ weights
        if has_triangle_inequality:
            distances, block_sums = distances[:, pending], sums[block, None]
            bounds = np.abs(block_sums - weights.sum() * distances) - BOUND_MARGIN * block_sums
            lower_bounds[pending] = np.maximum(lower_bounds[pending], bounds.max(axis=0))
            # A duplicate of an evaluated row has the same sum.
            pending = pending[(lower_bounds[pending] <= sums.min()) & distances.all(axis=0)]
    return int(rows[sums.argmin()])


def _build_distance_function(points: Array, settings: Settings) -> DistanceFunction:
    plan, metric = plan_nearest_search(points, settings), settings.metric
    if not has_tree_kernel(points := plan.points, settings):
        return build_pair_distances(plan)
    space = build_space(points, metric, MAX_EPS, boxsize=settings.boxsize, n_jobs=settings.n_jobs)
    coordinates = space.points.astype(np.float64, copy=False)
    if space.lengths is not None:
        coordinates = coordinates / space.lengths[:, None]
    reduced_metric = REDUCED_METRIC_NAMES[space.norm]

    def compute_distances(rows: Rows, other_rows: Rows) -> NDArray[np.float64]:
        first, second = coordinates.take(rows, axis=0), coordinates.take(other_rows, axis=0)
        if space.periods is None:
            reduced_distances = cdist(first, second, reduced_metric)
        else:
            differences = np.abs(first[:, None] - second).reshape(-1, first.shape[1])
            differences = np.minimum(differences, space.periods - differences)
            reduced_distances = cdist(np.zeros_like(first[:1]), differences, reduced_metric)
        distances: NDArray[np.float64] = metric.estimate_eps(reduced_distances)
        return distances.reshape(len(rows), len(other_rows))

    return compute_distances
