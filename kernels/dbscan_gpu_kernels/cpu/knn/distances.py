"""Stored distances from the points of a leaf to boxes and points, and their error margins."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, to_int64
from dbscan_gpu_kernels.cpu.knn.codes import filter_by_codes
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree
from dbscan_gpu_kernels.cpu.knn.vectors import (
    add_interval_axis,
    add_point_axis,
    compare_at_most,
    fill_lanes,
    is_float64,
    load_value,
    negate_lanes,
    offset_radii,
    scale_radii,
    select_minimum,
    store_value,
)
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    Lanes,
    blend_lanes,
    compare_not_equal,
    count_lanes,
    find_first_lane,
    load_lanes,
    or_lanes,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.predicate import compute_reduced_distance
from dbscan_gpu_kernels.cpu.tree import get_child_mask

TILE_SIZE = LANES * LANES
# A tile, and one of its columns.
TILE_BUFFER_SIZE = TILE_SIZE + LANES

# Box tests use this many axes, those of the highest variance. More would rarely prune a node.
MAX_BOX_AXES = 32

# Up to this many queries are tested against a sibling group one by one, not by their leaf's box.
MAX_SEPARATE_QUERIES = 5

# From this many axes, four queries share each load of a leaf, and their distances are kept.
MIN_STRIP_AXES = 8
# After each chunk of this many axes, a strip ends if all its distances exceed their bounds.
AXES_PER_CHECK = 32


@inline
def pop_lane(mask: int) -> tuple[int, int]:
    """The lowest lane of a non-zero `mask`, and the mask without it."""
    return find_first_lane(mask), mask & mask - 1


@inline
def get_axis_count(tree: SearchTree) -> int:
    unrolled_count = len(tree.metric.unrolled_axes)
    return unrolled_count if unrolled_count else to_int64(tree.points.shape[1])


@inline
def _get_box_offset(tree: SearchTree, node: int) -> int:
    """The flat index in `tree.boxes` of the low bound of the first axis of `node`."""
    return (node >> LANE_BITS) * get_axis_count(tree) * 2 * LANES + (node & LANES - 1)


@inline
def compute_point_box_distances(tree: SearchTree, leaf: int, node: int) -> Lanes:
    """A lower bound on the stored distance from each point of `leaf` to the points of `node`."""
    offset, box_offset = leaf * get_axis_count(tree) * LANES, _get_box_offset(tree, node)
    distances = fill_lanes(tree.points, 0)
    for axis in range(min(get_axis_count(tree), MAX_BOX_AXES)):
        values, low_offset = load_lanes(tree.points, offset + axis * LANES), axis * 2 * LANES
        low = load_value(tree.boxes, box_offset + low_offset)
        high = load_value(tree.boxes, box_offset + low_offset + LANES)
        distances = add_interval_axis(tree.metric, distances, values, (low, high), axis)
    return distances


@inline
def compute_group_distances(tree: SearchTree, leaf: int, queries: int, sibling_group: int) -> Lanes:
    """A lower bound on the stored distance from the `queries` of `leaf` to each node of a group."""
    points, boxes, axis_count = tree.points, tree.boxes, min(get_axis_count(tree), MAX_BOX_AXES)
    group_offset, distances = _get_box_offset(tree, sibling_group * LANES), fill_lanes(points, 0)
    if count_lanes(queries) > MAX_SEPARATE_QUERIES:
        offset = _get_box_offset(tree, leaf)
        for axis in range(axis_count):
            low = load_value(boxes, offset + axis * 2 * LANES)
            high = load_value(boxes, offset + axis * 2 * LANES + LANES)
            intervals = _load_intervals(boxes, group_offset + axis * 2 * LANES)
            distances = add_interval_axis(tree.metric, distances, (low, high), intervals, axis)
        return distances
    min_distances = fill_lanes(points, math.inf)
    while queries:
        lane, queries = pop_lane(queries)
        distances = fill_lanes(points, 0)
        for axis in range(axis_count):
            value = load_value(points, (leaf * get_axis_count(tree) + axis) * LANES + lane)
            intervals = _load_intervals(boxes, group_offset + axis * 2 * LANES)
            distances = add_interval_axis(tree.metric, distances, value, intervals, axis)
        min_distances = select_minimum(min_distances, distances)
    return min_distances


@inline
def _load_intervals(boxes: NDArray[Any], offset: int) -> tuple[Lanes, Lanes]:
    return load_lanes(boxes, offset), load_lanes(boxes, offset + LANES)


@inline
def _compute_point_distances(tree: SearchTree, leaf: int, lane: int, other_leaf: int) -> Lanes:
    """The stored distance from one point of `leaf` to each point of `other_leaf`."""
    leaf_size = get_axis_count(tree) * LANES
    distances = fill_lanes(tree.points, 0)
    for axis in range(get_axis_count(tree)):
        values = load_lanes(tree.points, other_leaf * leaf_size + axis * LANES)
        value = load_value(tree.points, leaf * leaf_size + axis * LANES + lane)
        distances = add_point_axis(tree.metric, distances, value, values, axis)
    return distances


@inline
def _uses_strips(tree: SearchTree) -> bool:
    # The accumulators of a float64 strip would not fit in 16 registers.
    return not is_float64(tree.points) and get_axis_count(tree) >= MIN_STRIP_AXES


@inline
def _fill_strips(
    tree: SearchTree,
    bounds: NDArray[Any],
    tile: NDArray[Any],
    leaf: int,
    queries: int,
    other_leaf: int,
) -> None:
    """Set the rows `queries` of `tile`. A distance beyond its bound may be only a partial sum."""
    points, metric, axis_count = tree.points, tree.metric, get_axis_count(tree)
    offset, other_offset = leaf * axis_count * LANES, other_leaf * axis_count * LANES
    while queries:
        # The last strip repeats its first query.
        first_query = queries & -queries
        lane_a, queries = pop_lane(queries)
        lane_b, queries = find_first_lane(queries or first_query), queries & queries - 1
        lane_c, queries = find_first_lane(queries or first_query), queries & queries - 1
        lane_d, queries = find_first_lane(queries or first_query), queries & queries - 1
        a = b = c = d = fill_lanes(points, 0)
        for start in range(0, axis_count, AXES_PER_CHECK):
            for axis in range(start, min(start + AXES_PER_CHECK, axis_count)):
                values = load_lanes(points, other_offset + axis * LANES)
                base = offset + axis * LANES
                a = add_point_axis(metric, a, load_value(points, base + lane_a), values, axis)
                b = add_point_axis(metric, b, load_value(points, base + lane_b), values, axis)
                c = add_point_axis(metric, c, load_value(points, base + lane_c), values, axis)
                d = add_point_axis(metric, d, load_value(points, base + lane_d), values, axis)
            if start + AXES_PER_CHECK < axis_count and not (
                compare_at_most(a, load_value(bounds, lane_a))
                | compare_at_most(b, load_value(bounds, lane_b))
                | compare_at_most(c, load_value(bounds, lane_c))
                | compare_at_most(d, load_value(bounds, lane_d))
            ):
                break
        store_lanes(tile, lane_a * LANES, a)
        store_lanes(tile, lane_b * LANES, b)
        store_lanes(tile, lane_c * LANES, c)
        store_lanes(tile, lane_d * LANES, d)


def define_target_selection(flag_targets: Callable[..., Lanes]) -> Callable[..., tuple[int, int]]:
    """Return `select_targets(tree, visitor, leaf, queries, other_leaf)`.

    It returns the queries that remain, and the targets that `flag_targets(tree, visitor, lane,
    other_leaf, distances)` flags for any of them.
    `visitor` has the `bounds` of its 16 queries, and a `tile` as scratch memory.
    """

    @inline
    def select_targets(
        tree: SearchTree, visitor: Any, leaf: int, queries: int, other_leaf: int
    ) -> tuple[int, int]:
        targets = get_child_mask(tree.shape.point_count, 0, other_leaf)
        if _uses_strips(tree):
            queries = filter_by_codes(tree.codes, visitor.bounds, leaf, queries, other_leaf)
            _fill_strips(tree, visitor.bounds, visitor.tile, leaf, queries, other_leaf)
        elif other_leaf == leaf and queries == ALL_LANES:
            return queries, targets
        flags, pending = fill_lanes(tree.rows, 0), queries
        while pending:
            lane, pending = pop_lane(pending)
            if _uses_strips(tree):
                distances = load_lanes(visitor.tile, lane * LANES)
            else:
                distances = _compute_point_distances(tree, leaf, lane, other_leaf)
            flags = or_lanes(flags, flag_targets(tree, visitor, lane, other_leaf, distances))
        return queries, targets & compare_not_equal(flags, 0)

    return select_targets


@inline
def get_target_distances(
    tree: SearchTree, tile: NDArray[Any], leaf: int, queries: int, other_leaf: int, target: int
) -> Lanes:
    """After `select_targets`, the distances to one target; other queries' may be infinite."""
    if not _uses_strips(tree):
        return _compute_point_distances(tree, other_leaf, target, leaf)
    for lane in range(LANES):
        store_value(tile, TILE_SIZE + lane, load_value(tile, lane * LANES + target))
    return blend_lanes(fill_lanes(tile, math.inf), queries, load_lanes(tile, TILE_SIZE))


