"""The tree traversal that all phases share.

A query block visits the nodes within the search radius in *passes*, nearest first: each leaf
itself, then the previous leaf, then the rest of the block, then the nodes under each higher
ancestor. The tiles that it reaches are searched in batches. A phase supplies these callbacks, each
of which takes the phase's state first:

- `get_active_leaves(state, query_block, search_pass)`: the mask of the block's leaves whose result
  could still change.
- `filter_query_leaves(state, query_block, node)`: the same, for a change by `node`.
- `filter_query_points(state, leaf, node)`: the same, among the points of `leaf`.
- `filter_other_leaves(state, leaf, other_block)`: the mask of the leaves of `other_block` that
  could change the result of `leaf`.
- `filter_other_nodes(state, query_block, first_node)`: the same, for 16 internal nodes and a block.
- `get_candidate_mask(state, other_leaf)`: the points of `other_leaf` that count as neighbours.
- `process_contained_node(state, leaf, lane_mask, node, point_count)`: all points of `node` are
  neighbours of those in `lane_mask`. Returns False to visit the node's children instead.
- `process_tile(state, search_pass, leaf, other_leaf, neighbour_masks)`: takes, for each point of
  `leaf`, the mask of the neighbours that were found in `other_leaf`.

Tree-based parallel DBSCAN, which updates the clusters during traversal and stores no neighbour
lists: Prokopenko, Lebrun-Grandie and Arndt, "Fast tree-based algorithms for DBSCAN for
low-dimensional data on GPUs", ICPP 2023, doi:10.1145/3605573.3605594.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dbscan_gpu_kernels.cpu.batch import LEAF_BITS, allocate_batch
from dbscan_gpu_kernels.cpu.batch_search import build_batch_search
from dbscan_gpu_kernels.cpu.distance import (
    find_containing_boxes,
    find_containing_points,
    find_near_boxes,
    find_near_points,
    find_small_boxes,
    localise_parameters,
)
from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters
from dbscan_gpu_kernels.cpu.jit import inline, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    append_lanes,
    count_lanes,
    find_first_lane,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, atomic_load, atomic_store
from dbscan_gpu_kernels.cpu.passes import SAME_BLOCK, SAME_LEAF
from dbscan_gpu_kernels.cpu.tile_filter import (
    get_separated_leaves,
    should_test_boxes,
)
from dbscan_gpu_kernels.cpu.tree import Tree, get_child_mask
from dbscan_gpu_kernels.cpu.work_queue import COST_QUOTA, IS_CANCELLED, WorkQueue

MAX_LEVELS = 16

# With room for `append_lanes` to exceed `min_listed_tiles`.
MAX_LISTED_TILES = 128

# Testing the query points against a block's box usually costs about as much as it prunes. After
# this many tiles, the leaves' boxes are evidently pruning badly.
LONG_TRAVERSAL_TILES = 512

# With fewer small leaves in a block, testing for contained ones costs more than it saves.
MIN_SMALL_LEAVES = 8

# Two sets of duplicates at a distance within rounding error of eps would need an exact recheck for
# every pair. A traversal that exceeds this rate by more than `Tree.recheck_budget` cancels the
# phase, which is then rerun on a more precise tree.
RECHECKS_PER_TILE = 4


@inline
def find_near_children(tree: Tree, query_block: int, level: int, parent: int) -> int:
    """Return the mask of the children of `parent`, on `level`, that may be near `query_block`.

    It excludes the child that contains the block, which earlier passes have covered.
    """
    point_count, level_starts = tree.shape
    sibling_group = (level_starts[to_uint64(level)] >> LANE_BITS) + parent
    near_mask: int = find_near_boxes(
        tree.distance_parameters,
        tree.boxes,
        sibling_group,
        tree.boxes,
        level_starts[1] + query_block,
    )
    ancestor = query_block >> LANE_BITS * (level - 1)
    own_mask = to_int64(ancestor >> LANE_BITS == parent) << (ancestor & LANES - 1)
    return near_mask & ~own_mask & get_child_mask(point_count, level + 1, parent)


def build_traversal(
    get_active_leaves: Callable[..., int],
    filter_query_leaves: Callable[..., int],
    filter_query_points: Callable[..., int],
    filter_other_leaves: Callable[..., int],
    filter_other_nodes: Callable[..., int],
    get_candidate_mask: Callable[..., int],
    process_contained_node: Callable[..., bool],
    process_tile: Callable[..., None],
    min_listed_tiles: int,
    batch_tiles: int,
    should_probe: Callable[..., bool] | None = None,
) -> Callable[..., None]:
    """Return the traversal function, specialised for one phase's callbacks.

    It lists `min_listed_tiles`, then searches them in batches of up to `batch_tiles`. Larger values
    have less overhead, but prune with older results. Where `should_probe(state, leaf, other_leaf)`,
    one point of a tile is searched before the others, which its result may make unnecessary.
    """

    probes_first = should_probe is not None
    search_batch = build_batch_search(
        filter_query_points, get_candidate_mask, process_tile, should_probe
    )

    @inline
    def select_children(tree: Tree, state: Any, query_block: int, level: int, parent: int) -> int:
        """Return the mask of the children to visit, below that of the small ones."""
        first_node = tree.shape.level_starts[to_uint64(level)] + parent * LANES
        child_mask = find_near_children(tree, query_block, level, parent)
        child_mask &= filter_other_nodes(state, query_block, first_node)
        if child_mask:
            parameters = tree.distance_parameters
            child_mask |= find_small_boxes(parameters, tree.boxes, first_node >> LANE_BITS) << LANES
        return child_mask

    @inline
    def visit_node(
        tree: Tree,
        parameters: DistanceParameters,
        state: Any,
        query_block: int,
        leaf_mask: int,
        level: int,
        index: int,
        is_small: bool,
        tests_points: bool,
    ) -> int:
        """Return the query leaves in `leaf_mask` that must visit the children of a node."""
        point_count, level_starts = tree.shape
        points, boxes = tree.points, tree.boxes
        node = level_starts[to_uint64(level)] + index
        leaf_mask &= find_near_boxes(parameters, boxes, query_block, boxes, node)
        if not (tests_points or is_small):
            return leaf_mask
        containing_mask = find_containing_boxes(parameters, boxes, query_block, boxes, node)
        unchecked_mask = leaf_mask if tests_points else leaf_mask & containing_mask
        while unchecked_mask:
            bit = unchecked_mask & -unchecked_mask
            unchecked_mask ^= bit
            leaf = query_block * LANES + find_first_lane(bit)
            lane_mask = filter_query_points(state, leaf, node)
            if not containing_mask & bit:
                lane_mask &= find_near_points(parameters, points, leaf, boxes, node)
                if lane_mask and (
                    not is_small
                    or lane_mask & ~find_containing_points(parameters, points, leaf, boxes, node)
                ):
                    continue
            capacity = LANES << LANE_BITS * level
            node_size = min(capacity, point_count - index * capacity)
            if not lane_mask or process_contained_node(state, leaf, lane_mask, node, node_size):
                leaf_mask ^= bit
        return leaf_mask

    @inline
    def visit_leaves(
        tree: Tree,
        parameters: DistanceParameters,
        state: Any,
        leaf: int,
        other_block: int,
        tile_mask: int,
        small_mask: int,
    ) -> int:
        """Return the leaves of `other_block` in `tile_mask` with which `leaf` needs a tile."""
        boxes = tree.boxes
        tile_mask &= filter_other_leaves(state, leaf, other_block)
        tile_mask &= ~get_separated_leaves(tree.tile_filter, other_block, leaf)
        if should_test_boxes(tree.tile_filter, tile_mask):
            tile_mask &= find_near_boxes(parameters, boxes, other_block, boxes, leaf)
        # A probe costs no more than a containment test.
        if probes_first or count_lanes(small_mask) < MIN_SMALL_LEAVES:
            return tile_mask
        contained_mask = find_containing_boxes(parameters, boxes, other_block, boxes, leaf)
        contained_mask &= tile_mask
        while contained_mask:
            bit = contained_mask & -contained_mask
            contained_mask ^= bit
            other_leaf = other_block * LANES + find_first_lane(bit)
            lane_mask = filter_query_points(state, leaf, other_leaf)
            leaf_size = min(LANES, tree.shape.point_count - other_leaf * LANES)
            if not lane_mask or process_contained_node(
                state, leaf, lane_mask, other_leaf, leaf_size
            ):
                tile_mask ^= bit
        return tile_mask

    @inline
    def traverse_tree(
        work_queue: WorkQueue,
        tree: Tree,
        state: Any,
        query_block: int,
        first_pass: int,
        last_pass: int,
    ) -> None:
        point_count, level_starts = tree.shape
        boxes, first_leaf = tree.boxes, query_block * LANES
        remaining_recheck_budget, total_tile_count = tree.recheck_budget, 0
        # Per level above the current one: the mask of the visiting query leaves, above the
        # `child_mask` of the unvisited children.
        pending_stack = allocate_stack_array(MAX_LEVELS, np.int64)
        listed_tiles, batch = allocate_stack_array(MAX_LISTED_TILES, np.int32), allocate_batch()
        parameters = localise_parameters(
            tree.distance_parameters, boxes, level_starts[1] + query_block, level_starts[-2]
        )
        for search_pass in range(first_pass, last_pass + 1):
            leaf_mask = get_active_leaves(state, query_block, search_pass)
            if not leaf_mask:
                break
            level = top_level = max(search_pass - 1, 0)
            parent, tile_count, child_mask = query_block >> LANE_BITS * level, 0, 0
            # The query leaves that have yet to list their tiles in `other_block`.
            other_block, pending_mask = query_block, 0
            if search_pass > SAME_BLOCK:
                child_mask = select_children(tree, state, query_block, level, parent)
            elif search_pass == SAME_BLOCK:
                pending_mask = leaf_mask
            else:
                # These tiles are nearly always within the radius, so they skip the node tests.
                if search_pass == SAME_LEAF:
                    contained_mask = leaf_mask & find_small_boxes(parameters, boxes, query_block)
                    leaf_mask ^= contained_mask
                    while contained_mask:
                        leaf = first_leaf + find_first_lane(contained_mask)
                        contained_mask &= contained_mask - 1
                        lane_mask = filter_query_points(state, leaf, leaf)
                        leaf_size = min(LANES, point_count - leaf * LANES)
                        process_contained_node(state, leaf, lane_mask, leaf, leaf_size)
                else:
                    leaf_mask &= ~1
                for offset in range(LANES):
                    other_leaf = first_leaf + offset - (search_pass - SAME_LEAF)
                    listed_tiles[to_uint64(tile_count)] = offset << LEAF_BITS | other_leaf
                    tile_count += leaf_mask >> offset & 1

            while True:
                while tile_count < min_listed_tiles:
                    if pending_mask:
                        small_mask = find_small_boxes(parameters, boxes, other_block)
                        other_mask = get_child_mask(point_count, to_int64(1), other_block)
                        # The earlier passes have covered each leaf and the previous one.
                        covered_mask = 3 if search_pass == SAME_BLOCK else 0
                        while pending_mask and tile_count < min_listed_tiles:
                            offset = find_first_lane(pending_mask)
                            pending_mask &= pending_mask - 1
                            tile_mask = visit_leaves(
                                tree,
                                parameters,
                                state,
                                first_leaf + offset,
                                other_block,
                                other_mask & ~(covered_mask << offset >> 1),
                                small_mask,
                            )
                            first_tile = offset << LEAF_BITS | other_block * LANES
                            tile_count = append_lanes(
                                listed_tiles, tile_count, tile_mask, first_tile
                            )
                    elif child_mask & ALL_LANES:
                        bit = child_mask & -child_mask
                        child_mask ^= bit
                        index = parent * LANES + find_first_lane(bit)
                        node = level_starts[to_uint64(level)] + index
                        query_mask = leaf_mask & filter_query_leaves(state, query_block, node)
                        if not query_mask:
                            continue
                        tests_points = level > 1 or total_tile_count > LONG_TRAVERSAL_TILES
                        query_mask = visit_node(
                            tree,
                            parameters,
                            state,
                            query_block,
                            query_mask,
                            level,
                            index,
                            child_mask & bit << LANES != 0,
                            tests_points and should_test_boxes(tree.tile_filter, ALL_LANES),
                        )
                        if level == 1:
                            other_block, pending_mask = index, query_mask
                        elif query_mask:
                            pending_stack[level] = leaf_mask << 2 * LANES | child_mask
                            level, parent, leaf_mask = level - 1, index, query_mask
                            child_mask = select_children(tree, state, query_block, level, parent)
                    elif level < top_level:
                        level, parent = level + 1, parent >> LANE_BITS
                        leaf_mask = pending_stack[level] >> 2 * LANES
                        child_mask = pending_stack[level] & 2 ** (2 * LANES) - 1
                    else:
                        break
                if not tile_count:
                    break
                # A leaf's tiles go to different batches, so that the first can prune the others.
                batch_count = (tile_count - 1) // batch_tiles + 1
                for index in range(batch_count):
                    remaining_recheck_budget -= search_batch(
                        tree,
                        parameters,
                        state,
                        query_block,
                        search_pass,
                        batch,
                        listed_tiles,
                        index,
                        batch_count,
                        (tile_count - 1 - index) // batch_count + 1,
                    )
                remaining_recheck_budget += RECHECKS_PER_TILE * tile_count
                work_queue.thread_state[COST_QUOTA] -= tile_count * tree.points.shape[1] * LANES**2
                total_tile_count += tile_count
                tile_count = 0
                if remaining_recheck_budget < 0:
                    atomic_store(work_queue.shared_state, IS_CANCELLED, 1)
                if atomic_load(work_queue.shared_state, IS_CANCELLED):
                    return
                if pending_mask and search_pass > SAME_BLOCK:
                    node = level_starts[1] + other_block
                    pending_mask &= filter_query_leaves(state, query_block, node)

    return traverse_tree


def compute_max_block_cost(tree: Tree) -> int:
    """Return the coordinate differences that one query block computes if nothing is pruned."""
    return LANES * LANES * tree.points.size
