"""The search of listed tiles for one phase: filter them, test them, and pass on the result."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.batch import Batch, test_tiles, unpack_tile
from dbscan_gpu_kernels.cpu.distance import (
    find_near_points,
)
from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters
from dbscan_gpu_kernels.cpu.jit import inline, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANES,
    and_lanes,
    compare_not_equal,
    load_lanes,
)
from dbscan_gpu_kernels.cpu.passes import SAME_LEAF
from dbscan_gpu_kernels.cpu.tile_filter import (
    filter_tile,
    is_filter_enabled,
    mark_separated,
)
from dbscan_gpu_kernels.cpu.tree import Tree


@inline
def _never_probe(state: Any, leaf: int, other_leaf: int) -> bool:
    return False


def build_batch_search(
    filter_query_points: Callable[..., int],
    get_candidate_mask: Callable[..., int],
    process_tile: Callable[..., None],
    should_probe: Callable[..., bool] | None,
) -> Callable[..., int]:
    """Return the search function, specialised for these callbacks of `build_traversal`."""
    probes_first = should_probe is not None
    should_probe = should_probe or _never_probe

    @inline
    def search_batch(
        tree: Tree,
        parameters: DistanceParameters,
        state: Any,
        query_block: int,
        search_pass: int,
        batch: Batch,
        listed_tiles: NDArray[np.int32],
        first_index: int,
        stride: int,
        tile_count: int,
    ) -> int:
        """Pass the neighbours in some `listed_tiles` to the phase; return the recheck count."""
        points = tree.points
        is_box_test_useful = search_pass != SAME_LEAF and not is_filter_enabled(tree.tile_filter)
        recheck_count = all_deferred = 0
        for step in range(1 + probes_first):
            kept_count = 0
            for index in range(tile_count):
                tile = batch.tiles[index]
                if not (probes_first and step):
                    tile = listed_tiles[to_uint64(first_index + index * stride)]
                leaf, other_leaf = unpack_tile(tile, query_block)
                lane_mask = filter_query_points(state, leaf, other_leaf)
                if probes_first and step:
                    lane_mask &= batch.deferred_masks[index]
                else:
                    if is_box_test_useful:
                        lane_mask &= find_near_points(
                            parameters, points, leaf, tree.boxes, other_leaf
                        )
                    near_mask = filter_tile(
                        tree.tile_filter, parameters, points, leaf, lane_mask, other_leaf
                    )
                    if not probes_first and is_filter_enabled(tree.tile_filter):
                        batch.deferred_masks[to_uint64(kept_count)] = near_mask & ~lane_mask
                    lane_mask &= near_mask
                    if probes_first:
                        deferred_mask = lane_mask & lane_mask - 1
                        deferred_mask *= should_probe(state, leaf, other_leaf)
                        batch.deferred_masks[to_uint64(kept_count)] = deferred_mask
                        lane_mask ^= deferred_mask
                        all_deferred |= deferred_mask
                batch.tiles[to_uint64(kept_count)] = tile
                batch.lane_masks[to_uint64(kept_count)] = lane_mask
                batch.candidate_masks[to_uint64(kept_count)] = get_candidate_mask(state, other_leaf)
                kept_count += lane_mask != 0
            tile_count = kept_count
            if not tile_count:
                break
            recheck_count += test_tiles(tree, parameters, batch, query_block, tile_count)
            for index in range(tile_count):
                leaf, other_leaf = unpack_tile(batch.tiles[index], query_block)
                masks = load_lanes(batch.neighbour_masks, index * LANES)
                masks = and_lanes(masks, batch.candidate_masks[index])
                process_tile(state, search_pass, leaf, other_leaf, masks)
                if not probes_first and is_filter_enabled(tree.tile_filter):
                    untested = (
                        batch.deferred_masks[index] | batch.candidate_masks[index] ^ ALL_LANES
                    )
                    if not untested | compare_not_equal(masks, 0):
                        mark_separated(tree.tile_filter, leaf, other_leaf)
            if not all_deferred:
                break
        return recheck_count

    return search_batch
