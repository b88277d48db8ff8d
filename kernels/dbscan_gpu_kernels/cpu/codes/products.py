"""The LLVM IR that compares codes, a *strip* of a few points against the 16 of a leaf at a time.

Half a squared distance is two halved squared lengths minus a dot product. An accumulator holds a
bias minus that, in wrapping arithmetic: a distance that overflows appears smaller, never larger.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from dbscan_gpu_kernels.cpu.codes.instructions import (
    I8,
    I16,
    call_in_parts,
    find_dot_instruction,
    multiply_pairs,
    reinterpret_lanes,
    sum_pairs,
)
from dbscan_gpu_kernels.cpu.compiler.arrays import get_array_field
from dbscan_gpu_kernels.cpu.distance import get_strip_size
from dbscan_gpu_kernels.cpu.emitter import I32, I64, Emitter, define_intrinsic, infer_int64
from dbscan_gpu_kernels.cpu.lanes import ALL_LANES, LANES
from dbscan_gpu_kernels.cpu.loops import emit_loop

# The bits of a code. A lane holds two long codes, which are signed, or four short ones.
LONG_BITS, SHORT_BITS = 16, 7

# Without a four-way dot product instruction, each half of a lane sums its products in 16 bits. Each
# of two points adds this bias, so that the signed sum covers halved squares from 0 to 65,534.
HALF_LANE_BIAS = 2**14 - 1

# The bias that each of two points adds to a 32-bit sum. With it, signed comparisons cover halved
# squares from 1 to 2^32.
LANE_BIAS = 2**30


@define_intrinsic(infer_int64)
def pack_header(
    emitter: Emitter, bits: Any, low_term: Any, high_term: Any, is_first_chunk: Any
) -> Any:
    """Return the header that subtracts the terms of the two halves of a lane from a sum."""
    bias = emitter.select(is_first_chunk, I64(LANE_BIAS), I64(0))
    header = emitter.sub(bias, emitter.add(low_term, high_term))
    if find_dot_instruction(emitter):
        return header
    low, high = (emitter.sub(I64(HALF_LANE_BIAS), term) for term in (low_term, high_term))
    halves = emitter.or_(emitter.and_(low, I64(0xFFFF)), emitter.shl(high, I64(16)))
    return emitter.select(emitter.icmp_signed("==", bits, I64(SHORT_BITS)), halves, header)


class _CodeEmitter:
    """Emits the comparisons of the codes of one `LeafCodes` value, which have `bits` bits."""

    def __init__(self, emitter: Emitter, values: Any, chunk_rows: Any, bits: int) -> None:
        self.emitter, self.values, self.bits = emitter, values, bits
        shape = get_array_field(emitter.builder, emitter.argument_types[0], values, "shape")
        self.leaf_size = emitter.mul(emitter.extract_value(shape, 1), I64(LANES))
        self.chunk_size = emitter.mul(chunk_rows, I64(LANES))
        self.dot_instruction = find_dot_instruction(emitter) if bits == SHORT_BITS else None
        self.has_half_lanes = bits == SHORT_BITS and not self.dot_instruction

    def get_leaf_pointer(self, leaf: Any) -> Any:
        emitter, size = self.emitter, self.leaf_size
        return emitter.get_pointer(
            emitter.argument_types[0], self.values, emitter.mul(leaf, size), size
        )

    def _add_products(self, total: Any, lanes: Any, other_lanes: Any) -> Any:
        emitter = self.emitter
        if self.dot_instruction:
            codes = (reinterpret_lanes(emitter, vector, I8) for vector in (lanes, other_lanes))
            return call_in_parts(emitter, *self.dot_instruction, total, *codes)
        code_type = I8 if self.has_half_lanes else I16
        return emitter.add(total, multiply_pairs(emitter, lanes, other_lanes, code_type))

    def _sum_chunk(
        self, leaf_pointer: Any, point_pointers: list[Any], header_offset: Any, totals: list[Any]
    ) -> tuple[list[Any], Any]:
        """Emit each point's sums up to the end of a chunk, and the offset of that end."""
        emitter, sum_type = self.emitter, I16 if self.has_half_lanes else I32

        def load_row(offset: Any) -> Any:
            return emitter.load_lanes(emitter.gep(leaf_pointer, [offset], inbounds=True))

        def load_point(pointer: Any, offset: Any) -> Any:
            value = emitter.load(emitter.gep(pointer, [offset], inbounds=True))
            return emitter.broadcast_scalar(value)

        header = reinterpret_lanes(emitter, load_row(header_offset), sum_type)
        accumulators = [cgutils.alloca_once_value(emitter.builder, header) for _ in point_pointers]
        if not self.has_half_lanes:
            for accumulator, total in zip(accumulators, totals, strict=False):
                emitter.store(emitter.add(header, total), accumulator)
        start = emitter.add(header_offset, I64(LANES))
        stop = emitter.add(start, self.chunk_size)
        stop = emitter.select(emitter.icmp_signed("<", stop, self.leaf_size), stop, self.leaf_size)
        with emit_loop(emitter, start, stop, LANES) as offset:
            row = load_row(offset)
            for pointer, total in zip(point_pointers, accumulators, strict=True):
                products = self._add_products(emitter.load(total), row, load_point(pointer, offset))
                emitter.store(products, total)
        sums = []
        for pointer, accumulator in zip(point_pointers, accumulators, strict=True):
            point_header = reinterpret_lanes(emitter, load_point(pointer, header_offset), sum_type)
            sums.append(emitter.add(emitter.load(accumulator), point_header))
        if self.has_half_lanes:
            wide_type = ir.VectorType(I32, 2 * LANES)
            sums = [sum_pairs(emitter, emitter.sext(each, wide_type)) for each in sums]
            sums = list(map(emitter.add, sums, totals)) or sums
        return sums, stop

    def test_strip(
        self,
        leaf_pointer: Any,
        point_pointers: list[Any],
        threshold: Any,
        process_sums: Callable[[list[Any], Any], None],
    ) -> None:
        """Emit `process_sums(sums, limit)`, to run only if some pair is within `threshold`.

        Each point has a vector of sums, which reaches `limit` in the lanes within `threshold`.
        """
        emitter, vector_type = self.emitter, ir.VectorType(I32, LANES)
        chunk_bias = 4 * HALF_LANE_BIAS if self.has_half_lanes else 0
        bias = vector_type([(chunk_bias or 2 * LANE_BIAS) - 1] * LANES)
        limit = emitter.sub(bias, emitter.broadcast_scalar(threshold, I32))
        near_block, chunk_block, process_block, exit_block = (
            emitter.append_basic_block() for _ in range(4)
        )
        # The sums, the offset of the next chunk, and the limit.
        with emitter.goto_block(near_block):
            phis = [emitter.phi(vector_type) for _ in point_pointers]
            phis += [emitter.phi(I64), emitter.phi(vector_type)]

        def emit_chunk(offset: Any, totals: list[Any], limit: Any) -> None:
            sums, stop = self._sum_chunk(leaf_pointer, point_pointers, offset, totals)
            nearest = reduce(partial(_emit_maximum, emitter), sums)
            if isinstance(threshold.type, ir.VectorType):
                is_near = _emit_any(emitter, emitter.icmp_signed(">=", nearest, limit))
            else:
                is_near = _emit_any_at_least(emitter, nearest, limit)
            for phi, value in zip(phis, [*sums, stop, limit], strict=True):
                phi.add_incoming(value, emitter.block)
            emitter.cbranch(is_near, near_block, exit_block).set_weights([1, 7])

        # Most strips end with the first chunk, so it has a copy of the loop with fewer registers.
        emit_chunk(I64(0), [], limit)
        *sums, offset, limit = phis
        emitter.position_at_end(near_block)
        emitter.cbranch(
            emitter.icmp_signed("<", offset, self.leaf_size), chunk_block, process_block
        )
        emitter.position_at_end(chunk_block)
        emit_chunk(offset, sums, emitter.add(limit, vector_type([chunk_bias] * LANES)))
        emitter.position_at_end(process_block)
        process_sums(sums, limit)
        emitter.branch(exit_block)
        emitter.position_at_end(exit_block)


