"""Cluster statistics at each of many values of eps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dbscan_gpu.analysis.arguments import Table, check_host_points
from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.validation import convert_to_numbers
from dbscan_gpu.clustering.fitting import fit_points
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.metrics.spec import MAX_EPS, Metric
from dbscan_gpu.parameters import Settings, check_eps, check_settings
from dbscan_gpu.search.nearest import find_nearest_neighbours
from dbscan_gpu.search.selection import has_tree_kernel
from dbscan_gpu.search.spanning_tree import SpanningTree, build_spanning_tree
from dbscan_gpu_kernels.contract import Array, Neighbours, ProgressCallback, WeightedEdges
from dbscan_gpu_kernels.cpu import sweep_spanning_tree

# The cost of a sweep from the spanning tree, in fits: a constant, and a term per `min_samples`.
TREE_COST, TREE_COST_PER_NEIGHBOUR = 12, 1
# Beyond this `min_samples`, the neighbour lists would take far more memory than a fit.
MAX_TREE_MIN_SAMPLES = 64
# Beyond this fraction of the rows, it is faster to find the neighbours of all.
MAX_QUERY_FRACTION = 0.7


def sweep(
    X: Any,
    eps_values: ArrayLike,
    *,
    min_samples: int = 5,
    metric: Metric = "minkowski",
    metric_params: dict[str, Any] | None = None,
    p: float | None = 2,
    boxsize: ArrayLike | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
) -> Table:
    """Count the clusters and the noise for each of many values of eps.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The points, or with ``metric="precomputed"`` their distances.
    eps_values : array-like of shape (n_values,)
        The values to try, in any order. Each row of the result equals a fit at its value.
    min_samples, metric, metric_params, p, boxsize, n_jobs, device
        As in `dbscan`. The default metric, Minkowski with ``p=2``, is the Euclidean one.

    Returns
    -------
    dict of ndarrays of shape (n_values,)
        ``eps``, ``n_clusters``, ``n_noise``, and ``largest``: the size of the largest cluster.

    Examples
    --------
    >>> from dbscan_gpu import sweep
    >>> table = sweep([[0], [1], [5], [7], [30]], [1, 2, 4], min_samples=2)
    >>> table["n_clusters"], table["n_noise"], table["largest"]
    (array([1, 2, 1]), array([3, 1, 1]), array([2, 2, 4]))
    """
    settings = check_settings(
        MAX_EPS,
        min_samples=min_samples,
        metric=metric,
        metric_params=metric_params,
        p=p,
        boxsize=boxsize,
        n_jobs=n_jobs,
        device=device,
    )
    values = convert_to_numbers("eps_values", copy_to_host(eps_values))
    if values.ndim != 1:
        raise ParameterError("eps_values", "a list or a 1-D array of numbers", eps_values)
    valid_values = [check_eps(eps, "each of eps_values") for eps in values.tolist()]
    return sweep_points(check_host_points(X, settings.metric), valid_values, settings)


def sweep_points(
    points: Array,
    eps_values: Sequence[float],
    settings: Settings,
    tree: SpanningTree | None = None,
    report_progress: ProgressCallback = lambda fraction: None,
) -> Table:
    """`sweep`, for validated arguments. `tree` is the spanning tree of `points`, if known."""
    distinct_values, indices = np.unique(np.array(eps_values, float), return_inverse=True)
    if _is_tree_cheaper(points, settings, len(distinct_values), is_built=tree is not None):
        tree = tree or build_spanning_tree(points, settings, settings.min_samples)
        table_rows = _sweep_tree(points, distinct_values, settings, tree)
    else:
        table_rows = np.empty((len(distinct_values), 3), np.int64)
        for index, eps in enumerate(distinct_values.tolist()):
            report_progress(index / len(distinct_values))
            sizes = np.bincount(fit_points(points, settings._replace(eps=eps)).labels + 1)[1:]
            table_rows[index] = len(sizes), points.shape[0] - sizes.sum(), sizes.max(initial=0)
    cluster_counts, noise_counts, max_sizes = table_rows[indices].T.copy()
    return {
        "eps": distinct_values[indices],
        "n_clusters": cluster_counts,
        "n_noise": noise_counts,
        "largest": max_sizes,
    }


def _is_tree_cheaper(points: Array, settings: Settings, eps_count: int, *, is_built: bool) -> bool:
    min_samples = settings.min_samples
    # Without a kernel, the tree needs all pairs, and a fit may not.
    if not has_tree_kernel(points, settings) or min_samples > min(
        MAX_TREE_MIN_SAMPLES, len(points)
    ):
        return False
    return eps_count > TREE_COST_PER_NEIGHBOUR * min_samples + (0 if is_built else TREE_COST)


def _sweep_tree(
    points: Array, eps_values: NDArray[np.float64], settings: Settings, tree: SpanningTree
) -> NDArray[np.int64]:
    rows, neighbours = _find_border_neighbours(
        points, settings, tree.core_distances > eps_values[0]
    )
    edges = WeightedEdges(tree.first_rows, tree.second_rows, tree.weights)
    return sweep_spanning_tree(edges, tree.core_distances, rows, neighbours, eps_values)


def _find_border_neighbours(
    points: Array, settings: Settings, is_needed: Array
) -> tuple[NDArray[np.intp], Neighbours]:
    """At least the rows that `is_needed` marks, and their `min_samples - 1` nearest neighbours."""
    k = settings.min_samples - 1
    # With min_samples of 1 or 2, a point that has a neighbour is core, so there are no borders.
    rows = np.flatnonzero(is_needed & (k > 1))
    if len(rows) > MAX_QUERY_FRACTION * len(points):
        return np.arange(len(points)), Neighbours(*find_nearest_neighbours(points, settings, k))
    return rows, Neighbours(*find_nearest_neighbours(points, settings, k, queries=points[rows]))