@inline
def compute_margins(tree: SearchTree, leaf: int) -> Lanes:
    """The part of each query's error margin that does not grow with the radius."""
    errors = tree.errors
    if errors.magnitude_factor == 0:
        return fill_lanes(tree.points, errors.offset)
    magnitudes = origin = fill_lanes(tree.points, 0)
    for axis in range(get_axis_count(tree)):
        values = load_lanes(tree.points, (leaf * get_axis_count(tree) + axis) * LANES)
        magnitudes = add_point_axis(tree.metric, magnitudes, values, origin, axis)
    return scale_radii(tree.metric, magnitudes, errors.magnitude_factor, errors.offset)


@inline
def widen_distances(tree: SearchTree, distances: Lanes, margins: Lanes) -> Lanes:
    """Beyond these stored distances, a pair is certain to be further apart than at `distances`."""
    return offset_radii(tree.metric, distances, tree.errors.upper_factor, margins)


@inline
def narrow_distances(tree: SearchTree, distances: Lanes, margins: Lanes) -> Lanes:
    """Below these stored distances, a pair is certain to be closer than at `distances`."""
    return offset_radii(tree.metric, distances, tree.errors.lower_factor, negate_lanes(margins))


@inline
def get_exact_distance(tree: SearchTree, stored_distance: float, query: int, target: int) -> float:
    """The reduced distance between two positions."""
    if is_float64(tree.points) or tree.is_exact:
        return float(stored_distance)
    row, other_row = to_int64(load_value(tree.rows, query)), to_int64(load_value(tree.rows, target))
    return compute_reduced_distance(tree.source, tree.norm, tree.periods, row, other_row)
