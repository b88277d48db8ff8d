"""The traversal of the tree by the points of one leaf, whose search radii shrink as it proceeds.

It starts at that leaf and climbs. Below each ancestor it descends depth first, nearest node first.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu_kernels.cpu.jit import inline, to_int64
from dbscan_gpu_kernels.cpu.knn.distances import (
    compute_group_distances,
    compute_point_box_distances,
)
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree
from dbscan_gpu_kernels.cpu.knn.vectors import load_value, store_value
from dbscan_gpu_kernels.cpu.lanes import (
    LANE_BITS,
    LANES,
    Lanes,
    blend_lanes,
    load_lanes,
    reduce_min,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.tree import get_child_mask

MAX_INT32 = 2**31 - 1
MAX_LEVELS = 8
STACK_LANES = MAX_LEVELS * LANES


def define_traversal(
    filter_children: Callable[..., tuple[int, Lanes]],
    filter_queries: Callable[..., int],
    visit_leaf: Callable[..., None],
) -> Callable[..., None]:
    """Return `traverse_tree(tree, visitor, leaf, queries)`, for a mask of the points of `leaf`.

    - `filter_children(tree, visitor, queries, sibling_group, distances)` returns the nodes that may
      matter to `queries`, given lower bounds on their distances, and their sort keys.
    - `filter_queries(tree, visitor, node, distances)` returns the queries to which `node` may
      matter, given their distances to its box.
    - `visit_leaf(tree, visitor, leaf, queries, other_leaf)` processes a tile.
    """

    @inline
    def traverse_tree(tree: SearchTree, visitor: Any, leaf: int, queries: int) -> None:
        point_count, level_starts = tree.shape
        # By level: the sibling group in progress, its unvisited nodes, and their sort keys.
        parents = allocate_stack_array(MAX_LEVELS, np.int64)
        pending_masks = allocate_stack_array(MAX_LEVELS, np.int64)
        keys = allocate_stack_array(STACK_LANES, np.int32)
        level, ancestor_level = 0, 0
        parents[0], pending = leaf >> LANE_BITS, 1 << (leaf & LANES - 1)
        store_lanes(keys, 0, leaf & LANES - 1)
        while True:
            if pending:
                candidates = blend_lanes(load_lanes(keys, level * LANES), ~pending, MAX_INT32)
                child = to_int64(reduce_min(candidates)) & LANES - 1
                pending &= ~(1 << child)
                index = load_value(parents, level) * LANES + child
                node = load_value(level_starts, level) + index
                distances = compute_point_box_distances(tree, leaf, node)
                node_queries = queries & filter_queries(tree, visitor, node, distances)
                if not node_queries:
                    continue
                if level == 0:
                    visit_leaf(tree, visitor, leaf, node_queries, index)
                    continue
                store_value(pending_masks, level, pending)
                level, visited = level - 1, 0
            elif level + 1 < ancestor_level:
                level += 1
                pending = load_value(pending_masks, level)
                continue
            elif ancestor_level < level_starts.size - 2:
                level, ancestor_level = ancestor_level, ancestor_level + 1
                index, node_queries = leaf >> LANE_BITS * ancestor_level, queries
                visited = 1 << (leaf >> LANE_BITS * level & LANES - 1)
            else:
                return
            store_value(parents, level, index)
            sibling_group = (load_value(level_starts, level) >> LANE_BITS) + index
            distances = compute_group_distances(tree, leaf, node_queries, sibling_group)
            pending, child_keys = filter_children(
                tree, visitor, node_queries, sibling_group, distances
            )
            pending &= get_child_mask(point_count, level + 1, index) & ~visited
            store_lanes(keys, level * LANES, child_keys)

    return traverse_tree
