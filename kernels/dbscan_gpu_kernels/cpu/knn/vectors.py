"""Floating-point SIMD intrinsics, which extend those of `lanes`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Norm
from dbscan_gpu_kernels.cpu.emitter import (
    I32,
    I64,
    Emitter,
    define_intrinsic,
    infer_int64,
    infer_none,
)
from dbscan_gpu_kernels.cpu.lanes import LANES, LanesType


class Metric(NamedTuple):
    """Kernels are specialised on the norm, which the subclass gives, and on these fields' types."""

    periods: NDArray[Any] | None
    # Its length is the axis count if loops over the axes are unrolled, and otherwise 0.
    unrolled_axes: tuple[bool, ...]


class EuclideanMetric(Metric): ...


class ManhattanMetric(Metric): ...


class ChebyshevMetric(Metric): ...


# By `Norm`.
METRIC_CLASSES = (EuclideanMetric, ManhattanMetric, ChebyshevMetric)


def _emit_minimum(emitter: Emitter, a: Any, b: Any) -> Any:
    return emitter.select(emitter.fcmp_ordered("<", a, b), a, b)


def _emit_maximum(emitter: Emitter, a: Any, b: Any) -> Any:
    return emitter.select(emitter.fcmp_ordered(">", a, b), a, b)


def _get_norm(emitter: Emitter) -> Norm:
    return Norm(METRIC_CLASSES.index(emitter.argument_types[0].instance_class))


def _emit_period(emitter: Emitter, metric: Any, axis: Any) -> Any:
    """The period of `axis` in every lane, or None if the metric has no periods."""
    periods_type = emitter.argument_types[0].types[0]
    if periods_type == types.none:
        return None
    periods = emitter.extract_value(metric, 0)
    pointer = emitter.get_pointer(periods_type, periods, axis, 1)
    return emitter.broadcast_scalar(emitter.load(pointer))


def _emit_accumulation(emitter: Emitter, distances: Any, differences: Any) -> Any:
    if _get_norm(emitter) == Norm.MANHATTAN:
        return emitter.fadd(distances, differences)
    if _get_norm(emitter) == Norm.CHEBYSHEV:
        return _emit_maximum(emitter, distances, differences)
    if isinstance(distances.type.element, ir.DoubleType):
        return emitter.fadd(distances, emitter.fmul(differences, differences))
    return emitter.call_intrinsic("fmuladd", differences, differences, distances)


@define_intrinsic(lambda _, distances, *__: distances)
def add_point_axis(emitter: Emitter, metric: Any, distances: Any, a: Any, b: Any, axis: Any) -> Any:
    """Accumulate the coordinates `a` and `b`, each lanes or a scalar. In float64 this is exact."""
    differences = emitter.fsub(emitter.broadcast_scalar(a), emitter.broadcast_scalar(b))
    period = _emit_period(emitter, metric, axis)
    if period is not None or _get_norm(emitter) != Norm.EUCLIDEAN:
        differences = emitter.call_intrinsic("fabs", differences)
    if period is not None:
        differences = _emit_minimum(emitter, emitter.fsub(period, differences), differences)
    return _emit_accumulation(emitter, distances, differences)


@define_intrinsic(lambda _, distances, *__: distances)
def add_interval_axis(
    emitter: Emitter, metric: Any, distances: Any, first: Any, second: Any, axis: Any
) -> Any:
    """Accumulate the gap between `first`, a coordinate or a (low, high) interval, and an interval.

    Rounding is monotone, so it does not exceed what `add_point_axis` adds for points within them.
    """
    is_point = not isinstance(emitter.argument_types[2], types.BaseTuple)
    bounds = [first, first] if is_point else cgutils.unpack_tuple(emitter.builder, first)
    bounds += cgutils.unpack_tuple(emitter.builder, second)
    low, high, other_low, other_high = map(emitter.broadcast_scalar, bounds)
    start, stop = _emit_maximum(emitter, low, other_low), _emit_minimum(emitter, high, other_high)
    gaps = emitter.fsub(start, stop if is_point else _emit_minimum(emitter, start, stop))
    if (period := _emit_period(emitter, metric, axis)) is not None:
        spans = _emit_maximum(emitter, emitter.fsub(high, other_low), emitter.fsub(other_high, low))
        gaps = _emit_minimum(emitter, emitter.fsub(period, spans), gaps)
    return _emit_accumulation(emitter, distances, gaps)


@define_intrinsic(lambda _, lanes, *__: lanes)
def offset_radii(emitter: Emitter, _: Any, distances: Any, factor: Any, offsets: Any) -> Any:
    """Reduced `distances` whose radius becomes `max(radius * factor + offsets, 0)`."""
    is_euclidean = _get_norm(emitter) == Norm.EUCLIDEAN
    radii = emitter.call_intrinsic("sqrt", distances) if is_euclidean else distances
    radii = emitter.fadd(emitter.fmul(radii, emitter.broadcast_scalar(factor)), offsets)
    radii = _emit_maximum(emitter, radii, radii.type(None))
    return emitter.fmul(radii, radii) if is_euclidean else radii


@define_intrinsic(lambda _, lanes, *__: lanes)
def scale_radii(emitter: Emitter, _: Any, distances: Any, factor: Any, offset: Any) -> Any:
    """`radius * factor + offset` for the radius of each of the reduced `distances`."""
    if _get_norm(emitter) == Norm.EUCLIDEAN:
        distances = emitter.call_intrinsic("sqrt", distances)
    products = emitter.fmul(distances, emitter.broadcast_scalar(factor))
    return emitter.fadd(products, emitter.broadcast_scalar(offset))


@define_intrinsic(lambda lanes: lanes)
def negate_lanes(emitter: Emitter, lanes: Any) -> Any:
    return emitter.fneg(lanes)


