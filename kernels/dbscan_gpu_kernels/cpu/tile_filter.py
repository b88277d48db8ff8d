"""A fast test of a tile, for data with too many axes for bounding boxes to prune well.

It compares integer codes if the tree has them. The filter only rejects: the points that pass go on
to the usual distance test.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.codes.encoding import LeafCodes, encode_points
from dbscan_gpu_kernels.cpu.codes.products import LONG_BITS, test_point_codes
from dbscan_gpu_kernels.cpu.codes.selection import select_code_format
from dbscan_gpu_kernels.cpu.distance import test_points_against_leaf
from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters, EuclideanParameters
from dbscan_gpu_kernels.cpu.jit import inline, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    and_lanes,
    compare_not_equal,
    count_lanes,
    load_lanes,
)
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor

# With fewer axes, testing each point against the leaf's box and then the leaf is faster.
MIN_AXES = 9

# Without codes, the filter tests all of a leaf's points, so it needs this many queries to pay.
MIN_QUERY_POINTS = 4

# Testing a leaf's box against 16 others costs about as much as one or two tiles.
MIN_BOX_TILES = 3

# The size limit of `TileFilter.separated_leaf_masks`.
MAX_TABLE_BYTES = 64 << 20


class Codes(NamedTuple):
    leaf_codes: LeafCodes
    # An upper bound on the computed half squared distance of two neighbours' codes.
    threshold: int


class TileFilter(NamedTuple):
    is_enabled: bool
    # From this many tiles of one leaf, testing their boxes first saves time.
    min_box_tiles: int
    # None if the filter computes distances from the stored coordinates instead.
    codes: Codes | None
    # (query blocks, leaves), or empty: a mask of the block's leaves that have no neighbour in the
    # leaf. It saves the transposed tile, and later phases' tiles. Threads share it without locks:
    # a lost write only causes a recomputation.
    separated_leaf_masks: NDArray[np.uint16]


_NO_MASKS = np.empty((0, 0), np.uint16)
# With these, one axis needs no variant of its own.
_NO_CODES = Codes(
    LeafCodes(
        np.empty((0, 0, LANES), np.int32), _NO_MASKS, _NO_MASKS.ravel(), LONG_BITS, 0, 0.0, 0
    ),
    0,
)


def build_tile_filter(
    parameters: DistanceParameters, points: NDArray[Any], executor: ParallelExecutor
) -> TileFilter | None:
    """Return the filter for a tree's `points`, or None if the kernels are specialised without."""
    if parameters.unrolled_axes:
        return None
    leaf_count, axis_count, _ = points.shape
    has_codes = (
        isinstance(parameters, EuclideanParameters)
        and parameters.periods is None
        and points.dtype == np.float32
    )
    if axis_count < MIN_AXES:
        return TileFilter(False, 0, _NO_CODES if has_codes else None, _NO_MASKS)

    masks, masks_shape = _NO_MASKS, (-(-leaf_count // LANES), leaf_count)
    # For large inputs the limit is an eighth of the size of the points.
    if 2 * math.prod(masks_shape) <= max(MAX_TABLE_BYTES, points.nbytes // 8):
        masks = np.zeros(masks_shape, np.uint16)
    if not has_codes:
        return TileFilter(True, MIN_BOX_TILES, None, masks)

    radius = math.sqrt(parameters.reject_threshold)
    code_format, boxes_prune = select_code_format(points, radius)
    min_box_tiles = MIN_BOX_TILES if boxes_prune else LANES + 1
    code_radius = radius * code_format.scale
    codes = encode_points(points, code_format, code_radius, executor)
    threshold = min(math.ceil((code_radius + codes.margin) ** 2 / 2) + codes.excess, 2**32 - 1)
    return TileFilter(True, min_box_tiles, Codes(codes, threshold), masks)


@inline
def _add_duplicates(codes: LeafCodes, leaf: int, lane_mask: int) -> int:
    duplicate_masks = load_lanes(codes.duplicate_masks, leaf * LANES)
    return to_int64(compare_not_equal(and_lanes(duplicate_masks, lane_mask), 0))


@inline
def _test_codes(codes: Codes, leaf: int, lane_mask: int, other_leaf: int, tests_all: bool) -> int:
    """Return the result of `filter_tile`, testing one point of each set of duplicates."""
    leaf_codes = codes.leaf_codes
    distinct_mask = to_int64(leaf_codes.distinct_masks[to_uint64(leaf)])
    if distinct_mask != ALL_LANES:
        lane_mask = _add_duplicates(leaf_codes, leaf, lane_mask) & distinct_mask
    near_mask: int = test_point_codes(
        leaf_codes.values,
        leaf_codes.chunk_rows,
        leaf_codes.bits,
        codes.threshold,
        leaf,
        (distinct_mask ^ lane_mask) << LANES | lane_mask,
        other_leaf,
        tests_all,
    )
    if distinct_mask != ALL_LANES:
        return _add_duplicates(leaf_codes, leaf, near_mask | near_mask >> LANES)
    return near_mask


@inline
def _test_tile(
    codes: Codes | None,
    parameters: DistanceParameters,
    points: NDArray[Any],
    leaf: int,
    lane_mask: int,
    other_leaf: int,
    has_table: bool,
) -> int:
    if codes is None:
        if count_lanes(lane_mask) < MIN_QUERY_POINTS:
            return -1
        return to_int64(test_points_against_leaf(parameters, points, leaf, other_leaf))
    else:
        # Testing the other points too may save the transposed tile, if that is still to come.
        tests_all = has_table & (other_leaf > leaf)
        return _test_codes(codes, leaf, lane_mask, other_leaf, tests_all)


@inline
def filter_tile(
    tile_filter: TileFilter | None,
    parameters: DistanceParameters,
    points: NDArray[Any],
    leaf: int,
    lane_mask: int,
    other_leaf: int,
) -> int:
    """Return a mask that has the points in `lane_mask` that may have a neighbour in `other_leaf`.

    If it has no other bits, no other point of `leaf` has a neighbour there.
    """
    if tile_filter is None:
        return -1
    if not tile_filter.is_enabled or not lane_mask:
        return -1
    has_table = tile_filter.separated_leaf_masks.size != 0
    near_mask = _test_tile(
        tile_filter.codes, parameters, points, leaf, lane_mask, other_leaf, has_table
    )
    if not near_mask:
        mark_separated(tile_filter, leaf, other_leaf)
    return near_mask


@inline
def mark_separated(tile_filter: TileFilter | None, leaf: int, other_leaf: int) -> None:
    """Record that no point of `leaf` has a neighbour in `other_leaf`."""
    if tile_filter is None:
        return
    masks = tile_filter.separated_leaf_masks
    if masks.size:
        masks[leaf >> LANE_BITS, other_leaf] |= 1 << (leaf & LANES - 1)
        masks[other_leaf >> LANE_BITS, leaf] |= 1 << (other_leaf & LANES - 1)


@inline
def get_separated_leaves(tile_filter: TileFilter | None, query_block: int, leaf: int) -> int:
    """Return a mask of the leaves of `query_block` known to have no neighbour in `leaf`."""
    if tile_filter is None:
        return 0
    masks = tile_filter.separated_leaf_masks
    return to_int64(masks[query_block, leaf]) if masks.size else 0


@inline
def is_filter_enabled(tile_filter: TileFilter | None) -> bool:
    if tile_filter is None:
        return False
    return tile_filter.is_enabled


@inline
def should_test_boxes(tile_filter: TileFilter | None, tile_mask: int) -> bool:
    """Return whether to test bounding boxes before the tiles in `tile_mask`."""
    if tile_filter is None:
        return True
    return to_int64(count_lanes(tile_mask)) >= tile_filter.min_box_tiles