def _emit_any(emitter: Emitter, flags: Any) -> Any:
    mask = emitter.bitcast(flags, ir.IntType(flags.type.count))
    return emitter.icmp_signed("!=", mask, mask.type(0))


def _emit_maximum(emitter: Emitter, first: Any, second: Any) -> Any:
    return emitter.select(emitter.icmp_signed(">", first, second), first, second)


def _emit_any_at_least(emitter: Emitter, lanes: Any, limit: Any) -> Any:
    """Emit whether any of `lanes` reaches `limit`, whose lanes are all equal."""
    if not emitter.has_feature("avx512f"):
        low, high = range(LANES // 2), range(LANES // 2, LANES)
        lanes = _emit_maximum(emitter, *(emitter.select_lanes(lanes, i) for i in (low, high)))
        limit = emitter.select_lanes(limit, low)
    return _emit_any(emitter, emitter.icmp_signed(">=", lanes, limit))


@define_intrinsic(infer_int64)
def test_leaf_codes(
    emitter: Emitter, values: Any, chunk_rows: Any, thresholds: Any, leaf: Any, other_leaf: Any
) -> Any:
    """Return the mask of the points of `leaf` with a long code of `other_leaf` within `thresholds`.

    A threshold is an unsigned bound on half a squared distance.
    """
    codes, strip_size = (
        _CodeEmitter(emitter, values, chunk_rows, LONG_BITS),
        get_strip_size(emitter),
    )
    leaf_pointer, other_pointer = map(codes.get_leaf_pointer, (leaf, other_leaf))
    lane_mask = cgutils.alloca_once_value(emitter.builder, I64(0))

    def add_near_lanes(sums: list[Any], limit: Any) -> None:
        nearest = reduce(partial(_emit_maximum, emitter), sums)
        near_mask = emitter.pack_mask(emitter.icmp_signed(">=", nearest, limit))
        emitter.store(emitter.or_(emitter.load(lane_mask), near_mask), lane_mask)

    with emit_loop(emitter, I64(0), I64(LANES), strip_size) as first_lane:
        strip_pointer = emitter.gep(other_pointer, [first_lane], inbounds=True)
        pointers = [emitter.gep(strip_pointer, [I64(i)], inbounds=True) for i in range(strip_size)]
        codes.test_strip(leaf_pointer, pointers, thresholds, add_near_lanes)
    return emitter.load(lane_mask)


@define_intrinsic(infer_int64)
def test_point_codes(
    emitter: Emitter,
    values: Any,
    chunk_rows: Any,
    bits: Any,
    threshold: Any,
    leaf: Any,
    point_mask: Any,
    other_leaf: Any,
    tests_all: Any,
) -> Any:
    """Return those of `point_mask` that may be within `threshold` of `other_leaf`.

    Each half of its 32 bits selects points of `leaf`. Those of the low half are all tested. With
    `tests_all`, those of the high half are tested until one of them is near.
    """
    builder, strip_size = emitter.builder, min(get_strip_size(emitter), 8)
    untested = cgutils.alloca_once_value(builder, point_mask)
    near = cgutils.alloca_once_value(builder, I64(0))
    required_mask = cgutils.alloca_once_value(
        builder, emitter.select(tests_all, I64(-1), I64(ALL_LANES))
    )

    def emit_strips(codes: _CodeEmitter) -> None:
        leaf_pointer, other_pointer = map(codes.get_leaf_pointer, (leaf, other_leaf))
        strip_block, exit_block = (emitter.append_basic_block() for _ in range(2))
        emitter.branch(strip_block)

        emitter.position_at_end(strip_block)
        masks, pointers = [emitter.load(untested)], []
        for _ in range(strip_size):
            lane = emitter.and_(emitter.cttz(masks[-1], cgutils.false_bit), I64(LANES - 1))
            pointers.append(emitter.gep(leaf_pointer, [lane], inbounds=True))
            masks.append(emitter.and_(masks[-1], emitter.sub(masks[-1], I64(1))))

        def add_near_points(sums: list[Any], limit: Any) -> None:
            for lanes, mask in zip(sums, masks, strict=False):
                bit = emitter.and_(mask, emitter.neg(mask))
                bit = emitter.select(_emit_any_at_least(emitter, lanes, limit), bit, I64(0))
                emitter.store(emitter.or_(emitter.load(near), bit), near)
            is_other_near = emitter.icmp_signed(">", emitter.load(near), I64(ALL_LANES))
            emitter.store(
                emitter.select(is_other_near, I64(ALL_LANES), emitter.load(required_mask)),
                required_mask,
            )

        codes.test_strip(other_pointer, pointers, threshold, add_near_points)
        emitter.store(masks[-1], untested)
        has_required_points = emitter.icmp_signed(
            "!=", emitter.and_(masks[-1], emitter.load(required_mask)), I64(0)
        )
        emitter.cbranch(has_required_points, strip_block, exit_block)
        emitter.position_at_end(exit_block)

    with emitter.if_else(emitter.icmp_signed("==", bits, I64(SHORT_BITS))) as branches:
        for branch, branch_bits in zip(branches, (SHORT_BITS, LONG_BITS), strict=True):
            with branch:
                emit_strips(_CodeEmitter(emitter, values, chunk_rows, branch_bits))
    return emitter.or_(emitter.load(near), emitter.load(untested))
