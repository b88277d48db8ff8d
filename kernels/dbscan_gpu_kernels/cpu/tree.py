"""The bounding-box tree over the sorted points.

16 consecutive positions form a *leaf*, and 16 consecutive nodes of one level, a *sibling group*,
form a node of the next, so the tree needs no pointers. A node of level 1 is a *query block*: its
256 points traverse the tree together. Nodes are numbered level by level, leaves first, with each
level padded to a multiple of 16. A *tile* is the 16 x 16 point pairs of two leaves.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.precision import CoordinateEncoding
from dbscan_gpu_kernels.common.projection import MAX_CANDIDATE_FRACTION
from dbscan_gpu_kernels.contract import Space, TimeWindow
from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters, build_distance_parameters
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_index, to_int64, to_uint64
from dbscan_gpu_kernels.cpu.lanes import (
    LANE_BITS,
    LANES,
    load_lanes,
    multiply_floats,
    reduce_max,
    reduce_min,
    store_lanes,
    subtract_floats,
)
from dbscan_gpu_kernels.cpu.memory import allocate_aligned_arrays, allocate_stack_array
from dbscan_gpu_kernels.cpu.outliers import (
    NO_WINDOW,
    TooManyOutliersError,
    Window,
    compress_outliers,
)
from dbscan_gpu_kernels.cpu.predicate import ExactPredicate
from dbscan_gpu_kernels.cpu.rows import (
    PointSource,
    build_point_source,
    get_readonly_view,
    prefetch_row,
)
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tile_filter import TileFilter
from dbscan_gpu_kernels.cpu.time_axis import TimeAxis
from dbscan_gpu_kernels.cpu.variants import call_kernel
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

QUERY_BLOCK_SIZE = LANES * LANES


class TreeShape(NamedTuple):
    point_count: int
    # The first node of each level, followed by the node count. The last level holds the root.
    level_starts: NDArray[np.int64]

    @property
    def query_block_count(self) -> int:
        return -(-self.point_count // QUERY_BLOCK_SIZE)

    @property
    def node_count(self) -> int:
        return self.level_starts.item(-1)

    @property
    def top_level(self) -> int:
        return len(self.level_starts) - 2


class Tree(NamedTuple):
    shape: TreeShape
    distance_parameters: DistanceParameters
    # Eps in stored units.
    radius: float
    # (leaves, axes, 16), padded with copies of the last point.
    points: NDArray[Any]
    # (nodes / 16, axes, low or high, 16). Each level is padded with copies of its last box.
    boxes: NDArray[Any]
    # (256 * query blocks,): the row at each position.
    rows: NDArray[np.int32]
    predicate: ExactPredicate
    # The exact rechecks that one traversal may make in addition to `RECHECKS_PER_TILE` per tile.
    recheck_budget: int
    tile_filter: TileFilter | None = None


BASE_RECHECK_BUDGET = 4096


@lru_cache(maxsize=16)
def compute_tree_shape(point_count: int) -> TreeShape:
    level_starts, level_size = [0], -(-point_count // LANES)
    while level_size > 1 or len(level_starts) < 2:
        level_size = -(-level_size // LANES)
        level_starts.append(level_starts[-1] + level_size * LANES)
    return TreeShape(point_count, np.array([*level_starts, level_starts[-1] + LANES], np.int64))


@inline
def get_child_mask(point_count: int, level: int, parent: int) -> int:
    """Return the mask of existing children of `parent`, an index within `level`.

    The children of a leaf, on level 0, are points.
    """
    child_count = (point_count - 1 >> LANE_BITS * level) + 1 - parent * LANES
    return (1 << max(min(child_count, LANES), 0)) - 1


def reduce_tree_levels(
    shape: TreeShape, values: NDArray[Any], reduce: Callable[..., Any], max_value: int | None = None
) -> None:
    """Compute `values` of all internal nodes. Padding must hold the identity of `reduce`."""
    level_starts = shape.level_starts.tolist()
    for child_start, parent_start in pairwise(level_starts[:-1]):
        parent_values = values[parent_start : parent_start + (parent_start - child_start) // LANES]
        reduce(values[child_start:parent_start].reshape(-1, LANES), axis=1, out=parent_values)
        if max_value is not None:
            np.minimum(parent_values, max_value, out=parent_values)


@kernel
def minimise_tree_levels(level_starts: NDArray[np.int64], values: NDArray[np.int32]) -> None:
    """Like `reduce_tree_levels` with a minimum, and much faster for a small tree."""
    for level in range(1, level_starts.size - 1):
        for index in range((level_starts[level] - level_starts[level - 1]) // LANES):
            children = load_lanes(values, level_starts[level - 1] + index * LANES)
            values[level_starts[level] + index] = reduce_min(children)


def build_tree(
    space: Space,
    encoding: CoordinateEncoding,
    predicate: ExactPredicate,
    keys: NDArray[np.uint64],
    row_mask: int,
    executor: ParallelExecutor,
    window: Window = NO_WINDOW,
) -> Tree:
    """Build a tree over `space`, which holds the points of `predicate` or their projection."""
    shape = compute_tree_shape(len(keys))
    position_count = shape.query_block_count * QUERY_BLOCK_SIZE
    axis_count = encoding.count_axes(space)
    points, boxes, rows = allocate_aligned_arrays(
        ((-(-len(keys) // LANES), axis_count, LANES), encoding.dtype),
        ((shape.node_count // LANES, axis_count, 2, LANES), encoding.dtype),
        ((position_count,), np.int32),
    )
    transform = CoordinateTransform(
        encoding.columns,
        encoding.origin,
        encoding.axis_scales,
        encoding.group_spacing,
        len(encoding.columns) if encoding.group_axis is None else encoding.group_axis,
    )
    is_projected = predicate.approximate_filter is not None
    source = predicate.source
    if is_projected:
        source = build_point_source(space.points, space.lengths, space.groups)
    arguments = source, transform, keys, row_mask, points, boxes, rows
    executor.run_kernel(
        _fill_leaves,
        shape.query_block_count,
        *arguments,
        max_item_cost=QUERY_BLOCK_SIZE * axis_count * 256,
    )
    if not call_kernel(_complete_tree, (shape, source, transform, window, points, boxes, rows)):
        raise TooManyOutliersError

    radius = space.radius * encoding.scale
    # A projection leaves candidates by design: allow a query block twice the expected maximum.
    recheck_budget = BASE_RECHECK_BUDGET + is_projected * int(
        2 * MAX_CANDIDATE_FRACTION * QUERY_BLOCK_SIZE * len(keys)
    )
    time_axis = space.time_window and _build_time_axis(space.time_window, shape, rows, executor)
    distance_parameters = build_distance_parameters(space, encoding, time_axis)
    return Tree(shape, distance_parameters, radius, points, boxes, rows, predicate, recheck_budget)


class CoordinateTransform(NamedTuple):
    """The fields of a `CoordinateEncoding` that map a coordinate to its stored value."""

    columns: NDArray[np.intp]
    origin: NDArray[np.float64]
    axis_scales: NDArray[np.float64]
    group_spacing: float
    group_axis: int


@kernel
def _fill_leaves(
    work_queue: WorkQueue,
    source: PointSource,
    transform: CoordinateTransform,
    keys: NDArray[np.uint64],
    row_mask: int,
    points: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[np.int32],
) -> None:
    axis_count = points.shape[1]
    values = allocate_stack_array(QUERY_BLOCK_SIZE, np.float64)
    lengths = allocate_stack_array(QUERY_BLOCK_SIZE, np.float64)
    codes = allocate_stack_array(QUERY_BLOCK_SIZE, np.float64)
    for query_block in iterate_work_items(work_queue):
        first_position = query_block * QUERY_BLOCK_SIZE
        size = min(QUERY_BLOCK_SIZE, keys.size - first_position)
        for offset in range(size):
            position = to_uint64(first_position + offset)
            rows[position] = keys[position] & row_mask
        for offset in range(size, QUERY_BLOCK_SIZE):
            rows[first_position + offset] = keys[-1] & row_mask
        if source.lengths.size:
            _gather_values(source.lengths, 1, 0, rows, first_position, lengths)

        for axis in range(axis_count):
            origin, scale = 0.0, 0.0
            if axis < transform.columns.size:
                column, stride = transform.columns[axis], source.column_count
                origin, scale = transform.origin[axis], transform.axis_scales[axis]
                if source.float64_values.size:
                    _gather_values(
                        source.float64_values, stride, column, rows, first_position, values
                    )
                else:
                    _gather_values(
                        source.float32_values, stride, column, rows, first_position, values
                    )
                for offset in range(QUERY_BLOCK_SIZE if source.lengths.size else 0):
                    values[offset] /= lengths[offset]
            if axis == transform.group_axis:
                _gather_values(source.groups, 1, 0, rows, first_position, codes)
                for offset in range(QUERY_BLOCK_SIZE):
                    value = (values[offset] - origin) * scale if scale else 0.0
                    values[offset] = value + codes[offset] * transform.group_spacing
                origin, scale = 0.0, 1.0

            for leaf_offset in range(LANES):
                # The last block's boxes are padded with that of its last leaf.
                start = min(leaf_offset * LANES, size - 1 & -LANES)
                if axis == 0 and first_position + 2 * QUERY_BLOCK_SIZE <= keys.size:
                    for lane in range(LANES):
                        key = keys[to_uint64(first_position + QUERY_BLOCK_SIZE + start + lane)]
                        prefetch_row(source, to_int64(key & row_mask))
                stored = multiply_floats(subtract_floats(load_lanes(values, start), origin), scale)
                index = (first_position + start) * axis_count + axis * LANES
                store_lanes(points, index, stored)
                stored = load_lanes(points, index)
                boxes[query_block, axis, 0, leaf_offset] = reduce_min(stored)
                boxes[query_block, axis, 1, leaf_offset] = reduce_max(stored)


@inline
def _gather_values(
    array: NDArray[Any],
    stride: int,
    column: int,
    rows: NDArray[np.int32],
    first_position: int,
    values: NDArray[np.float64],
) -> None:
    """Read one column of a block's rows. So short a loop overlaps many cache misses."""
    for offset in range(QUERY_BLOCK_SIZE):
        row = to_index(rows[to_uint64(first_position + offset)])
        values[offset] = array[to_uint64(row * stride + column)]


