"""Each point's nearest neighbours. A distance is the minimum eps that makes a pair neighbours.

The searches are imported on use, since they load Numba, and one of them SciPy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.metrics.inversion import compute_min_eps
from dbscan_gpu.metrics.spec import MAX_EPS, Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.long_integers import build_integer_distances
from dbscan_gpu.search.selection import (
    QueryKind,
    SearchMethod,
    SearchPlan,
    has_tree_kernel,
    select_search,
)
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER
from dbscan_gpu_kernels.contract import Array


class NearestNeighbours(NamedTuple):
    """Host arrays of shape (query count, k), ascending by (distance, row) along each row."""

    # Infinite for a missing neighbour.
    distances: NDArray[np.float64]
    # -1 for a missing neighbour.
    rows: NDArray[np.int32]


def find_nearest_neighbours(
    points: Array,
    settings: Settings,
    k: int,
    *,
    queries: Array | None = None,
    monitor: PhaseMonitor | None = None,
) -> NearestNeighbours:
    """The k nearest of validated `points` to each of `queries`, or else to each of themselves.

    A point is at distance 0 from itself. Precomputed `queries` hold distances to the `points`.
    `settings.eps` is ignored. The phases are reported to `monitor`, which the caller has entered.
    """
    query_count, monitor = None if queries is None else queries.shape[0], monitor or PhaseMonitor()
    shape = points.shape[0] if query_count is None else query_count, k
    target_count = points.shape[0]
    if queries is not None and settings.metric.geometry is Geometry.PRECOMPUTED:
        target_count = queries.shape[1]
    if shape[0] == 0 or target_count == 0:
        return NearestNeighbours(np.full(shape, np.inf), np.full(shape, -1, np.int32))

    plan, found_count = plan_nearest_search(points, settings, queries), min(k, target_count)
    if plan.method is SearchMethod.TREE:
        from dbscan_gpu.search.kernel_search import KernelSearch

        distances, rows = KernelSearch(plan, found_count, query_count, monitor).find_neighbours()
    else:
        from dbscan_gpu.search.pairwise_search import PairwiseSearch

        monitor.begin_phase("nearest neighbours")
        search = PairwiseSearch(plan, query_count, monitor.report_progress)
        distances, rows = search.find_neighbours(found_count, is_last_only=False)
    if found_count < k:
        padding = (0, 0), (0, k - found_count)
        distances = np.pad(distances, padding, constant_values=np.inf)
        rows = np.pad(rows, padding, constant_values=-1)
    return NearestNeighbours(distances, rows)


def compute_k_distances(
    points: Array, settings: Settings, k: int, *, monitor: PhaseMonitor | None = None
) -> NDArray[np.float64]:
    """The last column of the distances of `find_nearest_neighbours`, in memory independent of k."""
    row_count, monitor = points.shape[0], monitor or PhaseMonitor()
    if row_count == 0:
        return np.empty(0)
    plan = plan_nearest_search(points, settings)
    # Beyond the row count, the cheapest search still validates the points.
    distances: NDArray[np.float64] = _search_kth_distances(
        plan, k if k <= row_count else 1, monitor
    )
    return distances if k <= row_count else np.full(row_count, np.inf)


def plan_nearest_search(
    points: Array, settings: Settings, queries: Array | None = None
) -> SearchPlan:
    """A plan on the host, for distances of any size. Its points begin with `queries`."""
    points, settings = copy_to_host(points), settings._replace(eps=MAX_EPS, column_eps=None)
    if not has_tree_kernel(points, settings):
        from dbscan_gpu.search.edge_search import add_default_covariance

        settings = settings._replace(metric=add_default_covariance(settings.metric, points))
    if queries is None:
        return select_search(points, settings, QueryKind.NEAREST)
    return select_search(copy_to_host(queries), settings, QueryKind.NEAREST, targets=points)


def _search_kth_distances(plan: SearchPlan, k: int, monitor: PhaseMonitor) -> Array:
    from dbscan_gpu.search.kernel_search import KernelSearch

    if plan.method is SearchMethod.TREE:
        distances = KernelSearch(plan, k, None, monitor).compute_kth_distances()
    elif plan.rounding is None:
        from dbscan_gpu.search.pairwise_search import PairwiseSearch

        monitor.begin_phase("core distances")
        search = PairwiseSearch(plan, None, monitor.report_progress)
        distances = search.find_neighbours(k, is_last_only=True).distances[:, 0]
    else:
        # `build_space` keeps the small differences of long integers by compressing the gaps beyond
        # eps. Up to this eps, that is certain to leave every value exact: each row adds at most one
        # gap, of a power of two that is under 8 times eps.
        metric = plan.settings.metric
        max_exact_eps = (MAX_EXACT_INTEGER / (8 * len(plan.points))) ** metric.eps_exponent
        compressed_plan = plan._replace(settings=plan.settings._replace(eps=max_exact_eps))
        distances = KernelSearch(compressed_plan, k, None, monitor).compute_kth_distances()
        if len(rows := np.flatnonzero(distances > max_exact_eps)):
            exact = build_integer_distances(plan.points, plan.rounding, plan.settings)
            distances[rows] = compute_min_eps(metric, exact.compute_kth_distances(rows, k))
    return distances
