"""SIMD vectors of 16 lanes, and the bit masks that select lanes.

Numba has no vector type, and its auto-vectoriser cannot produce masks. These intrinsics emit LLVM's
portable vector instructions, which compile to the target processor's SIMD instructions.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from dbscan_gpu_kernels.cpu.emitter import (
    I32,
    I64,
    VECTOR_SIZE,
    Emitter,
    define_intrinsic,
    infer_int64,
    infer_none,
)

LANES = VECTOR_SIZE
LANE_BITS = LANES.bit_length() - 1
ALL_LANES = (1 << LANES) - 1

# In compiled code, a value of `LanesType`.
type Lanes = Any


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, LANES))


def _infer_first_type(first: Any, *_: Any) -> Any:
    return first


@define_intrinsic(lambda array, _: LanesType(array.dtype))
def load_lanes(emitter: Emitter, array: Any, offset: Any) -> Any:
    return emitter.load_lanes(emitter.get_pointer(emitter.argument_types[0], array, offset))


@define_intrinsic(lambda array, *_: LanesType(array.dtype))
def load_padded_lanes(emitter: Emitter, array: Any, offset: Any, padding: Any) -> Any:
    """Like `load_lanes`, with `padding` for the lanes past the end of `array`."""
    array_type = emitter.argument_types[0]
    fields = emitter.context.make_array(array_type)(emitter.context, emitter.builder, array)
    count = emitter.sub(fields.nitems, offset)
    lanes = cgutils.alloca_once_value(
        emitter.builder, emitter.broadcast_scalar(padding, fields.data.type.pointee)
    )
    is_full = emitter.icmp_signed(">=", count, I64(LANES))
    with emitter.if_else(is_full, likely=True) as (full_branch, padded_branch):
        with full_branch:
            emitter.store(emitter.load_lanes(emitter.get_pointer(array_type, array, offset)), lanes)
        with padded_branch, cgutils.for_range(emitter.builder, count) as loop:
            value = emitter.load(
                emitter.get_pointer(array_type, array, emitter.add(offset, loop.index), 1)
            )
            emitter.store(emitter.insert_element(emitter.load(lanes), value, loop.index), lanes)
    return emitter.load(lanes)


@define_intrinsic(lambda *_: LanesType(types.float64))
def gather_floats(emitter: Emitter, array: Any, indices: Any, stride: Any, offset: Any) -> Any:
    """Return `array[index * stride + offset]` as float64, for each lane of `indices`."""
    element_type = emitter.context.get_data_type(emitter.argument_types[0].dtype)
    lanes = ir.VectorType(element_type, LANES)(None)
    for lane in map(I32, range(LANES)):
        index = emitter.zext(emitter.extract_element(indices, lane), I64)
        index = emitter.add(emitter.mul(index, stride), offset)
        value = emitter.load(emitter.get_pointer(emitter.argument_types[0], array, index, 1))
        lanes = emitter.insert_element(lanes, value, lane)
    convert = emitter.sitofp if isinstance(element_type, ir.IntType) else emitter.fpext
    return convert(lanes, ir.VectorType(ir.DoubleType(), LANES))


@define_intrinsic(infer_none)
def store_lanes(emitter: Emitter, array: Any, offset: Any, values: Any) -> None:
    pointer = emitter.get_pointer(emitter.argument_types[0], array, offset)
    values = emitter.broadcast_scalar(values, pointer.type.pointee)
    if isinstance(pointer.type.pointee, ir.FloatType):
        values = emitter.fptrunc(values, ir.VectorType(pointer.type.pointee, LANES))
    emitter.store_lanes(values, pointer)


@define_intrinsic(infer_none)
def store_flags(emitter: Emitter, array: Any, offset: Any, mask: Any) -> None:
    """Store the bits of `mask` as 16 booleans."""
    pointer = emitter.get_pointer(emitter.argument_types[0], array, offset)
    flags = emitter.zext(emitter.unpack_mask(mask), ir.VectorType(pointer.type.pointee, LANES))
    emitter.builder.store(flags, emitter.bitcast(pointer, flags.type.as_pointer()), align=1)


@define_intrinsic(_infer_first_type)
def blend_lanes(emitter: Emitter, lanes: Any, mask: Any, values: Any) -> Any:
    """Return `values` in the lanes that `mask` selects, and `lanes` in the others."""
    return emitter.select(
        emitter.unpack_mask(mask), emitter.broadcast_scalar(values, lanes.type.element), lanes
    )


def _define_elementwise(operation: str) -> Callable[..., Any]:
    def emit(emitter: Emitter, lanes: Any, values: Any) -> Any:
        return getattr(emitter, operation)(
            lanes, emitter.broadcast_scalar(values, lanes.type.element)
        )

    return define_intrinsic(_infer_first_type)(emit)


def _define_comparison(operator: str) -> Callable[..., int]:
    def emit(emitter: Emitter, lanes: Any, values: Any) -> Any:
        return emitter.pack_mask(
            emitter.icmp_signed(
                operator, lanes, emitter.broadcast_scalar(values, lanes.type.element)
            )
        )

    return define_intrinsic(infer_int64)(emit)


def _define_reduction(integer_name: str, float_name: str = "") -> Callable[..., Any]:
    def emit(emitter: Emitter, lanes: Any) -> Any:
        element_type = lanes.type.element
        if isinstance(element_type, ir.IntType):
            return emitter.call_intrinsic(
                f"vector.reduce.{integer_name}", lanes, returns=element_type
            )
        reduced = emitter.call_intrinsic(f"vector.reduce.{float_name}", lanes, returns=element_type)
        reduced.fastmath.add("nnan")
        return reduced

    return define_intrinsic(lambda lanes: lanes.dtype)(emit)


add_lanes = _define_elementwise("add")
add_floats = _define_elementwise("fadd")
subtract_floats = _define_elementwise("fsub")
multiply_floats = _define_elementwise("fmul")
divide_floats = _define_elementwise("fdiv")
subtract_lanes = _define_elementwise("sub")
and_lanes = _define_elementwise("and_")
shift_lanes_left = _define_elementwise("shl")
shift_lanes_right = _define_elementwise("lshr")
xor_lanes = _define_elementwise("xor")
or_lanes = _define_elementwise("or_")
compare_greater = _define_comparison(">")
compare_equal = _define_comparison("==")
compare_not_equal = _define_comparison("!=")
reduce_min = _define_reduction("smin", "fmin")
reduce_max = _define_reduction("smax", "fmax")
reduce_or = _define_reduction("or")
reduce_sum = _define_reduction("add")


@define_intrinsic(lambda lanes, _: lanes.dtype)
def extract_lane(emitter: Emitter, lanes: Any, lane: Any) -> Any:
    return emitter.extract_element(lanes, lane)


@define_intrinsic(lambda _: LanesType(types.int32))
def count_bits(emitter: Emitter, lanes: Any) -> Any:
    return emitter.zext(emitter.call_intrinsic("ctpop", lanes), ir.VectorType(I32, LANES))


@define_intrinsic(lambda _: LanesType(types.int64))
def widen_lanes(emitter: Emitter, lanes: Any) -> Any:
    return emitter.broadcast_scalar(lanes, I64)


@define_intrinsic(infer_int64)
def find_first_lane(emitter: Emitter, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero `mask`."""
    return emitter.cttz(mask, cgutils.true_bit)


