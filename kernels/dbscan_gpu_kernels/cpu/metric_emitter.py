"""The LLVM IR that accumulates reduced distances over the axes, for every norm."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dbscan_gpu_kernels.contract import Norm
from dbscan_gpu_kernels.cpu.distance_parameters import PARAMETER_CLASSES, DistanceParameters
from dbscan_gpu_kernels.cpu.emitter import I64, Emitter
from dbscan_gpu_kernels.cpu.lanes import LANES
from dbscan_gpu_kernels.cpu.loops import emit_loop
from dbscan_gpu_kernels.cpu.time_axis import TimeEmitter

# After each chunk of this many axes, a distance loop exits if every lane is already rejected.
AXES_PER_CHECK = 16


class MetricEmitter:
    """Emits LLVM IR for the distance arithmetic of one `DistanceParameters` value."""

    def __init__(self, emitter: Emitter, parameters: Any) -> None:
        parameters_type = emitter.argument_types[0]
        values = cgutils.unpack_tuple(emitter.builder, parameters)
        fields = dict(zip(DistanceParameters._fields, values, strict=True))
        self.emitter, self.axis_count = emitter, fields["axis_count"]
        self.norm = Norm(PARAMETER_CLASSES.index(parameters_type.instance_class))
        self.accept_threshold = emitter.broadcast_scalar(fields["accept_threshold"])
        self.reject_threshold = emitter.broadcast_scalar(fields["reject_threshold"])
        self.zero = self.accept_threshold.type(None)
        self.is_exact = isinstance(fields["accept_threshold"].type, ir.DoubleType)
        field_types = dict(zip(DistanceParameters._fields, parameters_type.types, strict=True))
        self.unrolled_axis_count = len(field_types["unrolled_axes"])
        if self.unrolled_axis_count:
            self.axis_count = I64(self.unrolled_axis_count)
        self.periods, self.divisors = (
            None
            if field_types[name] == types.none
            else emitter.get_pointer(field_types[name], fields[name], I64(0), self.axis_count)
            for name in ("periods", "divisors")
        )
        if self.periods is not None:
            self.periods_array = emitter.context.make_array(field_types["periods"])(
                emitter.context, emitter.builder, fields["periods"]
            )
            self.period_count = emitter.extract_value(self.periods_array.shape, 0)
        # Only the loop of `emit_slacks` is short enough to gain from it.
        self._may_unroll = False
        self.time = None
        if field_types["time_axis"] != types.none:
            self.time = TimeEmitter(emitter, field_types["time_axis"], fields["time_axis"])

    def get_item_pointer(
        self, argument_index: int, array: Any, index: Any, values_per_axis: int
    ) -> Any:
        """Return a pointer to `array[index]`, which has `values_per_axis` values per axis."""
        size = self.emitter.mul(self.axis_count, I64(values_per_axis))
        return self.emitter.get_pointer(
            self.emitter.argument_types[argument_index], array, self.emitter.mul(index, size), size
        )

    def get_box_pointer(self, argument_index: int, boxes: Any, node: Any) -> Any:
        """Return a pointer to the low bound of `node` on the first axis."""
        sibling_group = self.emitter.udiv(node, I64(LANES))
        lane = self.emitter.urem(node, I64(LANES))
        pointer = self.get_item_pointer(argument_index, boxes, sibling_group, 2 * LANES)
        return self.emitter.gep(pointer, [lane], inbounds=True)

    def get_axis_pointer(
        self, pointer: Any, axis: Any, values_per_axis: int, offset: int = 0
    ) -> Any:
        index = self.emitter.add(self.emitter.mul(axis, I64(values_per_axis)), I64(offset))
        return self.emitter.gep(pointer, [index], inbounds=True)

    def emit_minimum(self, a: Any, b: Any) -> Any:
        return self.emitter.select(self.emitter.fcmp_ordered("<", a, b), a, b)

    def emit_maximum(self, a: Any, b: Any) -> Any:
        return self.emitter.select(self.emitter.fcmp_ordered(">", a, b), a, b)

    def emit_wrapped_difference(self, direct: Any, opposite: Any, axis: Any) -> Any:
        """Emit `min(direct, period - opposite)`, or `direct` if there are no periods."""
        if self.periods is None:
            return direct
        period = self.emitter.broadcast_scalar(
            self.emitter.load(self.get_axis_pointer(self.periods, axis, 1))
        )
        return self.emit_minimum(self.emitter.fsub(period, opposite), direct)

    def emit_quotient(self, difference: Any, axis: Any) -> Any:
        """Emit `difference / divisor`, limited to 2, or `difference` if there are no divisors.

        Markstein's correction step rounds the quotient as division does, several times faster.
        """
        if self.divisors is None:
            return difference
        emitter = self.emitter
        divisor, reciprocal = (
            emitter.broadcast_scalar(emitter.load(self.get_axis_pointer(self.divisors, axis, 2, i)))
            for i in (0, 1)
        )
        # The limit rejects the same pairs, and prevents overflow.
        dividend = self.emit_minimum(
            emitter.call_intrinsic("fabs", difference), emitter.fadd(divisor, divisor)
        )
        quotient = emitter.fmul(dividend, reciprocal)
        remainder = emitter.call_intrinsic("fma", emitter.fneg(quotient), divisor, dividend)
        return emitter.call_intrinsic("fma", remainder, reciprocal, quotient)

    def emit_point_differences(
        self, leaf_pointer: Any, strip_pointer: Any, strip_size: int, axis: Any
    ) -> Iterator[Any]:
        """Emit the differences of a leaf's points from each of `strip_size` consecutive points.

        A generator, so that each is accumulated before the next is emitted; 16 would spill.
        """
        emitter = self.emitter
        values = emitter.load_lanes(self.get_axis_pointer(leaf_pointer, axis, LANES))
        for offset in range(strip_size):
            value = emitter.load(self.get_axis_pointer(strip_pointer, axis, LANES, offset))
            difference = emitter.fsub(emitter.broadcast_scalar(value), values)
            if self.norm != Norm.EUCLIDEAN or self.periods is not None:
                difference = emitter.call_intrinsic("fabs", difference)
            yield self.emit_wrapped_difference(difference, difference, axis)

    def accumulate_difference(self, distance: Any, difference: Any) -> Any:
        if self.norm == Norm.MANHATTAN:
            return self.emitter.fadd(distance, difference)
        if self.norm == Norm.CHEBYSHEV:
            return self.emit_maximum(distance, difference)
        if self.is_exact:
            return self.emitter.fadd(distance, self.emitter.fmul(difference, difference))
        return self.emitter.call_intrinsic("fmuladd", difference, difference, distance)

    def compare_at_most(self, distance: Any, threshold: Any) -> Any:
        return self.emitter.fcmp_ordered("<=", distance, threshold)

    def emit_slacks(self, emit_differences: Callable[[Any], Iterable[Any]]) -> Any:
        """Emit `reject_threshold` minus one vector of reduced distances."""
        emitter, self._may_unroll = self.emitter, True

        def emit_branch() -> list[Any]:
            slacks = self.reject_threshold
            if not self.unrolled_axis_count:
                (distances,) = self._reduce_axes(1, emit_differences, operator.itemgetter(0))
                return [emitter.fsub(slacks, distances)]
            # One instruction fewer. Each step rounds by at most a roundoff of the threshold.
            for axis in range(self.unrolled_axis_count):
                (term,) = emit_differences(I64(axis))
                slacks = emitter.call_intrinsic("fmuladd", emitter.fneg(term), term, slacks)
            return [slacks]

        return self._branch_on_periods(1, emit_branch)[0]

    def reduce_axes(
        self,
        vector_count: int,
        emit_differences: Callable[[Any], Iterable[Any]],
        select_nearest: Callable[[list[Any]], Any],
    ) -> list[Any]:
        """Accumulate `vector_count` vectors of reduced distances over the axes.

        The loop exits early once every lane of `select_nearest(distances)` is rejected.
        """
        return self._branch_on_periods(
            vector_count, partial(self._reduce_axes, vector_count, emit_differences, select_nearest)
        )

    def _branch_on_periods(
        self, vector_count: int, emit_branch: Callable[[], list[Any]]
    ) -> list[Any]:
        """Emit `emit_branch`, and again without periods for queries that do not wrap."""
        emitter, periods = self.emitter, self.periods
        if periods is None or self.is_exact:
            return emit_branch()
        results = [
            cgutils.alloca_once(emitter.builder, self.zero.type) for _ in range(vector_count)
        ]
        with emitter.if_else(emitter.icmp_signed("==", self.period_count, I64(0))) as branches:
            for branch, branch_periods in zip(branches, (None, periods), strict=True):
                self.periods = branch_periods
                with branch:
                    for result, values in zip(results, emit_branch(), strict=True):
                        emitter.store(values, result)
        return [emitter.load(result) for result in results]

    def _reduce_axes(
        self,
        vector_count: int,
        emit_differences: Callable[[Any], Iterable[Any]],
        select_nearest: Callable[[list[Any]], Any],
    ) -> list[Any]:
        emitter = self.emitter
        if self.unrolled_axis_count:
            terms = [emit_differences(I64(axis)) for axis in range(self.unrolled_axis_count)]
            return [
                reduce(self.accumulate_difference, differences, self.zero)
                for differences in zip(*terms, strict=True)
            ]
        distances = [
            cgutils.alloca_once_value(emitter.builder, self.zero) for _ in range(vector_count)
        ]
        next_axis = cgutils.alloca_once_value(emitter.builder, I64(0))
        chunk_block, check_block, exit_block = (emitter.append_basic_block() for _ in range(3))
        emitter.branch(chunk_block)

        emitter.position_at_end(chunk_block)
        first_axis = emitter.load(next_axis)
        stop_axis = emitter.add(first_axis, I64(AXES_PER_CHECK))
        has_more_axes = emitter.icmp_signed("<", stop_axis, self.axis_count)
        stop_axis = emitter.select(has_more_axes, stop_axis, self.axis_count)
        # One vector is limited by latency, unless each chunk's sum is independent of the last.
        has_chunk_sums = vector_count == 1 and not self.is_exact
        if has_chunk_sums:
            previous = emitter.load(distances[0])
            emitter.store(self.zero, distances[0])
        with emit_loop(emitter, first_axis, stop_axis, may_unroll=self._may_unroll) as axis:
            for distance, difference in zip(distances, emit_differences(axis), strict=True):
                term = self.emit_quotient(difference, axis)
                emitter.store(self.accumulate_difference(emitter.load(distance), term), distance)
        if has_chunk_sums:
            combine = self.emit_maximum if self.norm == Norm.CHEBYSHEV else emitter.fadd
            emitter.store(combine(previous, emitter.load(distances[0])), distances[0])
        emitter.store(stop_axis, next_axis)
        emitter.cbranch(has_more_axes, check_block, exit_block)

        emitter.position_at_end(check_block)
        unrejected_mask = emitter.pack_mask(
            self.compare_at_most(
                select_nearest([emitter.load(distance) for distance in distances]),
                self.reject_threshold,
            )
        )
        emitter.cbranch(emitter.icmp_signed("!=", unrejected_mask, I64(0)), chunk_block, exit_block)

        emitter.position_at_end(exit_block)
        return [emitter.load(distance) for distance in distances]

    def test_box(
        self, queries: Any, index: Any, values_per_axis: int, boxes: Any, node: Any, contains: bool
    ) -> Any:
        """Emit the mask of the lanes not rejected by their minimum distance from `node`.

        With `contains`, it is of those accepted by their maximum distance. `queries[index]` is a
        leaf of points, or a sibling group of boxes.
        """
        emitter = self.emitter
        query_pointer = self.get_item_pointer(1, queries, index, values_per_axis)
        box_pointer = self.get_box_pointer(3, boxes, node)

        def emit_differences(axis: Any) -> list[Any]:
            low, high = (
                emitter.load_lanes(
                    self.get_axis_pointer(query_pointer, axis, values_per_axis, offset)
                )
                for offset in (0, values_per_axis - LANES)
            )
            box_low, box_high = (
                emitter.broadcast_scalar(
                    emitter.load(self.get_axis_pointer(box_pointer, axis, 2 * LANES, offset))
                )
                for offset in (0, LANES)
            )
            # The two boxes' nearest coordinates, if they do not overlap.
            upper, lower = self.emit_maximum(low, box_low), self.emit_minimum(high, box_high)
            minimum = emitter.fsub(self.emit_maximum(upper, lower), lower)
            if values_per_axis == LANES and self.norm == Norm.EUCLIDEAN and self.periods is None:
                # One instruction fewer; squaring removes the sign.
                minimum = emitter.fsub(low, self.emit_minimum(upper, box_high))
            maximum = self.emit_maximum(emitter.fsub(high, box_low), emitter.fsub(box_high, low))
            bounds = (maximum, minimum) if contains else (minimum, maximum)
            return [self.emit_wrapped_difference(*bounds, axis)]

        (distances,) = self.reduce_axes(1, emit_differences, operator.itemgetter(0))
        threshold = self.accept_threshold if contains else self.reject_threshold
        flags = self.compare_at_most(distances, threshold)
        if self.time is not None:
            load = self.time.load_leaf if values_per_axis == LANES else self.time.load_sibling_group
            flags = emitter.and_(flags, self.time.test_node(load(index), node)[contains])
        return emitter.pack_mask(flags)
