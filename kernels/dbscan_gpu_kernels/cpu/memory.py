"""Atomic operations, prefetching, and stack and aligned arrays, which Numba lacks on the CPU."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.compiler.arrays import create_array
from dbscan_gpu_kernels.cpu.compiler.callees import Intrinsic
from dbscan_gpu_kernels.cpu.emitter import (
    I32,
    I64,
    Emitter,
    define_intrinsic,
    infer_int64,
    infer_none,
)

# Sufficient for a value that publishes no other memory.
RELAXED = "monotonic"


def _get_atomic_operands(emitter: Emitter, array: Any, index: Any, *values: Any) -> tuple[Any, ...]:
    pointer = emitter.get_pointer(emitter.argument_types[0], array, index, 1)
    return pointer, *(emitter.trunc(value, pointer.type.pointee) for value in values)


@define_intrinsic(infer_int64)
def atomic_load(emitter: Emitter, array: Any, index: Any) -> Any:
    (pointer,) = _get_atomic_operands(emitter, array, index)
    return emitter.sext(emitter.load_atomic(pointer, RELAXED, pointer.type.pointee.width // 8), I64)


@define_intrinsic(infer_none)
def atomic_store(emitter: Emitter, array: Any, index: Any, value: Any) -> None:
    pointer, value = _get_atomic_operands(emitter, array, index, value)
    emitter.store_atomic(value, pointer, RELAXED, value.type.width // 8)


@define_intrinsic(infer_int64)
def atomic_add(emitter: Emitter, array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]`, and return the previous value."""
    return emitter.sext(
        emitter.atomic_rmw("add", *_get_atomic_operands(emitter, array, index, value), RELAXED), I64
    )


@define_intrinsic(infer_none)
def atomic_min(emitter: Emitter, array: Any, index: Any, value: Any) -> None:
    emitter.atomic_rmw("min", *_get_atomic_operands(emitter, array, index, value), RELAXED)


@define_intrinsic(lambda *_: types.boolean)
def compare_and_swap(emitter: Emitter, array: Any, index: Any, expected: Any, value: Any) -> Any:
    outcome = emitter.cmpxchg(
        *_get_atomic_operands(emitter, array, index, expected, value), RELAXED, RELAXED
    )
    return emitter.extract_value(outcome, 1)


@define_intrinsic(infer_int64)
def exchange_if_equal(emitter: Emitter, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Compare and swap, ordering other memory accesses as a lock does; return the old value."""
    operands = _get_atomic_operands(emitter, array, index, expected, value)
    return emitter.extract_value(emitter.cmpxchg(*operands, "acq_rel", "acquire"), 0)


@define_intrinsic(infer_none)
def prefetch(emitter: Emitter, array: Any, index: Any) -> None:
    """Prefetch `array[index]`; for writing if the array is mutable, otherwise for reading."""
    (pointer,) = _get_atomic_operands(emitter, array, index)
    arguments = [
        emitter.bitcast(pointer, cgutils.voidptr_t),
        I32(int(emitter.argument_types[0].mutable)),
        I32(3),
        I32(1),
    ]
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    emitter.call(
        cgutils.get_or_insert_function(emitter.module, function_type, "llvm.prefetch.p0"), arguments
    )


def _emit_stack_array(context: Any, builder: Any, signature: Any, _: Any) -> Any:
    array_type, size = signature.return_type, signature.args[0].literal_value
    element_type = context.get_data_type(array_type.dtype)
    data = cgutils.alloca_once(builder, element_type, size=size)
    data.align = 64
    return create_array(context, builder, array_type, data, size)


# `allocate_stack_array(size, dtype)` returns an uninitialised array of constant `size`. Each call
# site has one buffer, which is valid until the kernel returns.
allocate_stack_array: Callable[..., Any] = Intrinsic(
    _emit_stack_array, lambda size, dtype: types.Array(dtype.dtype, 1, "C")(size, dtype)
)


def allocate_aligned_arrays(*layouts: tuple[tuple[int, ...], Any]) -> list[NDArray[Any]]:
    """Return uninitialised arrays for (shape, dtype) `layouts`, each a multiple of 64 bytes.

    One buffer qualifies for huge pages at a smaller input size than separate arrays, and the
    allocator reuses it for the next fit. It is aligned to a cache line, so that no vector load
    spans two. If the first array is small, neither is worth the time.
    """
    if math.prod(layouts[0][0]) < 1 << 13:
        return [np.empty(*layout) for layout in layouts]
    sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layouts]
    buffer = np.empty(sum(sizes) + 64, np.uint8)
    first_offset = -buffer.ctypes.data % 64
    offsets = accumulate(sizes, initial=first_offset)
    return [
        np.ndarray(*layout, buffer, offset)
        for layout, offset in zip(layouts, offsets, strict=False)
    ]


def retain_freed_memory(byte_count: int) -> None:
    """Have glibc keep about twice `byte_count` of freed memory for the next fit, up to 64 MiB.

    It keeps twice the largest block that has been freed, and returns more to the system, after
    which page faults add a quarter to a fit. This block is never touched.
    """
    if byte_count > 1 << 16:
        np.empty(min(byte_count, 2**25 - 2**16), np.uint8)