@define_intrinsic(infer_int64)
def compute_bit_length(emitter: Emitter, value: Any) -> Any:
    return emitter.sub(I64(64), emitter.ctlz(value, cgutils.false_bit))


@define_intrinsic(infer_int64)
def count_lanes(emitter: Emitter, mask: Any) -> Any:
    return emitter.ctpop(mask)


@define_intrinsic(lambda _: LanesType(types.int32))
def fill_lanes(emitter: Emitter, value: Any) -> Any:
    return emitter.broadcast_scalar(value, I32)


@define_intrinsic(lambda _: LanesType(types.int32))
def enumerate_lanes(emitter: Emitter, start: Any) -> Any:
    """Return `start`, `start + 1`, ..."""
    offsets = ir.VectorType(I32, LANES)(list(range(LANES)))
    return emitter.add(emitter.broadcast_scalar(start, I32), offsets)


@define_intrinsic(lambda _: LanesType(types.int32))
def find_first_bits(emitter: Emitter, lanes: Any) -> Any:
    """Return the index of the lowest set bit in each of 16 uint16 lanes, or 16 for none."""
    indices = emitter.call_intrinsic("cttz", lanes, cgutils.false_bit)
    return emitter.zext(indices, ir.VectorType(I32, LANES))


# For each byte, the indices of its set bits, padded to eight.
_BIT_INDICES = b"".join(
    bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256)
)


@define_intrinsic(infer_int64)
def append_lanes(emitter: Emitter, array: Any, size: Any, mask: Any, start: Any) -> Any:
    """Append `start + lane` for each lane of `mask` to int32 `array[:size]`; return the new size.

    It has no branch to mispredict, and overwrites up to 16 values.
    """
    table = emitter.context.insert_const_bytes(emitter.module, _BIT_INDICES, "bit_indices")
    table = emitter.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    half_type = ir.VectorType(I32, 8)
    starts = emitter.broadcast_scalar(start, I32)
    starts = emitter.shuffle_vector(starts, starts, half_type(None))
    for shift in (0, 8):
        byte = emitter.and_(emitter.lshr(mask, I64(shift)), I64(255))
        lanes = emitter.zext(emitter.load(emitter.gep(table, [byte]), align=1), half_type)
        values = emitter.add(lanes, emitter.add(starts, half_type([shift] * 8)))
        pointer = emitter.get_pointer(emitter.argument_types[0], array, size, 8)
        emitter.builder.store(values, emitter.bitcast(pointer, half_type.as_pointer()), align=1)
        size = emitter.add(size, emitter.ctpop(byte))
    return size
