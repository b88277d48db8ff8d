"""The time axis of a tree, and SIMD tests of its `TimeWindow`.

Times keep their own type, apart from the stored coordinates, so the tests are exact and a tie needs
no recheck. They only clear bits of the masks that the distance tests produce.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.emitter import I32, I64, Emitter
from dbscan_gpu_kernels.cpu.lanes import LANES


class TimeAxis(NamedTuple):
    # These two are laid out as `Tree.points` and `Tree.boxes`, with one axis.
    points: NDArray[Any]
    boxes: NDArray[Any]
    threshold: Any


class TimeEmitter:
    """Emits LLVM IR for the tests of one `TimeAxis` value. A range is a (low, high) pair."""

    def __init__(self, emitter: Emitter, axis_type: Any, axis: Any) -> None:
        self.emitter = emitter
        self.points_type, self.boxes_type, _ = axis_type.types
        self.points, self.boxes, threshold = cgutils.unpack_tuple(emitter.builder, axis)
        self.threshold = emitter.broadcast_scalar(threshold)
        self.is_integer = isinstance(threshold.type, ir.IntType)

    def load_leaf(self, leaf: Any) -> tuple[Any, Any]:
        times = self.emitter.load_lanes(self._get_leaf_pointer(leaf))
        return times, times

    def load_sibling_group(self, sibling_group: Any) -> tuple[Any, ...]:
        return tuple(map(self.emitter.load_lanes, self._get_box_pointers(sibling_group, I64(0))))

    def test_node(self, query_range: Sequence[Any], node: Any) -> tuple[Any, Any]:
        """Emit flags of the lanes whose window meets the range of `node`, and contains it."""
        emitter = self.emitter
        pointers = self._get_box_pointers(
            emitter.udiv(node, I64(LANES)), emitter.urem(node, I64(LANES))
        )
        low, high = (emitter.broadcast_scalar(emitter.load(pointer)) for pointer in pointers)
        query_low, query_high = query_range
        return (
            self._test_differences(query_low, query_high, low, high),
            self._test_differences(query_high, query_low, high, low),
        )

    def test_spans(self, sibling_group: Any) -> Any:
        """Emit flags of the nodes of `sibling_group` whose range is within one window."""
        low, high = self.load_sibling_group(sibling_group)
        return self._test_differences(high, low, high, low)

    def test_point(self, position: Any, other_leaf: Any) -> Any:
        """Emit flags of the points of `other_leaf` in the window of `position`."""
        emitter = self.emitter
        time = emitter.load(emitter.get_pointer(self.points_type, self.points, position, 1))
        query_times, (times, _) = emitter.broadcast_scalar(time), self.load_leaf(other_leaf)
        if not self.is_integer:
            difference = emitter.call_intrinsic("fabs", emitter.fsub(times, query_times))
            return emitter.fcmp_ordered("<=", difference, self.threshold)
        # One unsigned comparison tests a range. With flipped sign bits it is a signed one.
        earliest, latest = (
            emitter.extract_element(bound, I32(0))
            for bound in self._widen_range(query_times, query_times)
        )
        origin = emitter.xor(earliest, earliest.type(1 << earliest.type.width - 1))
        return emitter.icmp_signed(
            "<=",
            emitter.sub(times, emitter.broadcast_scalar(origin)),
            emitter.broadcast_scalar(emitter.sub(latest, origin)),
        )

    def _test_differences(self, low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
        """Emit whether `other_low - high` and `low - other_high` are at most the threshold."""
        emitter = self.emitter
        if self.is_integer:
            earliest, latest = self._widen_range(low, high)
            return emitter.and_(
                emitter.icmp_signed("<=", other_low, latest),
                emitter.icmp_signed("<=", earliest, other_high),
            )
        return emitter.and_(
            emitter.fcmp_ordered("<=", emitter.fsub(other_low, high), self.threshold),
            emitter.fcmp_ordered("<=", emitter.fsub(low, other_high), self.threshold),
        )

    def _widen_range(self, low: Any, high: Any) -> tuple[Any, Any]:
        return (
            self.emitter.call_intrinsic("ssub.sat", low, self.threshold),
            self.emitter.call_intrinsic("sadd.sat", high, self.threshold),
        )

    def _get_leaf_pointer(self, leaf: Any) -> Any:
        offset = self.emitter.mul(leaf, I64(LANES))
        return self.emitter.get_pointer(self.points_type, self.points, offset)

    def _get_box_pointers(self, sibling_group: Any, lane: Any) -> list[Any]:
        emitter = self.emitter
        offset = emitter.mul(sibling_group, I64(2 * LANES))
        pointer = emitter.get_pointer(self.boxes_type, self.boxes, offset, 2 * LANES)
        return [
            emitter.gep(pointer, [emitter.add(lane, I64(side))], inbounds=True)
            for side in (0, LANES)
        ]
