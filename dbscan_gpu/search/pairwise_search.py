"""Nearest neighbours and the spanning tree without a tree kernel, on the CPU."""

from typing import Any

import numpy as np

from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.search.edge_search import check_square_matrix
from dbscan_gpu.search.pair_distances import build_pair_distances
from dbscan_gpu.search.preparation import check_distance_matrix
from dbscan_gpu.search.selection import SearchPlan
from dbscan_gpu_kernels import edges
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import Array, Neighbours, ProgressCallback, WeightedEdges
from dbscan_gpu_kernels.cpu import ParallelExecutor


class PairwiseSearch:
    """The first `query_count` of `plan.points` against the others, or for None all against all."""

    def __init__(
        self, plan: SearchPlan, query_count: int | None, report_progress: ProgressCallback | None
    ) -> None:
        points, metric = plan.points, plan.settings.metric
        is_precomputed = metric.geometry is Geometry.PRECOMPUTED
        self._is_self_search, self._report_progress = query_count is None, report_progress
        self._is_symmetric = not is_precomputed and metric.function is None
        # A user's function may not be thread-safe.
        self._n_jobs = plan.settings.n_jobs if metric.function is None else 1
        if is_precomputed:
            if query_count is None:
                check_square_matrix(points)
            points = check_distance_matrix(points)
            self._shape, self._targets = points.shape, slice(None)
        else:
            self._shape = query_count or points.shape[0], points.shape[0] - (query_count or 0)
            self._targets = slice(query_count, None)
        self._graph = None
        if is_precomputed and is_sparse(points):
            self._graph = edges.list_graph_edges(points, has_diagonal=self._is_self_search)
        else:
            self._compute_distances = build_pair_distances(plan._replace(points=points))

    def find_neighbours(self, k: int, *, is_last_only: bool) -> Neighbours:
        """The k nearest targets of each query, or only the k-th. There must be k targets."""
        if self._graph is not None:
            return edges.select_graph_neighbours(
                self._graph, self._shape[0], k, is_last_only=is_last_only
            )

        def compute_rows(rows: Array) -> Array:
            distances = self._compute_distances(rows, self._targets)
            if self._is_self_search:
                distances[np.arange(len(rows)), rows] = 0
            return distances

        pair_count = self._shape[0] * self._shape[1]
        executor = ParallelExecutor(self._n_jobs, pair_count, self._report_progress)
        return edges.select_nearest_neighbours(
            compute_rows, self._shape, k, executor, is_last_only=is_last_only
        )

    def find_tree_edges(self, core_distances: Array, alpha: float) -> WeightedEdges:
        """The edges of the minimum spanning tree, in any order."""
        if self._graph is not None:
            sources, targets, lengths = self._graph
            core_bounds = np.maximum(core_distances[sources], core_distances[targets])
            with np.errstate(over="ignore"):
                graph = self._graph._replace(weights=np.maximum(lengths / alpha, core_bounds))
            return edges.reduce_to_spanning_tree(graph, self._shape[0])

        def compute_lengths(rows: Any, other_rows: Any) -> Array:
            lengths = self._compute_distances(rows, other_rows)
            if self._is_symmetric:
                return lengths
            # As in a fit, either direction links two core points.
            return np.minimum(lengths, self._compute_distances(other_rows, rows).T)

        return edges.grow_spanning_tree(
            compute_lengths, core_distances, alpha, self._report_progress
        )
