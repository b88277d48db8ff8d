"""The distances of all pairs, for the searches that no tree kernel serves.

Each is the minimum eps at which a fit makes the pair neighbours. Where a fit uses a tree of SciPy
or scikit-learn, that holds to within rounding.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dbscan_gpu.metrics.inversion import compute_min_eps
from dbscan_gpu.metrics.spec import EdgeMethod, Geometry
from dbscan_gpu.search.edge_search import check_distance_parameters
from dbscan_gpu.search.long_integers import build_integer_distances
from dbscan_gpu.search.selection import SearchPlan
from dbscan_gpu_kernels import edges
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import Array


def build_pair_distances(plan: SearchPlan) -> edges.PairDistances:
    """The distances among `plan.points`, which are not a sparse precomputed matrix."""
    points, metric = plan.points, plan.settings.metric
    if metric.geometry is Geometry.PRECOMPUTED:
        return partial(_read_matrix, points)
    if metric.function is not None:
        return edges.build_callable_distances(points, metric.function, metric.parameters)
    if metric.norm is not None:
        return _build_norm_distances(plan)

    parameters = check_distance_parameters(metric, points.shape[1])
    compute_matrix: Callable[..., Array] = partial(cdist, metric=metric.name, **parameters)
    if metric.edge_method is EdgeMethod.BRAY_CURTIS and not parameters:
        compute_matrix = edges.compute_braycurtis_distances
    elif np.iscomplexobj(points):
        compute_matrix = partial(_compute_split_distances, compute_matrix)

    def compute_distances(rows: Any, other_rows: Any) -> Array:
        distances = compute_matrix(points[rows], points[other_rows])
        # A fit finds no neighbour where the metric is undefined.
        distances[np.isnan(distances)] = np.inf
        return distances

    return compute_distances


def _read_matrix(matrix: Array, rows: Any, columns: Any) -> Array:
    has_slice = isinstance(rows, slice) or isinstance(columns, slice)
    return matrix[(rows, columns) if has_slice else np.ix_(rows, columns)].astype(np.float64)


def _build_norm_distances(plan: SearchPlan) -> edges.PairDistances:
    """For sparse points, and for integers that float64 rounds."""
    points, metric = plan.points, plan.settings.metric
    assert metric.norm is not None
    is_cosine, all_rows = metric.geometry is Geometry.COSINE, np.arange(points.shape[0])
    if is_sparse(points):
        compute_reduced = edges.build_sparse_distances(points, metric.norm, normalise=is_cosine)
    else:
        assert plan.rounding is not None
        compute_reduced = build_integer_distances(
            points, plan.rounding, plan.settings
        ).compute_matrix
    is_zero_row = np.ravel((points != 0).sum(axis=1)) == 0 if is_cosine else None

    def compute_distances(rows: Any, other_rows: Any) -> Array:
        reduced_distances = compute_reduced(all_rows[rows], all_rows[other_rows])
        distances = compute_min_eps(metric, reduced_distances.ravel())
        distances = distances.reshape(reduced_distances.shape)
        if is_zero_row is not None:
            distances[is_zero_row[rows]] = distances[:, is_zero_row[other_rows]] = 1
        return distances

    return compute_distances


def _compute_split_distances(
    compute_matrix: Callable[..., Array], queries: Array, targets: Array
) -> Array:
    """For complex points, in which a coordinate is the sum of its two parts."""
    origin = np.zeros((1, targets.shape[1]))
    differences = (targets - query for query in queries)
    return np.concatenate([compute_matrix(origin, gaps.real + gaps.imag) for gaps in differences])