@define_intrinsic(lambda array, _: LanesType(array.dtype))
def fill_lanes(emitter: Emitter, _: Any, value: Any) -> Any:
    """`value` in every lane, cast to the dtype of an array."""
    array_type, value_type = emitter.argument_types
    element = emitter.context.cast(emitter.builder, value, value_type, array_type.dtype)
    return emitter.broadcast_scalar(element)


@define_intrinsic(lambda lanes, _: lanes)
def increment_lanes(emitter: Emitter, counts: Any, mask: Any) -> Any:
    """Add 1 to the lanes of `counts` that `mask` selects."""
    return emitter.sub(counts, emitter.sext(emitter.unpack_mask(mask), counts.type))


@define_intrinsic(infer_none)
def store_value(emitter: Emitter, array: Any, offset: Any, value: Any) -> None:
    """Set the element at the flat, non-negative `offset` of a contiguous array."""
    array_type, _, value_type = emitter.argument_types
    element = emitter.context.cast(emitter.builder, value, value_type, array_type.dtype)
    emitter.store(element, emitter.get_pointer(array_type, array, offset, 1))


@define_intrinsic(lambda array, _: array.dtype)
def load_value(emitter: Emitter, array: Any, offset: Any) -> Any:
    """The element at the flat, non-negative `offset` of a contiguous array."""
    return emitter.load(emitter.get_pointer(emitter.argument_types[0], array, offset, 1))


@define_intrinsic(lambda _: types.boolean)
def is_float64(emitter: Emitter, _: Any) -> Any:
    """Whether an array has that dtype, as a constant, so that LLVM drops the other branch."""
    return ir.IntType(1)(emitter.argument_types[0].dtype == types.float64)


def _define_selection(emit_selection: Callable[..., Any]) -> Callable[..., Any]:
    def emit_broadcast_selection(emitter: Emitter, lanes: Any, values: Any) -> Any:
        return emit_selection(emitter, lanes, emitter.broadcast_scalar(values))

    return define_intrinsic(lambda lanes, _: lanes)(emit_broadcast_selection)


def _define_comparison(operator: str) -> Callable[..., int]:
    def emit_comparison(emitter: Emitter, lanes: Any, values: Any) -> Any:
        flags = emitter.fcmp_ordered(operator, lanes, emitter.broadcast_scalar(values))
        return emitter.pack_mask(flags)

    return define_intrinsic(infer_int64)(emit_comparison)


def _define_flagging(operator: str) -> Callable[..., Any]:
    def emit_flags(emitter: Emitter, lanes: Any, value: Any) -> Any:
        is_integer = isinstance(lanes.type.element, ir.IntType)
        compare = emitter.icmp_signed if is_integer else emitter.fcmp_ordered
        flags = compare(operator, lanes, emitter.broadcast_scalar(value, lanes.type.element))
        return emitter.sext(flags, ir.VectorType(I32, LANES))

    return define_intrinsic(lambda *_: LanesType(types.int32))(emit_flags)


# These return -1 or 0 in each lane, which a loop combines faster than it does masks.
flag_below = _define_flagging("<")
flag_at_most = _define_flagging("<=")
flag_not_equal = _define_flagging("!=")

select_minimum = _define_selection(_emit_minimum)
select_maximum = _define_selection(_emit_maximum)
compare_below = _define_comparison("<")
compare_at_most = _define_comparison("<=")
compare_at_least = _define_comparison(">=")


@define_intrinsic(lambda _: LanesType(types.int32))
def build_sort_keys(emitter: Emitter, distances: Any) -> Any:
    """The high bits of non-negative `distances`, with each lane's index as the four lowest."""
    keys_type = ir.VectorType(I32, LANES)
    if isinstance(distances.type.element, ir.DoubleType):
        bits = emitter.bitcast(distances, ir.VectorType(I64, LANES))
        keys = emitter.trunc(emitter.lshr(bits, bits.type([32] * LANES)), keys_type)
    else:
        keys = emitter.bitcast(distances, keys_type)
    high_bits = emitter.and_(keys, keys_type([-LANES] * LANES))
    return emitter.or_(high_bits, keys_type(list(range(LANES))))


@define_intrinsic(lambda rows: rows)
def build_row_keys(emitter: Emitter, rows: Any) -> Any:
    """Sort keys that follow the order of `rows`, and exceed those of all distances up to 2^513."""
    coarse_rows = emitter.lshr(rows, rows.type([2] * LANES))
    high_bits = emitter.and_(coarse_rows, rows.type([-LANES] * LANES))
    return emitter.or_(high_bits, rows.type([3 << 29 | lane for lane in range(LANES)]))


@define_intrinsic(lambda *_: LanesType(types.int32))
def compute_code_thresholds(emitter: Emitter, bounds: Any, scale: Any, margin: Any) -> Any:
    """Half of `(sqrt(bounds) * scale + margin)^2` as uint32, or its maximum if that is large."""
    radii = emitter.call_intrinsic("sqrt", _emit_maximum(emitter, bounds, bounds.type(None)))
    radii = emitter.fpext(radii, ir.VectorType(ir.DoubleType(), LANES))
    radii = emitter.fmul(radii, emitter.broadcast_scalar(scale))
    radii = emitter.fadd(radii, emitter.broadcast_scalar(margin))
    halves = emitter.fmul(emitter.fmul(radii, radii), radii.type([0.5] * LANES))
    is_small = emitter.fcmp_ordered("<", halves, radii.type([2.0**31] * LANES))
    thresholds = emitter.fptosi(halves, ir.VectorType(I32, LANES))
    return emitter.select(is_small, thresholds, thresholds.type([-1] * LANES))
