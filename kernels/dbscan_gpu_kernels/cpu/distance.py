"""Distance tests between stored points and bounding boxes, 16 lanes at a time.

`CoordinateEncoding` defines the thresholds that reduced distances are compared with.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from dbscan_gpu_kernels.cpu.distance_parameters import DistanceParameters
from dbscan_gpu_kernels.cpu.emitter import I32, I64, Emitter, define_intrinsic, infer_int64
from dbscan_gpu_kernels.cpu.lanes import ALL_LANES, LANES
from dbscan_gpu_kernels.cpu.metric_emitter import MetricEmitter


def _define_box_test(values_per_axis: int, *, contains: bool) -> Callable[..., int]:
    def test_box(
        emitter: Emitter, parameters: Any, queries: Any, index: Any, boxes: Any, node: Any
    ) -> Any:
        metric = MetricEmitter(emitter, parameters)
        return metric.test_box(queries, index, values_per_axis, boxes, node, contains)

    return define_intrinsic(infer_int64)(test_box)


# Called with (parameters, points, leaf, boxes, node), these return the mask of the points of `leaf`
# that may have a neighbour in `node`, and of those whose search radius contains all of `node`.
find_near_points = _define_box_test(LANES, contains=False)
find_containing_points = _define_box_test(LANES, contains=True)
# The same for 16 boxes, with (parameters, boxes, sibling_group, boxes, node).
find_near_boxes = _define_box_test(2 * LANES, contains=False)
find_containing_boxes = _define_box_test(2 * LANES, contains=True)


@define_intrinsic(infer_int64)
def test_point_against_leaf(
    emitter: Emitter,
    parameters: Any,
    points: Any,
    point_offset: Any,
    leaf_offset: Any,
    position: Any,
    leaf: Any,
) -> Any:
    """Return a mask of the points of `leaf` that one point accepts, below that of the undecided.

    The offsets are the flat indices in `points` of the first coordinate of `position` and `leaf`.
    """
    metric = MetricEmitter(emitter, parameters)
    point_pointer, leaf_pointer = (
        emitter.get_pointer(emitter.argument_types[1], points, offset, 1)
        for offset in (point_offset, leaf_offset)
    )
    slacks = metric.emit_slacks(
        partial(metric.emit_point_differences, leaf_pointer, point_pointer, 1)
    )
    if metric.time is not None:
        is_in_window = metric.time.test_point(position, leaf)
        slacks = emitter.select(is_in_window, slacks, slacks.type([-1.0] * LANES))
    # As integers, the slacks that are not negative keep their order.
    bits_type = ir.VectorType(I64 if metric.is_exact else I32, LANES)
    bits = emitter.bitcast(slacks, bits_type)
    rejected_mask = emitter.pack_signs(bits)
    result = cgutils.alloca_once_value(emitter.builder, emitter.xor(rejected_mask, I64(ALL_LANES)))
    if metric.is_exact:
        return emitter.load(result)
    margins = emitter.fsub(metric.reject_threshold, metric.accept_threshold)
    margins = emitter.bitcast(margins, bits_type)
    # Folding the two halves first takes one comparison.
    (low, high), (half_margins, _) = map(emitter.split_halves, (bits, margins))
    minima = emitter.select(emitter.icmp_unsigned("<", low, high), low, high)
    is_close = emitter.bitcast(emitter.icmp_unsigned("<=", minima, half_margins), ir.IntType(8))
    with emitter.if_then(emitter.icmp_unsigned("!=", is_close, is_close.type(0)), likely=False):
        undecided_mask = emitter.pack_mask(emitter.icmp_unsigned("<=", bits, margins))
        undecided_mask = emitter.mul(undecided_mask, I64(1 + 2**LANES))
        emitter.store(emitter.xor(emitter.load(result), undecided_mask), result)
    return emitter.load(result)


@define_intrinsic(infer_int64)
def find_small_boxes(emitter: Emitter, parameters: Any, boxes: Any, sibling_group: Any) -> Any:
    """Return the mask of the boxes of `sibling_group` in which all points are neighbours."""
    metric = MetricEmitter(emitter, parameters)
    pointer = metric.get_item_pointer(1, boxes, sibling_group, 2 * LANES)

    def emit_sides(axis: Any) -> list[Any]:
        low, high = (
            emitter.load_lanes(metric.get_axis_pointer(pointer, axis, 2 * LANES, offset))
            for offset in (0, LANES)
        )
        return [emitter.fsub(high, low)]

    (diagonals,) = metric.reduce_axes(1, emit_sides, operator.itemgetter(0))
    flags = metric.compare_at_most(diagonals, metric.accept_threshold)
    if metric.time is not None:
        flags = emitter.and_(flags, metric.time.test_spans(sibling_group))
    return emitter.pack_mask(flags)


@define_intrinsic(infer_int64)
def test_points_against_leaf(
    emitter: Emitter, parameters: Any, points: Any, leaf: Any, other_leaf: Any
) -> Any:
    """Return the mask of the points of `leaf` that do not reject every point of `other_leaf`."""
    metric = MetricEmitter(emitter, parameters)
    query_pointer = metric.get_item_pointer(1, points, leaf, LANES)
    other_pointer = metric.get_item_pointer(1, points, other_leaf, LANES)
    strip_size = get_strip_size(emitter) // (2 if metric.is_exact else 1)
    lane_mask = cgutils.alloca_once_value(emitter.builder, I64(0))

    def emit_nearest(distances: list[Any]) -> Any:
        return reduce(metric.emit_minimum, distances)

    strip_loop = cgutils.for_range_slice(emitter.builder, I64(0), I64(LANES), I64(strip_size))
    with strip_loop as (first_lane, _):
        strip_pointer = emitter.gep(other_pointer, [first_lane], inbounds=True)
        distances = metric.reduce_axes(
            strip_size,
            partial(metric.emit_point_differences, query_pointer, strip_pointer, strip_size),
            emit_nearest,
        )
        flags = metric.compare_at_most(emit_nearest(distances), metric.reject_threshold)
        emitter.store(emitter.or_(emitter.load(lane_mask), emitter.pack_mask(flags)), lane_mask)
    return emitter.load(lane_mask)


@define_intrinsic(lambda parameters, *_: parameters)
def localise_parameters(emitter: Emitter, parameters: Any, boxes: Any, node: Any, root: Any) -> Any:
    """Return `parameters` for queries in `node`, which do not wrap if it is far from every edge."""
    metric = MetricEmitter(emitter, parameters)
    if metric.periods is None or metric.is_exact:
        return parameters
    node_pointer, root_pointer = (metric.get_box_pointer(1, boxes, index) for index in (node, root))
    period_count = cgutils.alloca_once_value(emitter.builder, I64(0))
    with cgutils.for_range(emitter.builder, metric.axis_count) as loop:
        (low, high), (root_low, root_high) = (
            [
                emitter.load(metric.get_axis_pointer(pointer, loop.index, 2 * LANES, offset))
                for offset in (0, LANES)
            ]
            for pointer in (node_pointer, root_pointer)
        )
        span = metric.emit_maximum(emitter.fsub(high, root_low), emitter.fsub(root_high, low))
        gap = emitter.fsub(
            emitter.load(metric.get_axis_pointer(metric.periods, loop.index, 1)), span
        )
        # In float32 the stored radius is under 1.
        with emitter.if_then(emitter.fcmp_unordered("<", gap, gap.type(1.25))):
            emitter.store(metric.axis_count, period_count)
    metric.periods_array.shape = cgutils.pack_array(emitter.builder, [emitter.load(period_count)])
    index = DistanceParameters._fields.index("periods")
    return emitter.insert_value(parameters, metric.periods_array._getvalue(), index)


def get_strip_size(emitter: Emitter) -> int:
    """Return how many points of a leaf can have 16 32-bit accumulators each in registers."""
    return 16 if emitter.has_feature("avx512f") else 4
