"""The definition of intrinsics: functions for compiled code that emit LLVM IR directly."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils

from dbscan_gpu_kernels.cpu.compiler.arrays import get_array_field
from dbscan_gpu_kernels.cpu.compiler.callees import Intrinsic

VECTOR_SIZE = 16

I32, I64 = ir.IntType(32), ir.IntType(64)

# What NUMBA_CPU_NAME implies when NUMBA_CPU_FEATURES is empty.
_LEVEL_FEATURES = {"x86-64-v3": ("avx2",), "x86-64-v4": ("avx2", "avx512f")}


class Emitter:
    """LLVM's instruction builder, extended with the vector operations that intrinsics share."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.argument_types = context, builder, signature.args

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def get_pointer(
        self, array_type: Any, array: Any, offset: Any, count: Any = VECTOR_SIZE
    ) -> Any:
        """Return a pointer to `count` elements of a contiguous array, at the flat `offset`."""
        if config.BOUNDSCHECK:
            size = get_array_field(self.builder, array_type, array, "nitems")
            last_index = self.add(
                offset, self.sub(I64(count) if type(count) is int else count, I64(1))
            )
            for index in (offset, last_index):
                cgutils.do_boundscheck(self.context, self.builder, index, size)
        data = get_array_field(self.builder, array_type, array, "data")
        return self.gep(data, [offset], inbounds=True)

    def load_lanes(self, pointer: Any) -> Any:
        vector_type = ir.VectorType(pointer.type.pointee, VECTOR_SIZE)
        return self.load(self.bitcast(pointer, vector_type.as_pointer()), align=1)

    def store_lanes(self, values: Any, pointer: Any) -> None:
        parts = [values]
        # LLVM turns a blend of the stored lanes into a masked store, which is slow on AMD's AVX2.
        if (
            values.type.element == I32
            and not isinstance(values, ir.ShuffleVector)
            and self._is_avx2()
        ):
            parts = [self._hide_value(half, "x") for half in self.split_halves(values)]
        part_pointer = self.bitcast(pointer, parts[0].type.as_pointer())
        for index, part in enumerate(parts):
            self.store(part, self.gep(part_pointer, [I64(index)], inbounds=True), align=1)

    def select_lanes(self, vector: Any, indices: range, other: Any = None) -> Any:
        """Return the lanes at `indices` of `vector` followed by `other`."""
        mask = ir.VectorType(I32, len(indices))(list(indices))
        return self.shuffle_vector(vector, other or vector, mask)

    def split_halves(self, values: Any) -> list[Any]:
        return [self.select_lanes(values, range(start, start + 8)) for start in (0, 8)]

    def broadcast_scalar(self, value: Any, element_type: Any = None) -> Any:
        """Copy a scalar to every lane, or keep a vector. Cast integers to `element_type`.

        A vector that is widened must not be negative.
        """
        if isinstance(value.type, ir.VectorType):
            if isinstance(element_type, ir.IntType):
                return self.zext(value, ir.VectorType(element_type, VECTOR_SIZE))
            return value
        if isinstance(element_type, ir.IntType):
            resize = self.trunc if value.type.width > element_type.width else self.sext
            value = resize(value, element_type)
        undefined = ir.VectorType(value.type, VECTOR_SIZE)(ir.Undefined)
        with_first_lane = self.insert_element(undefined, value, I32(0))
        return self.shuffle_vector(
            with_first_lane, undefined, ir.VectorType(I32, VECTOR_SIZE)(None)
        )

    def has_feature(self, name: str) -> bool:
        _, cpu_name, features = self.context.codegen().magic_tuple()
        if f"-{name}" in features.split(","):
            return False
        return f"+{name}" in features.split(",") or name in _LEVEL_FEATURES.get(cpu_name, ())

    def pack_mask(self, flags: Any) -> Any:
        """Return the bit mask of a vector of `flags`."""
        compared_type = flags.operands[0].type if isinstance(flags, ir.CompareInstr) else flags.type
        if compared_type.element == ir.FloatType() and self._is_avx2():
            return self.pack_signs(self.sext(flags, ir.VectorType(I32, VECTOR_SIZE)))
        return self.zext(self.bitcast(flags, ir.IntType(VECTOR_SIZE)), I64)

    def pack_signs(self, values: Any) -> Any:
        """Return the bit mask of the negative lanes of a vector of integers."""
        if values.type.element != I32 or not self._is_avx2():
            flags = self.icmp_signed("<", values, values.type(None))
            return self.zext(self.bitcast(flags, ir.IntType(VECTOR_SIZE)), I64)
        masks, half_type = [], ir.VectorType(I32, 8)
        # Hidden, since LLVM would merge the halves with four shuffles to extract one mask.
        for start, half in zip((0, 8), self.split_halves(values), strict=True):
            flags = self.icmp_signed("<", self._hide_value(half, "x"), half_type(None))
            mask = self._hide_value(self.zext(self.bitcast(flags, ir.IntType(8)), I64), "r")
            masks.append(self.shl(mask, I64(start)))
        mask = self.add(*masks)
        self.assume(self.icmp_unsigned("<", mask, I64(2**VECTOR_SIZE)))
        return mask

    def _hide_value(self, value: Any, register_class: str) -> Any:
        """Pass `value` through an empty statement, so that LLVM cannot see its origin."""
        function_type = ir.FunctionType(value.type, [value.type])
        hidden = self.asm(function_type, "", f"={register_class},0", [value], False)
        hidden.attributes.add("readnone")
        return hidden

    def _is_avx2(self) -> bool:
        return self.has_feature("avx2") and not self.has_feature("avx512f")

    def unpack_mask(self, mask: Any) -> Any:
        flags_type = ir.VectorType(ir.IntType(1), VECTOR_SIZE)
        return self.bitcast(self.trunc(mask, ir.IntType(VECTOR_SIZE)), flags_type)

    def call_intrinsic(self, name: str, *arguments: Any, returns: Any = None) -> Any:
        """Call the LLVM vector intrinsic `name`."""
        vector_type = arguments[0].type
        function_type = ir.FunctionType(
            returns or vector_type, [argument.type for argument in arguments]
        )
        full_name = f"llvm.{name}.v{VECTOR_SIZE}{vector_type.element.intrinsic_name}"
        return self.call(
            cgutils.get_or_insert_function(self.module, function_type, full_name), arguments
        )


def define_intrinsic(
    infer_result_type: Callable[..., Any],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes `emit(emitter, *values)` callable from compiled code.

    `infer_result_type` maps the argument types to the result type. Integer arguments are cast to
    int64.
    """

    def infer_signature(*argument_types: Any) -> Any:
        argument_types = tuple(
            types.int64 if isinstance(each, types.Integer) else types.unliteral(each)
            for each in argument_types
        )
        return infer_result_type(*argument_types)(*argument_types)

    def create_intrinsic(emit: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(emit)
        def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(Emitter(context, builder, signature), *values)

        return cast(Callable[..., Any], Intrinsic(lower_call, infer_signature))

    return create_intrinsic


def infer_int64(*_: Any) -> Any:
    return types.int64


def infer_none(*_: Any) -> Any:
    return types.none
