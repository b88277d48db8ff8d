"""Core linking, in rounds that each extend the search by one tree level.

The cores of a leaf that are connected within that leaf start as one set. Between rounds, each node
records whether all its cores are in one set; a dense region then costs one comparison of roots,
whatever its size.
"""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.forest import (
    EMPTY,
    MIXED,
    NO_RANK,
    Forest,
    find_common_root,
    load_set_ids,
    merge_sets,
    refresh_set_ids,
    update_parent_representatives,
)
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    Lanes,
    add_lanes,
    blend_lanes,
    compare_equal,
    compare_greater,
    compare_not_equal,
    extract_lane,
    find_first_lane,
    load_lanes,
    reduce_max,
    reduce_or,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.leaf_sets import initialise_sets
from dbscan_gpu_kernels.cpu.memory import atomic_load, atomic_store
from dbscan_gpu_kernels.cpu.neighbour_log import NeighbourLog
from dbscan_gpu_kernels.cpu.passes import PREVIOUS_LEAF, SAME_BLOCK
from dbscan_gpu_kernels.cpu.rows import get_readonly_view
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.traversal import (
    build_traversal,
    compute_max_block_cost,
    find_near_children,
)
from dbscan_gpu_kernels.cpu.tree import Tree, minimise_tree_levels
from dbscan_gpu_kernels.cpu.union_find import find_root
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items


def link_cores(
    tree: Tree, is_core: NDArray[np.bool_], log: NeighbourLog, executor: ParallelExecutor
) -> Forest | None:
    """Return the completed union-find, or None if the traversal exceeded its recheck budget."""
    shape, position_count = tree.shape, len(tree.rows)
    representatives, ranks = np.empty((2, shape.node_count), np.int32)
    leaf_count = position_count // LANES  # the first round fills these
    representatives[leaf_count:], ranks[leaf_count:] = EMPTY, NO_RANK
    forest = Forest(
        np.empty(position_count, np.int32),
        np.empty(position_count, np.int32),
        np.empty(leaf_count, np.uint16),
        representatives,
        ranks,
    )
    core_flags, top_level = get_readonly_view(is_core), shape.top_level
    for level in range(1, top_level + 1):
        arguments = tree, forest, core_flags, log.leaf_masks, level
        progress_range = (level - 1) / top_level, level / top_level
        if not executor.run_kernel(
            _link_level,
            shape.query_block_count,
            *arguments,
            max_item_cost=compute_max_block_cost(tree),
            is_metered=True,
            progress_range=progress_range,
        ):
            return None
        if level < top_level:
            if level == 1:
                minimise_tree_levels(shape.level_starts, ranks)
            update_parent_representatives(shape.level_starts, representatives, forest.parents)
    return forest


@inline
def _get_active_leaves(forest: Forest, query_block: int, search_pass: int) -> int:
    representatives = load_lanes(forest.representatives, query_block * LANES)
    leaf_mask: int = compare_not_equal(representatives, EMPTY)
    if search_pass <= SAME_BLOCK and leaf_mask:
        first = extract_lane(representatives, find_first_lane(leaf_mask))
        if first >= 0 and compare_equal(representatives, first) == leaf_mask:
            return 0
    return leaf_mask


@inline
def _filter_query_leaves(forest: Forest, query_block: int, node: int) -> int:
    ranks = load_lanes(forest.ranks, query_block * LANES)
    # NO_RANK overflows to a negative value.
    leaf_mask: int = compare_greater(add_lanes(ranks, 1), forest.ranks[to_uint64(node)])
    representative = atomic_load(forest.representatives, node)
    if leaf_mask and representative >= 0:
        root = find_root(forest.parents, representative)
        if root != representative:
            atomic_store(forest.representatives, node, root)
        leaf_mask &= compare_not_equal(
            load_lanes(forest.representatives, query_block * LANES), root
        )
    return leaf_mask


@inline
def _filter_query_points(forest: Forest, leaf: int, node: int) -> int:
    representative = atomic_load(forest.representatives, node)
    lane_mask: int = compare_not_equal(load_set_ids(forest, leaf), representative)
    return lane_mask & to_int64(forest.core_masks[to_uint64(leaf)])


@inline
def _filter_nodes(forest: Forest, representative: int, max_rank: int, first_node: int) -> int:
    """Return the mask of 16 nodes, less those above `max_rank` or in `representative`'s set."""
    representatives = load_lanes(forest.representatives, first_node)
    same_set_mask = compare_equal(representatives, representative if representative >= 0 else EMPTY)
    return ~(compare_greater(load_lanes(forest.ranks, first_node), max_rank) | same_set_mask)


@inline
def _filter_other_leaves(forest: Forest, leaf: int, other_block: int) -> int:
    representative, rank = atomic_load(forest.representatives, leaf), forest.ranks[to_uint64(leaf)]
    return _filter_nodes(forest, representative, to_int64(rank), other_block * LANES)


@inline
def _filter_other_nodes(forest: Forest, query_block: int, first_node: int) -> int:
    # NO_RANK overflows to a negative value.
    max_rank = reduce_max(add_lanes(load_lanes(forest.ranks, query_block * LANES), 1)) - 1
    representative = atomic_load(forest.representatives, forest.core_masks.size + query_block)
    return _filter_nodes(forest, representative, max_rank, first_node)


