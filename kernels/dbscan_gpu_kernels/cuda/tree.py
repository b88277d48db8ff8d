"""The box tree on the device. nodes.cuh says how its nodes are numbered."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from dbscan_gpu_kernels.common.precision import CoordinateEncoding
from dbscan_gpu_kernels.contract import Array, ProgressCallback, Space, TimeWindow
from dbscan_gpu_kernels.cuda.codes import Codes
from dbscan_gpu_kernels.cuda.launch import WARP_SIZE, Struct, launch_warps, pack_struct
from dbscan_gpu_kernels.cuda.program import (
    COMMON,
    MAX_REGISTER_AXES,
    SearchTraits,
    get_search_variant,
    predict_traits,
)
from dbscan_gpu_kernels.cuda.quantisation import Quantiser
from dbscan_gpu_kernels.cuda.rows import pack_rows, upload_array

# The minimum of no uint32 values.
NONE = 2**32 - 1

# Beyond one batch of float64 rechecks for this many points, a float64 tree is faster.
POINTS_PER_RECHECK_BATCH = 4


class Layout(NamedTuple):
    """How a tree stores its points: their encoding, and 8-bit codes if there is a quantiser."""

    encoding: CoordinateEncoding
    quantiser: Quantiser | None = None
    is_self_test: bool = False
    is_nearest: bool = False


class Counters(NamedTuple):
    """The `Counters` of time_slice.cuh."""

    recheck_batches: int = 0
    steps: int = 0
    paused_leaves: int = 0
    inverted_deferred_task: int = 0


def select_variant(space: Space, layout: Layout) -> SearchTraits:
    """Return the traits of the kernels that search `space` in `layout`."""
    return predict_traits(space)._replace(
        is_exact=layout.encoding.dtype is np.float64,
        is_quantised=layout.quantiser is not None,
        is_nearest=layout.is_nearest,
    )


def compute_node_levels(count: int) -> list[range]:
    """The node numbers in use on each level of a tree of `count` points, leaves first."""
    sizes = [-(-count // WARP_SIZE)]
    while sizes[-1] > WARP_SIZE:
        sizes.append(-(-sizes[-1] // WARP_SIZE))
    levels, first = [], 0
    for size in reversed(sizes):
        levels.append(range(first, first + size))
        first = (first + 1) * WARP_SIZE
    return levels[::-1]


def count_nodes(levels: list[range]) -> int:
    """The length of an array by node: up to the end of the last sibling group."""
    return -(-levels[0].stop // WARP_SIZE) * WARP_SIZE


def count_separated_words(count: int, axis_count: int) -> int:
    """The uint32 words of a table with a bit for each pair of leaves, or 0 for no table.

    It is useful where tiles are expensive. It is quadratic, so it may not exceed the points' size.
    """
    words = -(-count // WARP_SIZE) * -(-count // WARP_SIZE**2)
    return words if axis_count > MAX_REGISTER_AXES and words <= count * axis_count else 0


class Tree:
    """The points of `space` in the order of `rows`, with a box on each node."""

    def __init__(
        self, space: Space, rows: Array, layout: Layout, report_progress: ProgressCallback
    ) -> None:
        encoding, quantiser, self.is_self_test, is_nearest = layout
        self.rows = rows
        self.levels = compute_node_levels(len(rows))
        self.leaves = range(len(self.levels[0]))
        self.sibling_groups = range(-(-len(self.leaves) // WARP_SIZE))
        self.axis_count = space.points.shape[1] + (space.groups is not None)
        self.is_exact = encoding.dtype is np.float64
        self.variant = get_search_variant(select_variant(space, layout))
        self._recheck_budget = len(rows) // POINTS_PER_RECHECK_BATCH + 1
        self.counters = Counters()
        self.device_counters = cupy.zeros(len(self.counters), np.uint64)
        self._periods = None if space.periods is None else cupy.asarray(encoding.periods)
        self._exact_periods = upload_array(space.periods)
        self._points = cupy.empty(len(self.leaves) * WARP_SIZE * self.axis_count, encoding.dtype)
        corner_values = count_nodes(self.levels) * self.axis_count
        self._lows = cupy.full(corner_values, np.inf, encoding.dtype)
        self._highs = cupy.full(corner_values, -np.inf, encoding.dtype)
        words = 0 if is_nearest else count_separated_words(len(rows), self.axis_count)
        # The all-pairs filter clears bits; without it, traversals set them.
        self._separated_masks = (
            cupy.full(words, NONE if quantiser else 0, np.uint32) if words else None
        )
        self._codes = Codes(quantiser, len(self.leaves)) if quantiser else None

        # The structs have these fields only in the variants that use them.
        predicate_fields: dict[str, Any] = {}
        tree_fields: dict[str, Any] = {"codes": self._codes.struct} if self._codes else {}
        if space.time_window:
            tree_fields["time_axis"] = self._allocate_time_axis(space.time_window)
        if space.divisors is not None:
            self._divisors = upload_array(space.divisors), upload_array(encoding.divisors)
            predicate_fields["divisors"], tree_fields["divisors"] = self._divisors

        predicate = pack_struct(
            source=pack_rows(space.points, space.lengths, space.groups),
            periods=self._exact_periods,
            **predicate_fields,
            distance_threshold=np.float64(space.distance_threshold),
            recheck_batches=self.device_counters,
            recheck_budget=np.uint64(self._recheck_budget),
        )
        self.struct = pack_struct(
            predicate=predicate,
            **tree_fields,
            rows=rows,
            points=self._points,
            lows=self._lows,
            highs=self._highs,
            periods=self._periods,
            separated_masks=self._separated_masks,
            accept_threshold=encoding.dtype(encoding.accept_threshold),
            reject_threshold=encoding.dtype(encoding.reject_threshold),
            axis_count=np.int32(self.axis_count),
            first_leaf=np.int32(self.levels[0].start),
        )
        self._fill_leaves(encoding)
        if space.time_window:
            self.launch_on_leaves("fill_time_leaves", space.time_window.times)
            for nodes in self.levels[1:]:
                launch_warps(self.variant, "compute_node_time_bounds", nodes, self.struct)
        if self._codes:
            self._codes.quantise_points(self.variant, self.struct)
            if self._separated_masks is not None:
                self._codes.filter_leaf_pairs(self.variant, self.struct, report_progress)

    def _allocate_time_axis(self, window: TimeWindow) -> Struct:
        dtype, node_count = window.times.dtype, count_nodes(self.levels)
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        self._time_arrays = {
            "points": cupy.empty(len(self.leaves) * WARP_SIZE, dtype),
            "lows": cupy.full(node_count, limits.max, dtype),
            "highs": cupy.full(node_count, limits.min, dtype),
        }
        return pack_struct(**self._time_arrays, threshold=dtype.type(window.threshold))

    def _fill_leaves(self, encoding: CoordinateEncoding) -> None:
        columns = cupy.asarray(encoding.columns.astype(np.int32))
        # One upload for both.
        origin, axis_scales = cupy.asarray(np.array([encoding.origin, encoding.axis_scales]))
        encoding_struct = pack_struct(
            columns=columns,
            origin=origin,
            axis_scales=axis_scales,
            group_spacing=np.float64(encoding.group_spacing),
        )
        self.launch_on_leaves("fill_leaves", encoding_struct)
        for nodes in self.levels[1:]:
            launch_warps(self.variant, "compute_node_bounds", nodes, self.struct)

    def launch_on_leaves(self, kernel: str, *arguments: Any, leaves: range | None = None) -> None:
        """Launch a kernel that takes a `Span` of leaves and the `Tree`, then `arguments`."""
        launch_warps(self.variant, kernel, leaves or self.leaves, self.struct, *arguments)

    def allocate_node_array(self, value: int, dtype: type[np.integer[Any]]) -> Array:
        """Return an array with a value for each node. Nodes that do not exist keep `value`."""
        return cupy.full(count_nodes(self.levels), value, dtype)

    def reduce_tree_levels(
        self, kernel: str, *arguments: Any, top_level: int | None = None
    ) -> None:
        """Compute each inner node's value from its children's, from the bottom up."""
        for nodes in self.levels[1:][:top_level]:
            launch_warps(COMMON, kernel, nodes, *arguments)

    def read_counters(self) -> Counters:
        """Wait for the device, and update `counters`."""
        self.counters = Counters(*self.device_counters.get().tolist())
        return self.counters

    def is_budget_exceeded(self) -> bool:
        """Whether traversals had been abandoned for too many rechecks when `counters` was read."""
        return self.counters.recheck_batches > self._recheck_budget
