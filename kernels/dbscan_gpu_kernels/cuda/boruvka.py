"""The minimum spanning tree on the device; see boruvka.cu."""

import cupy
import numpy as np

from dbscan_gpu_kernels.common.boruvka import (
    compute_round_progress,
    get_search_reach,
    select_idle_components,
)
from dbscan_gpu_kernels.contract import Array, ProgressCallback, WeightedEdges
from dbscan_gpu_kernels.cuda.launch import WARP_SIZE, launch_threads, pack_struct
from dbscan_gpu_kernels.cuda.nearest_traversal import NearestTree
from dbscan_gpu_kernels.cuda.tree import count_nodes

MIXED, NO_TARGET, NO_ROW_PAIR = -2, -1, 2**64 - 1


def find_tree_edges(
    tree: NearestTree, core_distances: Array, alpha: float, report_progress: ProgressCallback
) -> WeightedEdges | None:
    """The sorted edges, or None if the recheck budget of `tree` is exceeded."""
    if (edges := _run_rounds(tree, core_distances, alpha, report_progress)) is None:
        return None
    weights, row_pairs = edges
    order = cupy.argsort(row_pairs)
    order = order[cupy.argsort(weights[order], kind="stable")]
    row_pairs = row_pairs[order]
    first_rows = (row_pairs >> np.uint64(32)).astype(np.int32)
    return WeightedEdges(
        first_rows, (row_pairs & np.uint64(2**31 - 1)).astype(np.int32), weights[order]
    )


def _run_rounds(
    tree: NearestTree, core_distances: Array, alpha: float, report_progress: ProgressCallback
) -> tuple[Array, Array] | None:
    """Each edge's weight, and its rows as `lower << 32 | higher`."""
    count, cores = len(tree.rows), core_distances[tree.rows]
    weight_arrays = {
        "cores": cores,
        "stored_cores": cupy.empty(len(tree.leaves) * WARP_SIZE, tree.dtype),
        "node_min_cores": cupy.full(count_nodes(tree.levels), np.inf, tree.dtype),
        "node_min_rows": tree.compute_node_min_rows(0),
    }
    edge_weights = pack_struct(**tree.search_fields, alpha=np.float64(alpha), **weight_arrays)
    tree.launch_on_leaves("encode_cores", edge_weights)
    tree.launch_on_inner_nodes("reduce_node_reals", weight_arrays["node_min_cores"])
    arrays = {
        "ids": cupy.arange(count, dtype=np.int32),
        "node_ids": tree.allocate_node_array(MIXED, np.int32),
        "parents": cupy.arange(count, dtype=np.int32),
        "weights": cores.copy(),
        "targets": cupy.full(count, NO_TARGET, np.int32),
        "min_weights": cupy.full(count, np.inf, np.float64).view(np.uint64),
        "min_row_pairs": cupy.full(count, NO_ROW_PAIR, np.uint64),
        "queries": cupy.zeros(len(tree.leaves), np.uint32),
    }
    components, join_count = pack_struct(**arrays), cupy.zeros(1, np.uint64)
    batches = tree.split_leaves(tree.count_batch_leaves(1))

    def launch_on_points(kernel: str, *arguments: Array) -> None:
        launch_threads(tree.variant, kernel, count, np.int32(count), components, *arguments)

    round_index = 0

    def report_round_progress(fraction: float) -> None:
        start, stop = compute_round_progress(round_index)
        report_progress(start + (stop - start) * fraction)

    while (component_count := count - int(join_count.get()[0])) > 1:
        idle = select_idle_components(arrays["ids"], component_count, round_index, cupy)
        arrays["min_weights"][idle] = 0
        arguments = edge_weights, components, np.float64(get_search_reach(round_index))
        for leaves in batches:
            if not tree.search_leaves("search_edges", leaves, arguments, report_round_progress):
                return None
        launch_on_points("select_edges", tree.rows)
        launch_on_points("join_components", tree.rows, join_count)
        tree.launch_on_leaves("rename_components", components)
        tree.launch_on_inner_nodes("find_node_components", tree.struct, components)
        launch_on_points("drop_internal_edges")
        round_index += 1
    has_joined = arrays["min_row_pairs"] != np.uint64(NO_ROW_PAIR)
    return arrays["min_weights"][has_joined].view(np.float64), arrays["min_row_pairs"][has_joined]
