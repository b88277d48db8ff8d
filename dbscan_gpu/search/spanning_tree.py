"""The minimum spanning tree of mutual reachability, which holds the clusters of every eps.

Campello, Moulavi and Sander, "Density-Based Clustering Based on Hierarchical Density Estimates",
PAKDD 2013, pp. 160-172.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.parameters import Settings
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu.search.nearest import compute_k_distances, plan_nearest_search
from dbscan_gpu.search.selection import SearchMethod
from dbscan_gpu_kernels.contract import Array


class SpanningTree(NamedTuple):
    """The n - 1 edges, ascending by (weight, first row, second row), in host arrays.

    A weight is the maximum of the edge's length / alpha and its two core distances. It is infinite
    where no eps links the rows, as between the components of a sparse precomputed matrix.
    """

    # The lower row of each edge, and the higher.
    first_rows: NDArray[np.int32]
    second_rows: NDArray[np.int32]
    weights: NDArray[np.float64]
    # By row: `compute_k_distances` at k = min_samples.
    core_distances: NDArray[np.float64]
    device: str


def build_spanning_tree(
    points: Array,
    settings: Settings,
    min_samples: int,
    alpha: float = 1.0,
    *,
    monitor: PhaseMonitor | None = None,
) -> SpanningTree:
    """The tree of validated, finite `points`. `settings.eps` and its `min_samples` are ignored.

    The phases are reported to `monitor`, which the caller has entered.
    """
    monitor, row_count = monitor or PhaseMonitor(), points.shape[0]
    if row_count < max(min_samples, 1):
        # Every weight is infinite, so the edges of row 0 come first.
        core_distances = compute_k_distances(points, settings, min_samples, monitor=monitor)
        rows = np.arange(1, row_count, dtype=np.int32)
        return SpanningTree(rows * 0, rows, core_distances[1:].copy(), core_distances, "cpu")

    # The searches are imported on use, since they load Numba, and one of them SciPy.
    plan = plan_nearest_search(points, settings)
    if plan.method is SearchMethod.TREE:
        from dbscan_gpu.search.kernel_search import KernelSearch

        kernel_search = KernelSearch(plan, min_samples, None, monitor)
        edges, core_distances = kernel_search.build_tree(alpha)
        return SpanningTree(*edges, core_distances, kernel_search.device)

    from dbscan_gpu.search.pairwise_search import PairwiseSearch

    monitor.begin_phase("core distances")
    search = PairwiseSearch(plan, None, monitor.report_progress)
    core_distances = search.find_neighbours(min_samples, is_last_only=True).distances[:, 0]
    monitor.begin_phase("spanning tree")
    first_rows, second_rows, weights = search.find_tree_edges(core_distances, alpha)
    order = np.lexsort((second_rows, first_rows, weights))
    return SpanningTree(
        first_rows[order], second_rows[order], weights[order], core_distances, "cpu"
    )