@inline
def _should_probe(forest: Forest, leaf: int, other_leaf: int) -> bool:
    """Return whether one pair of neighbours would join the two leaves completely."""
    representative: int = atomic_load(forest.representatives, leaf)
    return min(representative, atomic_load(forest.representatives, other_leaf)) >= 0


@inline
def _get_candidate_mask(forest: Forest, other_leaf: int) -> int:
    return to_int64(forest.core_masks[to_uint64(other_leaf)])


@inline
def _process_contained_node(
    forest: Forest, leaf: int, lane_mask: int, node: int, point_count: int
) -> bool:
    representative: int = atomic_load(forest.representatives, node)
    set_ids = load_set_ids(forest, leaf)
    while lane_mask and representative >= 0:
        set_id = to_int64(extract_lane(set_ids, find_first_lane(lane_mask)))
        lane_mask &= compare_not_equal(set_ids, set_id)
        merge_sets(forest, leaf, set_id, representative)
    return representative >= 0


@inline
def _process_tile(
    forest: Forest, search_pass: int, leaf: int, other_leaf: int, neighbour_masks: Lanes
) -> None:
    lane_mask = compare_not_equal(neighbour_masks, 0)
    if not lane_mask:
        return
    set_id = atomic_load(forest.representatives, leaf)
    other_id = atomic_load(forest.representatives, other_leaf)
    if min(set_id, other_id) >= 0:
        if set_id != other_id:
            root = merge_sets(forest, leaf, set_id, other_id)
            if root != other_id:
                atomic_store(forest.representatives, other_leaf, root)
        return

    set_ids = load_set_ids(forest, leaf)
    while lane_mask:
        set_id = to_int64(extract_lane(set_ids, find_first_lane(lane_mask)))
        set_mask = compare_equal(set_ids, set_id)
        lane_mask &= ~set_mask
        other_ids = load_set_ids(forest, other_leaf)
        neighbour_mask = to_int64(reduce_or(blend_lanes(neighbour_masks, ~set_mask, 0)))
        neighbour_mask &= compare_not_equal(other_ids, set_id)
        while neighbour_mask:
            other_id = to_int64(extract_lane(other_ids, find_first_lane(neighbour_mask)))
            set_mask = compare_equal(other_ids, other_id)
            neighbour_mask &= ~set_mask
            set_id = merge_sets(forest, leaf, set_id, other_id)
            # So that further tiles between these sets are skipped.
            if other_id != set_id:
                if set_mask == ALL_LANES:
                    atomic_store(forest.representatives, other_leaf, set_id)
                else:
                    other_ids = blend_lanes(other_ids, set_mask, set_id)
                    store_lanes(forest.set_ids, other_leaf * LANES, other_ids)


_traverse_tree = build_traversal(
    _get_active_leaves,
    _filter_query_leaves,
    _filter_query_points,
    _filter_other_leaves,
    _filter_other_nodes,
    _get_candidate_mask,
    _process_contained_node,
    _process_tile,
    min_listed_tiles=8,
    batch_tiles=24,
    should_probe=_should_probe,
)


@inline
def _has_candidates(tree: Tree, forest: Forest, query_block: int, level: int) -> bool:
    """Return whether round `level` has any node for `query_block` to visit."""
    parent = query_block >> LANE_BITS * (level - 1)
    first_node = tree.shape.level_starts[level - 1] + parent * LANES
    near_mask = find_near_children(tree, query_block, level - 1, parent)
    return near_mask & _filter_other_nodes(forest, query_block, first_node) != 0


@kernel
def _link_level(
    work_queue: WorkQueue,
    tree: Tree,
    forest: Forest,
    is_core: NDArray[np.bool_],
    leaf_masks: NDArray[np.uint16],
    level: int,
) -> None:
    for query_block in iterate_work_items(work_queue):
        node, first_leaf = tree.shape.level_starts[1] + query_block, query_block * LANES
        representative = atomic_load(forest.representatives, node)
        if representative >= 0:
            representative = find_root(forest.parents, representative)
            atomic_store(forest.representatives, node, representative)
        if level == 1:
            initialise_sets(tree, forest, is_core, leaf_masks, query_block)
        elif not _has_candidates(tree, forest, query_block, level):
            continue
        elif representative >= 0:
            representatives = load_lanes(forest.representatives, first_leaf)
            non_empty_mask = compare_not_equal(representatives, EMPTY)
            store_lanes(
                forest.representatives,
                first_leaf,
                blend_lanes(representatives, non_empty_mask, representative),
            )
        elif representative == MIXED:
            for leaf in range(first_leaf, first_leaf + LANES):
                refresh_set_ids(forest, leaf)
        _traverse_tree(
            work_queue, tree, forest, query_block, level if level > 1 else PREVIOUS_LEAF, level
        )
        if representative < 0:
            root = find_common_root(forest.representatives, forest.parents, first_leaf)
            atomic_store(forest.representatives, node, root)
