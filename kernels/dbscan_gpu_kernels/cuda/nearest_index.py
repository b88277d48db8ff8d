"""Searches without a radius on one tree, which is rebuilt in float64 if it is too imprecise."""

from collections.abc import Callable

import cupy
import numpy as np

from dbscan_gpu_kernels.common.margins import compute_extent, generate_search_encodings
from dbscan_gpu_kernels.contract import (
    Array,
    EpsConversion,
    Neighbours,
    Norm,
    ProgressCallback,
    Space,
    WeightedEdges,
)
from dbscan_gpu_kernels.cuda.boruvka import find_tree_edges
from dbscan_gpu_kernels.cuda.index import VariantVerifier
from dbscan_gpu_kernels.cuda.launch import WARP_SIZE, mark_nvtx_range, pack_struct
from dbscan_gpu_kernels.cuda.nearest_traversal import NearestTree
from dbscan_gpu_kernels.cuda.order import order_rows
from dbscan_gpu_kernels.cuda.program import SearchTraits
from dbscan_gpu_kernels.cuda.rows import compute_point_statistics, upload_array, upload_space
from dbscan_gpu_kernels.cuda.tree import Layout, select_variant

# The heaps of one launch hold at most this many entries, of 12 bytes.
MAX_HEAP_ENTRIES = 2**24


class CudaNearestIndex:
    """The `NearestIndex` of contract.py."""

    @mark_nvtx_range("build index")
    def __init__(
        self,
        space: Space,
        conversion: EpsConversion,
        report_progress: ProgressCallback,
        verify_variant: VariantVerifier,
        self_test_traits: SearchTraits | None,
    ) -> None:
        self._space = space = upload_space(space)
        self._conversion, self._report_progress = conversion, report_progress
        self._verify_variant, self._is_self_test = verify_variant, self_test_traits is not None
        statistics = compute_point_statistics(space)
        bounds = statistics.low, statistics.high
        # Ordering compares float32 coordinates in units of the radius.
        radius = min(max(compute_extent(*bounds) / len(space.points), 1e-150), 1e150)
        threshold = radius * radius if space.norm == Norm.EUCLIDEAN else radius
        self._rows = order_rows(space._replace(distance_threshold=threshold), statistics)
        self._encodings = list(generate_search_encodings(space, bounds, statistics.sample))
        if self_test_traits and self_test_traits.is_exact:
            del self._encodings[:-1]
        self._tree = self._build_next_tree()

    @mark_nvtx_range("core distances")
    def compute_kth_distances(self, k: int) -> Array:
        distances = cupy.empty(len(self._rows), np.float64)
        return self._run_phase(lambda tree: self._search(tree, k, 0, Neighbours(distances, None)))[
            0
        ]

    @mark_nvtx_range("nearest neighbours")
    def find_neighbours(self, k: int, query_count: int | None) -> Neighbours:
        shape = query_count or len(self._rows), k
        results = Neighbours(cupy.empty(shape, np.float64), cupy.empty(shape, np.int32))
        return self._run_phase(lambda tree: self._search(tree, k, query_count or 0, results))

    @mark_nvtx_range("spanning tree")
    def find_tree_edges(self, core_distances: Array, alpha: float) -> WeightedEdges:
        cores = upload_array(core_distances)
        return self._run_phase(
            lambda tree: find_tree_edges(tree, cores, alpha, self._report_progress)
        )

    def _search(
        self, tree: NearestTree, k: int, first_target_row: int, results: Neighbours
    ) -> Neighbours | None:
        """Fill and return `results`, which without rows are the k-th distances."""
        node_min_rows = tree.compute_node_min_rows(first_target_row)
        query = pack_struct(
            **tree.search_fields,
            node_min_rows=node_min_rows,
            query_count=np.int32(len(results.distances)),
            first_target_row=np.int32(first_target_row),
            needs_rows=np.int32(results.rows is not None),
        )
        batch_size = min(tree.count_batch_leaves(k), MAX_HEAP_ENTRIES // (k * WARP_SIZE) + 1)
        lengths = cupy.empty(batch_size * k * WARP_SIZE, np.float64)
        rows = cupy.empty(len(lengths), np.int32)
        arguments = query, pack_struct(lengths=lengths, rows=rows, k=np.int32(k))
        output = pack_struct(lengths=results.distances, rows=results.rows)
        for leaves in tree.split_leaves(batch_size):
            if not tree.search_leaves(
                "search_neighbours", leaves, arguments, self._report_progress
            ):
                return None
            tree.launch_on_leaves("store_neighbours", *arguments, output, leaves=leaves)
        return results

    def _build_next_tree(self) -> NearestTree:
        encoding = self._encodings.pop(0)
        layout = Layout(encoding.coordinates, is_self_test=self._is_self_test, is_nearest=True)
        self._verify_variant(select_variant(self._space, layout))
        return NearestTree(self._space, self._rows, layout, encoding, self._conversion)

    def _run_phase[Result](self, phase: Callable[[NearestTree], Result | None]) -> Result:
        while (result := phase(self._tree)) is None:
            del self._tree  # first, so that both trees are never held at once
            self._tree = self._build_next_tree()
        return result
