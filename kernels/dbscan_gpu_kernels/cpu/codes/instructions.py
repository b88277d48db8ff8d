"""The LLVM IR for integer dot products, in the form that each processor computes fastest."""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils

from dbscan_gpu_kernels.cpu.compiler.arrays import get_array_field
from dbscan_gpu_kernels.cpu.emitter import I32, I64, Emitter, define_intrinsic, infer_int64
from dbscan_gpu_kernels.cpu.lanes import LANES
from dbscan_gpu_kernels.cpu.loops import emit_loop

I8, I16 = ir.IntType(8), ir.IntType(16)

# LLVM selects UDOT for this if the processor has it, which its list of features does not show.
_UDOT_PROBE = """
define i32 @probe(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = zext <16 x i8> %a to <16 x i32>
  %wide_b = zext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def _get_target_machine(emitter: Emitter) -> Any:
    return emitter.context.codegen()._tm


def find_dot_instruction(emitter: Emitter) -> tuple[str, int] | None:
    """Return the name and lane count of the processor's four-way dot product, if it has one."""
    if emitter.has_feature("avx512vnni"):
        return "llvm.x86.avx512.vpdpbusd.512", 16
    if emitter.has_feature("avxvnni"):
        return "llvm.x86.avx512.vpdpbusd.256", 8
    machine = _get_target_machine(emitter)
    is_arm = machine.triple.startswith(("aarch64", "arm64"))
    if is_arm and "udot" in machine.emit_assembly(binding.parse_assembly(_UDOT_PROBE)):
        return "llvm.aarch64.neon.udot.v4i32.v16i8", 4
    return None


def reinterpret_lanes(emitter: Emitter, vector: Any, element_type: Any) -> Any:
    count = vector.type.count * vector.type.element.width // element_type.width
    return emitter.bitcast(vector, ir.VectorType(element_type, count))


def sum_pairs(emitter: Emitter, vector: Any) -> Any:
    even, odd = (emitter.select_lanes(vector, range(i, vector.type.count, 2)) for i in (0, 1))
    return emitter.add(even, odd)


def call_in_parts(emitter: Emitter, name: str, lane_count: int, *operands: Any) -> Any:
    """Call the x86 or NEON intrinsic `name` on each `lane_count` lanes of `operands`."""
    part_count, parts = LANES // lane_count, []
    for part in range(part_count):
        sizes = [operand.type.count // part_count for operand in operands]
        arguments = [
            emitter.select_lanes(operand, range(part * size, (part + 1) * size))
            for operand, size in zip(operands, sizes, strict=True)
        ]
        # Only the dot products have an accumulator, and 32-bit results.
        result_type = arguments[0].type if len(operands) == 3 else ir.VectorType(I16, sizes[0] // 2)
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(emitter.module, function_type, name)
        parts.append(emitter.call(function, arguments))
    while len(parts) > 1:
        indices = range(2 * parts[0].type.count)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [emitter.select_lanes(low, indices, high) for low, high in pairs]
    return parts[0]


def multiply_pairs(emitter: Emitter, lanes: Any, other_lanes: Any, code_type: Any) -> Any:
    """Emit the dot product of each two adjacent codes, at twice their width.

    Codes of 8 bits must be below 128, since x86 takes one operand as unsigned.
    """
    operands = [reinterpret_lanes(emitter, vector, code_type) for vector in (lanes, other_lanes)]
    if code_type == I8 and emitter.has_feature("avx512bw"):
        return call_in_parts(emitter, "llvm.x86.avx512.pmaddubs.w.512", 16, *operands)
    if code_type == I8 and emitter.has_feature("avx2"):
        return call_in_parts(emitter, "llvm.x86.avx2.pmadd.ub.sw", 8, *operands)
    wide_type = ir.IntType(2 * code_type.width)
    if _get_target_machine(emitter).triple.startswith("x86"):
        # For 16-bit codes, LLVM selects one instruction for this.
        vector_type = ir.VectorType(wide_type, operands[0].type.count)
        return sum_pairs(emitter, emitter.mul(*(emitter.sext(x, vector_type) for x in operands)))
    # Elsewhere it selects two multiply-adds for this, and shares the shifts among a strip.
    pairs = [reinterpret_lanes(emitter, each, wide_type) for each in operands]
    shift = pairs[0].type([code_type.width] * pairs[0].type.count)
    low = emitter.mul(*(emitter.ashr(emitter.shl(each, shift), shift) for each in pairs))
    return emitter.add(low, emitter.mul(*(emitter.ashr(each, shift) for each in pairs)))


@define_intrinsic(infer_int64)
def multiply_rows(emitter: Emitter, codes: Any, row: Any, other_row: Any) -> Any:
    """Return the int32 dot product of two rows of int16 `codes`, of a multiple of 32 columns."""
    array_type, vector_type = emitter.argument_types[0], ir.VectorType(I32, LANES)
    size = emitter.extract_value(get_array_field(emitter.builder, array_type, codes, "shape"), 1)
    pointers = [
        emitter.get_pointer(array_type, codes, emitter.mul(index, size), size)
        for index in (row, other_row)
    ]
    total = cgutils.alloca_once_value(emitter.builder, vector_type(None))
    with emit_loop(emitter, I64(0), size, 2 * LANES) as offset:
        lanes, other_lanes = (
            emitter.load_lanes(emitter.bitcast(emitter.gep(pointer, [offset]), I32.as_pointer()))
            for pointer in pointers
        )
        products = multiply_pairs(emitter, lanes, other_lanes, I16)
        emitter.store(emitter.add(emitter.load(total), products), total)
    product = emitter.call_intrinsic("vector.reduce.add", emitter.load(total), returns=I32)
    return emitter.sext(product, I64)
