"""Neighbour search in a batch of tiles.

Most points of a tile are not near the other leaf's box, or no longer need neighbours, so each
remaining point is tested against that leaf on its own. Each stage is one flat loop that appends to
the next stage's list without a branch: nested loops over masks would mispredict at every exit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.distance import test_point_against_leaf
from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters
from dbscan_gpu_kernels.cpu.jit import inline, to_index, to_int64
from dbscan_gpu_kernels.cpu.lanes import (
    LANE_BITS,
    LANES,
    append_lanes,
    find_first_lane,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.predicate import are_neighbours
from dbscan_gpu_kernels.cpu.tree import Tree

MAX_TILES = 32
# With room for `append_lanes` to write past the end.
MAX_QUERIES = (MAX_TILES + 1) * LANES

# Enough for the leaves of `MAX_ROWS` points.
LEAF_BITS = 27


class Batch(NamedTuple):
    # Per tile: the index of the query leaf in its block, above `LEAF_BITS` for the other leaf.
    tiles: NDArray[np.int32]
    # Per tile: the points of the query leaf to search with, now and after a probe. Without probes,
    # the second is not 0 if a point that does not search may have a neighbour.
    lane_masks: NDArray[np.int32]
    deferred_masks: NDArray[np.int32]
    # Per tile: the points of the other leaf that count as neighbours.
    candidate_masks: NDArray[np.int32]
    # Per tile, as flat indices in `Tree.points`: what to add to a query to get its point, and the
    # other leaf.
    query_offsets: NDArray[np.int64]
    leaf_offsets: NDArray[np.int64]
    # The points to search with. A *query* is the index of its tile, above its lane.
    queries: NDArray[np.int32]
    # By query: its neighbours in the other leaf, which may include points that are not candidates.
    neighbour_masks: NDArray[np.uint16]
    # Each query that has undecided pairs, above their mask.
    undecided_queries: NDArray[np.int32]


@inline
def allocate_batch() -> Batch:
    return Batch(
        allocate_stack_array(MAX_TILES, np.int32),
        allocate_stack_array(MAX_TILES, np.int32),
        allocate_stack_array(MAX_TILES, np.int32),
        allocate_stack_array(MAX_TILES, np.int32),
        allocate_stack_array(MAX_TILES, np.int64),
        allocate_stack_array(MAX_TILES, np.int64),
        allocate_stack_array(MAX_QUERIES, np.int32),
        allocate_stack_array(MAX_QUERIES, np.uint16),
        allocate_stack_array(MAX_QUERIES, np.int32),
    )


@inline
def unpack_tile(tile: int, query_block: int) -> tuple[int, int]:
    """Return a tile's query leaf and other leaf."""
    tile = to_int64(to_index(tile))
    return query_block * LANES + (tile >> LEAF_BITS), tile & 2**LEAF_BITS - 1


@inline
def test_tiles(
    tree: Tree, parameters: DistanceParameters, batch: Batch, query_block: int, tile_count: int
) -> int:
    """Fill `batch.neighbour_masks`, and return the number of exact rechecks that this took."""
    points, neighbour_masks = tree.points, batch.neighbour_masks
    leaf_size = points.shape[1] * LANES
    query_count = undecided_count = recheck_count = 0
    for index in range(tile_count):
        leaf, other_leaf = unpack_tile(batch.tiles[index], query_block)
        batch.query_offsets[index] = leaf * leaf_size - index * LANES
        batch.leaf_offsets[index] = other_leaf * leaf_size
        store_lanes(neighbour_masks, index * LANES, 0)
        query_count = append_lanes(
            batch.queries, query_count, batch.lane_masks[index], index * LANES
        )

    for query_index in range(query_count):
        query = to_index(batch.queries[query_index])
        index = to_index(query >> LANE_BITS)
        leaf, other_leaf = unpack_tile(batch.tiles[index], query_block)
        result = test_point_against_leaf(
            parameters,
            points,
            batch.query_offsets[index] + to_int64(query),
            batch.leaf_offsets[index],
            leaf * LANES + to_int64(query) % LANES,
            other_leaf,
        )
        neighbour_masks[query] = result
        undecided_mask = result >> LANES
        if undecided_mask:
            batch.undecided_queries[undecided_count] = query << LANES | undecided_mask
            undecided_count += 1

    predicate = tree.predicate
    for undecided_index in range(undecided_count):
        query = batch.undecided_queries[undecided_index] >> LANES
        leaf, other_leaf = unpack_tile(batch.tiles[query >> LANE_BITS], query_block)
        row = to_int64(tree.rows[leaf * LANES + (query & LANES - 1)])
        undecided_mask = batch.undecided_queries[undecided_index]
        undecided_mask &= batch.candidate_masks[query >> LANE_BITS]
        while undecided_mask:
            lane = find_first_lane(undecided_mask)
            undecided_mask &= undecided_mask - 1
            recheck_count += 1
            other_row = to_int64(tree.rows[other_leaf * LANES + lane])
            if are_neighbours(predicate, predicate.approximate_filter, row, other_row):
                neighbour_masks[query] |= 1 << lane
    return recheck_count
