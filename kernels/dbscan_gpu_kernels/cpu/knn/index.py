"""The `NearestIndex` of contract.py."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import (
    EpsConversion,
    Neighbours,
    Space,
    ThresholdRule,
    WeightedEdges,
)
from dbscan_gpu_kernels.cpu.knn.boruvka import Boruvka
from dbscan_gpu_kernels.cpu.knn.candidates import create_candidate_pool
from dbscan_gpu_kernels.cpu.knn.conversion import convert_to_eps
from dbscan_gpu_kernels.cpu.knn.edge_order import sort_edges
from dbscan_gpu_kernels.cpu.knn.kth_distances import (
    MAX_LIST_SIZE,
    count_list_candidates,
    find_kth_distances,
)
from dbscan_gpu_kernels.cpu.knn.neighbours import NeighbourQuery, find_neighbours
from dbscan_gpu_kernels.cpu.knn.search_tree import (
    SearchTree,
    estimate_leaf_cost,
    generate_search_trees,
)
from dbscan_gpu_kernels.cpu.lanes import LANES
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tree import reduce_tree_levels


class CpuNearestIndex:
    def __init__(self, space: Space, conversion: EpsConversion, executor: ParallelExecutor) -> None:
        self._trees = generate_search_trees(space, executor)
        self._tree = next(self._trees)
        self._conversion, self._executor = conversion, executor
        self._row_count = len(space.points)

    def compute_kth_distances(self, k: int) -> NDArray[np.float64]:
        distances = np.empty(self._row_count)
        if k <= MAX_LIST_SIZE:
            arguments = self._conversion, k, distances
            self._search_leaves(find_kth_distances, k, count_list_candidates(k), *arguments)
            return distances
        # Without rows, reduced distances need converting only once they are final.
        identity = self._conversion._replace(rule=int(ThresholdRule.IDENTITY))
        rows = np.empty((self._row_count, 1), np.int32)
        self._search_heaps(k, identity, 0, Neighbours(distances[:, None], rows))
        convert_to_eps(self._conversion, distances, self._executor.thread_count)
        return distances

    def find_neighbours(self, k: int, query_count: int | None) -> Neighbours:
        shape = query_count or self._row_count, k
        results = Neighbours(np.empty(shape), np.empty(shape, np.int32))
        self._search_heaps(k, self._conversion, query_count or 0, results)
        return results

    def find_tree_edges(self, core_distances: NDArray[np.float64], alpha: float) -> WeightedEdges:
        boruvka = Boruvka(self._tree, core_distances, self._conversion, alpha, self._executor)
        self._run_phase(boruvka.run_rounds)
        edges = boruvka.get_edges()
        del boruvka
        return sort_edges(*edges)

    def _search_heaps(
        self, k: int, conversion: EpsConversion, first_target_row: int, results: Neighbours
    ) -> None:
        shape = self._tree.shape
        node_max_rows = np.zeros(shape.node_count, np.int32)
        leaf_max_rows = self._tree.rows.reshape(-1, LANES).max(axis=1)
        node_max_rows[: len(leaf_max_rows)] = leaf_max_rows
        reduce_tree_levels(shape, node_max_rows, np.maximum.reduce)
        query = NeighbourQuery(conversion, first_target_row, node_max_rows, results)
        heap_shape = self._executor.thread_count + 1, LANES, k
        heap_pool = Neighbours(np.empty(heap_shape), np.empty(heap_shape, np.int32))
        self._search_leaves(find_neighbours, k, 0, heap_pool, query)

    def _search_leaves(
        self, search: Callable[..., None], k: int, capacity: int, *arguments: Any
    ) -> None:
        self._run_phase(
            lambda tree: self._executor.run_kernel(
                search,
                len(tree.points),
                tree,
                create_candidate_pool(tree, capacity, self._executor),
                *arguments,
                max_item_cost=estimate_leaf_cost(tree, k),
                progress_range=(0.0, 1.0),
            )
        )

    def _run_phase(self, phase: Callable[[SearchTree], bool]) -> None:
        """Run `phase`; if it exceeds its recheck budget, rerun it on the float64 tree."""
        while not phase(self._tree):
            del self._tree
            self._tree = next(self._trees)
