"""The sets from which core linking starts: the connected components within each leaf."""

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import NOISE
from dbscan_gpu_kernels.cpu.forest import EMPTY, MIXED, NO_RANK, Forest
from dbscan_gpu_kernels.cpu.jit import inline, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    LANE_BITS,
    LANES,
    add_lanes,
    and_lanes,
    blend_lanes,
    compare_equal,
    compare_not_equal,
    fill_lanes,
    find_first_bits,
    find_first_lane,
    load_lanes,
    load_padded_lanes,
    or_lanes,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.tree import QUERY_BLOCK_SIZE, Tree

# A rank is a non-negative int32: a 4-bit size class above a leaf index.
LEAF_INDEX_BITS, MAX_SIZE_CLASS = 27, 14


@inline
def _rank_leaves(tree: Tree, forest: Forest, query_block: int) -> None:
    """Rank each leaf with cores by its box's longest side, in powers of four, then by its index.

    All sides from eps / 16 up share one size class, so most leaves search only lower indices.
    """
    boxes, block, scale = tree.boxes, to_uint64(query_block), 1 / tree.radius
    max_sides = allocate_stack_array(LANES, boxes.dtype)
    for lane in range(LANES):
        max_sides[lane] = 0
    for axis in range(tree.distance_parameters.axis_count):
        for lane in range(LANES):
            side = boxes[block, axis, 1, lane] - boxes[block, axis, 0, lane]
            max_sides[lane] = side if side > max_sides[lane] else max_sides[lane]
    for lane in range(LANES):
        # The float32 exponent field, less its bias.
        exponent = to_int64(np.float32(max_sides[lane] * scale).view(np.int32) >> 23) - 127
        size_class = max(MAX_SIZE_CLASS + min((exponent + 4) >> 1, 0), 0)
        leaf = query_block * LANES + lane
        rank = size_class << LEAF_INDEX_BITS | leaf
        forest.ranks[to_uint64(leaf)] = rank if forest.core_masks[to_uint64(leaf)] else NO_RANK


@inline
def initialise_sets(
    tree: Tree,
    forest: Forest,
    is_core: NDArray[np.bool_],
    leaf_masks: NDArray[np.uint16],
    query_block: int,
) -> None:
    """Give each connected component of the cores within a leaf its own set."""
    # Per point: the cores of its leaf that it is known to be connected to.
    masks = allocate_stack_array(QUERY_BLOCK_SIZE, np.uint16)
    open_offsets, open_count = allocate_stack_array(LANES, np.int64), 0
    for leaf_offset in range(LANES):
        leaf = query_block * LANES + leaf_offset
        core_mask = compare_not_equal(load_padded_lanes(is_core, leaf * LANES, 0), 0)
        forest.core_masks[to_uint64(leaf)] = core_mask
        first_core = leaf * LANES + find_first_lane(core_mask | 1 << LANES)
        forest.representatives[to_uint64(leaf)] = first_core if core_mask else EMPTY
        set_ids = blend_lanes(fill_lanes(first_core), ~core_mask, NOISE)
        store_lanes(forest.parents, leaf * LANES, set_ids)
        # Usually one core is a neighbour of all the others.
        reached = and_lanes(load_lanes(leaf_masks, leaf * LANES), core_mask)
        is_closed = (compare_equal(reached, core_mask) & core_mask != 0) | (core_mask == 0)
        store_lanes(masks, leaf_offset * LANES, reached)
        open_offsets[to_uint64(open_count)] = leaf_offset * LANES
        open_count += not is_closed
    _rank_leaves(tree, forest, query_block)

    # Warshall's algorithm. With the leaves innermost, consecutive steps are independent.
    for lane in range(LANES if open_count else 0):
        for index in range(open_count):
            reached = load_lanes(masks, open_offsets[index])
            extended = or_lanes(reached, masks[to_uint64(open_offsets[index] + lane)])
            lane_mask = compare_not_equal(and_lanes(reached, 1 << lane), 0)
            store_lanes(masks, open_offsets[index], blend_lanes(reached, lane_mask, extended))

    for index in range(open_count):
        start = query_block * QUERY_BLOCK_SIZE + open_offsets[index]
        leaf = to_uint64(start >> LANE_BITS)
        core_mask = to_int64(forest.core_masks[leaf])
        first_lanes = find_first_bits(load_lanes(masks, open_offsets[index]))
        set_ids = blend_lanes(add_lanes(first_lanes, start), ~core_mask, NOISE)
        store_lanes(forest.parents, start, set_ids)
        store_lanes(forest.set_ids, start, set_ids)
        is_uniform = compare_equal(set_ids, forest.representatives[leaf]) == core_mask
        forest.representatives[leaf] = forest.representatives[leaf] if is_uniform else MIXED