def _build_time_axis(
    window: TimeWindow, shape: TreeShape, rows: NDArray[np.int32], executor: ParallelExecutor
) -> TimeAxis:
    dtype = window.times.dtype
    points, boxes = allocate_aligned_arrays(
        ((len(rows) // LANES, 1, LANES), dtype), ((shape.node_count // LANES, 1, 2, LANES), dtype)
    )
    axis = TimeAxis(points, boxes, dtype.type(window.threshold))
    times = get_readonly_view(window.times)
    executor.run_kernel(_fill_time_leaves, shape.query_block_count, times, rows, axis)
    _complete_time_axis(shape, boxes)
    return axis


@kernel
def _fill_time_leaves(
    work_queue: WorkQueue, times: NDArray[Any], rows: NDArray[np.int32], axis: TimeAxis
) -> None:
    for query_block in iterate_work_items(work_queue):
        for leaf in range(query_block * LANES, (query_block + 1) * LANES):
            for lane in range(LANES):
                axis.points[leaf, 0, lane] = times[to_uint64(rows[leaf * LANES + lane])]
        for leaf_offset in range(LANES):
            values = load_lanes(axis.points, (query_block * LANES + leaf_offset) * LANES)
            axis.boxes[query_block, 0, 0, leaf_offset] = reduce_min(values)
            axis.boxes[query_block, 0, 1, leaf_offset] = reduce_max(values)


@kernel
def _complete_tree(
    shape: TreeShape,
    source: PointSource,
    transform: CoordinateTransform,
    window: Window,
    points: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[np.int32],
) -> bool:
    """Return whether the outliers fit. Being part of this kernel, they never compile another."""
    is_complete = compress_outliers(source, transform, window, points, boxes, rows)
    _compute_parent_boxes(shape, boxes)
    return is_complete


@kernel
def _complete_time_axis(shape: TreeShape, boxes: NDArray[Any]) -> None:
    _compute_parent_boxes(shape, boxes)


@inline
def _compute_parent_boxes(shape: TreeShape, boxes: NDArray[Any]) -> None:
    axis_count, level_starts = boxes.shape[1], shape.level_starts
    for level in range(1, level_starts.size - 1):
        for node in range(level_starts[level], level_starts[level + 1]):
            sibling_group = level_starts[level - 1] // LANES + node - level_starts[level]
            sibling_group = min(sibling_group, level_starts[level] // LANES - 1)
            for axis in range(axis_count):
                offset = (sibling_group * axis_count + axis) * 2 * LANES
                lows, highs = load_lanes(boxes, offset), load_lanes(boxes, offset + LANES)
                boxes[node // LANES, axis, 0, node % LANES] = reduce_min(lows)
                boxes[node // LANES, axis, 1, node % LANES] = reduce_max(highs)
