"""Core marking: each point sums its neighbours' weights until it reaches the threshold."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Density
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_index, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    Lanes,
    and_lanes,
    append_lanes,
    blend_lanes,
    compare_greater,
    compare_not_equal,
    count_bits,
    extract_lane,
    find_first_lane,
    load_lanes,
    reduce_sum,
    store_flags,
    store_lanes,
    subtract_lanes,
    xor_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, atomic_add
from dbscan_gpu_kernels.cpu.neighbour_log import NeighbourLog, pack_entry
from dbscan_gpu_kernels.cpu.passes import SAME_LEAF
from dbscan_gpu_kernels.cpu.rows import get_readonly_view
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.traversal import build_traversal, compute_max_block_cost
from dbscan_gpu_kernels.cpu.tree import QUERY_BLOCK_SIZE, Tree, reduce_tree_levels
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# The tiles that one query block can keep until it knows which of its points are not core.
MAX_KEPT_TILES = 1024
KEPT_TILES_SIZE = MAX_KEPT_TILES + 1
MAX_KEPT_MASKS = KEPT_TILES_SIZE * LANES


class TreeWeights(NamedTuple):
    has_negatives: bool
    by_position: NDArray[np.int64]
    by_node: NDArray[np.int64]


class CoreCountState(NamedTuple):
    # None if every weight is 1.
    weights: TreeWeights | None
    point_count: int
    # Per point of the query block: the threshold minus the weight summed so far. It is int32
    # without weights.
    remaining_weights: NDArray[Any]
    # Per leaf of the query block: a mask of the points that are still summing.
    active_masks: NDArray[np.int32]
    log: NeighbourLog
    # The block's tiles with other leaves, as `pack_entry` of their first point with no neighbours.
    # The last value is their count.
    kept_tiles: NDArray[np.int64]
    kept_masks: NDArray[np.uint16]
    # Per leaf of the query block: a mask of the points with a neighbour that is not kept.
    unlogged_masks: NDArray[np.int32]


def mark_cores(
    tree: Tree, density: Density, log: NeighbourLog, executor: ParallelExecutor
) -> NDArray[np.bool_] | None:
    """Return core flags by position, or None if the traversal exceeded its recheck budget.

    Fills `log`.
    """
    shape = tree.shape
    log.ranges[-1] = 0
    weights, threshold = None, np.array([min(density.threshold, shape.point_count + 1)], np.int32)
    if density.weights is not None:
        weights, threshold = (
            _build_tree_weights(tree, density, executor),
            np.array([density.threshold], np.int64),
        )
    is_core = np.empty(len(tree.rows), np.bool_)
    arguments = tree, weights, threshold, is_core, log
    is_complete = executor.run_kernel(
        _mark_cores,
        shape.query_block_count,
        *arguments,
        max_item_cost=compute_max_block_cost(tree),
        is_metered=True,
        progress_range=(0, 1),
    )
    return is_core[: shape.point_count] if is_complete else None


def _build_tree_weights(tree: Tree, density: Density, executor: ParallelExecutor) -> TreeWeights:
    by_position, by_node = (
        np.empty(len(tree.rows), np.int64),
        np.zeros(tree.shape.node_count, np.int64),
    )
    weights = TreeWeights(bool(density.has_negative_weights), by_position, by_node)
    max_weight = 2**63 - 1 if weights.has_negatives else int(density.threshold)
    assert density.weights is not None
    arguments = get_readonly_view(density.weights), tree.rows, weights, max_weight
    executor.run_kernel(_sum_leaf_weights, tree.shape.query_block_count, *arguments)
    reduce_tree_levels(tree.shape, by_node, np.add.reduce, max_weight)
    return weights


@kernel
def _sum_leaf_weights(
    work_queue: WorkQueue,
    row_weights: NDArray[np.int64],
    rows: NDArray[np.int32],
    weights: TreeWeights,
    max_weight: int,
) -> None:
    for query_block in iterate_work_items(work_queue):
        for leaf in range(query_block * LANES, (query_block + 1) * LANES):
            leaf_weight = 0
            for position in range(leaf * LANES, (leaf + 1) * LANES):
                weight = row_weights[rows[position]] if position < row_weights.size else 0
                weights.by_position[position] = weight
                leaf_weight += weight
            weights.by_node[leaf] = min(leaf_weight, max_weight)


# These take `weights` apart from the state: Numba eliminates a branch only on a None argument.


@inline
def _is_weightless(weights: TreeWeights | None, node: int) -> bool:
    if weights is None:
        return False
    return not (weights.has_negatives or weights.by_node[node])


@inline
def _get_node_weight(weights: TreeWeights | None, node: int, point_count: int) -> int:
    if weights is None:
        return point_count
    return to_int64(weights.by_node[node])


@inline
def _update_point_weights(
    weights: TreeWeights | None, state: CoreCountState, leaf_offset: int, remaining_weights: Lanes
) -> None:
    store_lanes(state.remaining_weights, leaf_offset * LANES, remaining_weights)
    if weights is None or not weights.has_negatives:
        state.active_masks[leaf_offset] = compare_greater(remaining_weights, 0)


@inline
def _subtract_neighbours(
    weights: TreeWeights | None, state: CoreCountState, start: int, other_leaf: int, masks: Lanes
) -> Lanes:
    """Return the remaining weights of the leaf at `start` in its block, less those in `masks`."""
    remaining_weights = state.remaining_weights
    if weights is None:
        return subtract_lanes(load_lanes(remaining_weights, start), count_bits(masks))
    other_weights = load_lanes(weights.by_position, other_leaf * LANES)
    # Skipping the points that have reached the threshold prevents overflow.
    lane_mask = compare_not_equal(masks, 0) & state.active_masks[start >> LANE_BITS]
    while lane_mask:
        lane = find_first_lane(lane_mask)
        lane_mask &= lane_mask - 1
        neighbour_weights = blend_lanes(other_weights, ~extract_lane(masks, lane), 0)
        remaining_weights[start + lane] -= reduce_sum(neighbour_weights)
    return load_lanes(remaining_weights, start)


@inline
def _get_active_leaves(state: CoreCountState, query_block: int, search_pass: int) -> int:
    return compare_not_equal(load_lanes(state.active_masks, 0), 0)


@inline
def _filter_query_leaves(state: CoreCountState, query_block: int, node: int) -> int:
    if _is_weightless(state.weights, node):
        store_lanes(state.unlogged_masks, 0, ALL_LANES)
        return 0
    return compare_not_equal(load_lanes(state.active_masks, 0), 0)


@inline
def _filter_query_points(state: CoreCountState, leaf: int, node: int) -> int:
    return to_int64(state.active_masks[leaf & LANES - 1])


@inline
def _keep_all_nodes(state: CoreCountState, query: int, other: int) -> int:
    return to_int64(ALL_LANES)


@inline
def _get_candidate_mask(state: CoreCountState, other_leaf: int) -> int:
    return (1 << min(state.point_count - other_leaf * LANES, LANES)) - 1


@inline
def _process_contained_node(
    state: CoreCountState, leaf: int, lane_mask: int, node: int, point_count: int
) -> bool:
    weight, leaf_offset = _get_node_weight(state.weights, node, point_count), leaf & LANES - 1
    remaining_weights = load_lanes(state.remaining_weights, leaf_offset * LANES)
    remaining_weights = blend_lanes(
        remaining_weights, lane_mask, subtract_lanes(remaining_weights, weight)
    )
    _update_point_weights(state.weights, state, leaf_offset, remaining_weights)
    if node == leaf:
        store_lanes(state.log.leaf_masks, leaf * LANES, lane_mask)
    else:
        state.unlogged_masks[leaf_offset] |= lane_mask
    return True


@inline
def _process_tile(
    state: CoreCountState, search_pass: int, leaf: int, other_leaf: int, neighbour_masks: Lanes
) -> None:
    leaf_offset = leaf & LANES - 1
    remaining_weights = _subtract_neighbours(
        state.weights, state, leaf_offset * LANES, other_leaf, neighbour_masks
    )
    _update_point_weights(state.weights, state, leaf_offset, remaining_weights)
    if search_pass == SAME_LEAF:
        store_lanes(state.log.leaf_masks, leaf * LANES, neighbour_masks)
        return
    index = state.kept_tiles[MAX_KEPT_TILES]
    if index == MAX_KEPT_TILES - 1:
        index = 0
        store_lanes(state.unlogged_masks, 0, ALL_LANES)
    state.kept_tiles[to_uint64(index)] = pack_entry(leaf_offset * LANES, other_leaf, to_int64(0))
    store_lanes(state.kept_masks, index * LANES, neighbour_masks)
    lane_mask = compare_not_equal(neighbour_masks, 0) & state.active_masks[leaf_offset]
    state.kept_tiles[MAX_KEPT_TILES] = index + (lane_mask != 0)


_traverse_tree = build_traversal(
    _get_active_leaves,
    _filter_query_leaves,
    _filter_query_points,
    _keep_all_nodes,
    _keep_all_nodes,
    _get_candidate_mask,
    _process_contained_node,
    _process_tile,
    min_listed_tiles=96,
    batch_tiles=32,
)


@inline
def _log_neighbours(state: CoreCountState, query_block: int) -> None:
    """Log the neighbours of the block's points that are not core, if they fit."""
    log, kept_tiles, kept_masks = state.log, state.kept_tiles, state.kept_masks
    # Indices into `kept_masks`.
    indices, entry_count = allocate_stack_array(MAX_KEPT_MASKS, np.int32), 0
    logged_masks = allocate_stack_array(LANES, np.int32)
    masks = xor_lanes(load_lanes(state.unlogged_masks, 0), ALL_LANES)
    masks = and_lanes(masks, load_lanes(state.active_masks, 0))
    store_lanes(logged_masks, 0, masks)
    for index in range(kept_tiles[MAX_KEPT_TILES] if compare_not_equal(masks, 0) else 0):
        lane_mask = compare_not_equal(load_lanes(kept_masks, index * LANES), 0)
        lane_mask &= logged_masks[kept_tiles[index] >> LANE_BITS & LANES - 1]
        entry_count = append_lanes(indices, entry_count, lane_mask, index * LANES)
    start = atomic_add(log.ranges, log.ranges.size - 1, entry_count) if entry_count else 0
    if start + entry_count > log.entries.size:
        store_lanes(state.unlogged_masks, 0, ALL_LANES)
        start = entry_count = 0
    for offset in range(entry_count):
        index = to_int64(to_index(indices[offset]))
        entry = pack_entry(index % LANES, to_int64(0), to_int64(kept_masks[index]))
        log.entries[to_uint64(start + offset)] = kept_tiles[index >> LANE_BITS] | entry
    log.ranges[2 * query_block], log.ranges[2 * query_block + 1] = start, start + entry_count


@kernel
def _mark_cores(
    work_queue: WorkQueue,
    tree: Tree,
    weights: TreeWeights | None,
    threshold: NDArray[Any],
    is_core: NDArray[np.bool_],
    log: NeighbourLog,
) -> None:
    point_count, level_starts = tree.shape
    state = CoreCountState(
        weights,
        point_count,
        allocate_stack_array(QUERY_BLOCK_SIZE, threshold.dtype),
        allocate_stack_array(LANES, np.int32),
        log,
        allocate_stack_array(KEPT_TILES_SIZE, np.int64),
        allocate_stack_array(MAX_KEPT_MASKS, np.uint16),
        allocate_stack_array(LANES, np.int32),
    )
    for query_block in iterate_work_items(work_queue):
        state.kept_tiles[MAX_KEPT_TILES] = 0
        store_lanes(state.unlogged_masks, 0, 0)
        store_lanes(state.active_masks, 0, ALL_LANES)
        for start in range(0, QUERY_BLOCK_SIZE, LANES):
            store_lanes(state.remaining_weights, start, threshold[0])
        for offset in range(point_count - query_block * QUERY_BLOCK_SIZE, QUERY_BLOCK_SIZE):
            state.remaining_weights[offset] = 0
            state.active_masks[offset >> LANE_BITS] &= ~(1 << (offset & LANES - 1))

        _traverse_tree(
            work_queue, tree, state, query_block, to_int64(SAME_LEAF), level_starts.size - 2
        )

        _log_neighbours(state, query_block)
        for leaf_offset in range(LANES):
            leaf = query_block * LANES + leaf_offset
            remaining_weights = load_lanes(state.remaining_weights, leaf_offset * LANES)
            non_core_mask = compare_greater(remaining_weights, 0)
            store_flags(is_core, leaf * LANES, ~non_core_mask)
            log.complete_masks[leaf] = non_core_mask & ~state.unlogged_masks[leaf_offset]
