"""The minimum spanning tree by Boruvka's algorithm: each component joins along its minimum edge.

A point keeps its minimum edge until that becomes internal, and its weight is then a lower bound. So
after the first rounds, few points search again. Compare March, Ram and Gray, "Fast Euclidean
Minimum Spanning Tree: Algorithm, Analysis, and Applications", KDD 2010, pp. 603-612.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.boruvka import (
    compute_round_progress,
    get_search_reach,
    select_idle_components,
)
from dbscan_gpu_kernels.contract import EpsConversion
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.knn.candidates import create_candidate_pool
from dbscan_gpu_kernels.cpu.knn.conversion import get_bits
from dbscan_gpu_kernels.cpu.knn.distances import pop_lane
from dbscan_gpu_kernels.cpu.knn.nearest_edges import (
    CANDIDATE_CAPACITY,
    MIXED,
    EdgeWeights,
    Forest,
    encode_weight,
    find_nearest_edges,
    lower_min_weight,
)
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree, estimate_leaf_cost
from dbscan_gpu_kernels.cpu.knn.traversal import MAX_INT32
from dbscan_gpu_kernels.cpu.knn.vectors import load_value, store_value
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANE_BITS,
    LANES,
    blend_lanes,
    compare_equal,
    compare_not_equal,
    extract_lane,
    find_first_lane,
    load_lanes,
    reduce_min,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import atomic_add, atomic_min
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.tree import TreeShape, get_child_mask, reduce_tree_levels
from dbscan_gpu_kernels.cpu.union_find import find_root
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

INFINITY_BITS = int(np.float64(math.inf).view(np.int64))
NO_ROWS = 2**63 - 1

# The cost of a leaf in a pass that does not traverse the tree.
LEAF_COST = 2**11


class Boruvka:
    """The state between rounds, during which the tree may be replaced by one of the same order."""

    def __init__(
        self,
        tree: SearchTree,
        core_distances: NDArray[np.float64],
        conversion: EpsConversion,
        alpha: float,
        executor: ParallelExecutor,
    ) -> None:
        self._shape, self._executor, self._leaf_count = tree.shape, executor, len(tree.points)
        self._component_count, self._round = tree.shape.point_count, 0
        position_count = self._leaf_count * LANES
        self._weight_fields = conversion, float(alpha), np.empty(position_count)
        # A component that has joined another keeps its minimum weight and these rows as its edge.
        self._min_row_pairs = np.empty(position_count, np.int64)
        self._parents = np.empty(position_count, np.int32)
        self._forest = Forest(
            np.empty(position_count, np.int32),
            np.full(tree.shape.node_count, MIXED, np.int32),
            np.empty(position_count),
            np.empty(position_count, np.int32),
            np.zeros(self._leaf_count, np.uint16),
            np.empty(position_count, np.int64),
        )
        state = self._weight_fields[2], self._forest, self._min_row_pairs, self._parents
        self._run_pass(
            _initialise_points, tree.shape.point_count, tree.rows, core_distances, *state
        )

    def run_rounds(self, tree: SearchTree) -> bool:
        """Join components until one is left; return False if `tree` is too imprecise."""
        forest, row_pairs, parents = self._forest, self._min_row_pairs, self._parents
        edge_weights = self._encode_cores(tree)
        pool = create_candidate_pool(tree, CANDIDATE_CAPACITY, self._executor)
        while self._component_count > 1:
            if not self._executor.run_kernel(
                find_nearest_edges,
                self._leaf_count,
                tree,
                pool,
                edge_weights,
                forest,
                get_search_reach(self._round),
                max_item_cost=estimate_leaf_cost(tree, 1),
                progress_range=compute_round_progress(self._round),
            ):
                return False
            join_count = np.zeros(1, np.int64)
            selection = forest, tree.rows, row_pairs, np.empty(self._leaf_count, np.uint16)
            self._run_pass(_select_edges, *selection)
            self._run_pass(_join_components, *selection, parents, join_count)
            self._component_count -= int(join_count[0])
            self._round += 1
            if self._component_count > 1:
                self._run_pass(_rename_components, forest, row_pairs, parents)
                _compute_node_components(self._shape, forest.node_components)
                idle = select_idle_components(
                    forest.components, self._component_count, self._round, np
                )
                forest.min_weights[idle] = 0
                self._run_pass(_drop_internal_edges, forest)
        return True

    def get_edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The bits of each edge's weight, and its rows as `lower << 32 | higher`."""
        root, edge_count = 0, self._shape.point_count - 1
        while self._parents[root] != root:
            root = self._parents[root]
        weights, row_pairs = self._forest.min_weights, self._min_row_pairs
        weights[root], row_pairs[root] = weights[edge_count], row_pairs[edge_count]
        return weights[:edge_count], row_pairs[:edge_count]

    def _encode_cores(self, tree: SearchTree) -> EdgeWeights:
        node_count, dtype = self._shape.node_count, tree.points.dtype
        edge_weights = EdgeWeights(
            *self._weight_fields,
            np.empty(self._leaf_count * LANES, dtype),
            np.full(node_count, np.inf, dtype),
            np.full(node_count, MAX_INT32, np.int32),
        )
        self._run_pass(_encode_leaf_cores, tree, edge_weights)
        reduce_tree_levels(self._shape, edge_weights.node_min_cores, np.minimum.reduce)
        reduce_tree_levels(self._shape, edge_weights.node_min_rows, np.minimum.reduce)
        return edge_weights

    def _run_pass(self, kernel: Callable[..., None], *arguments: Any) -> None:
        self._executor.run_kernel(kernel, self._leaf_count, *arguments, max_item_cost=LEAF_COST)


@kernel
def _initialise_points(
    work_queue: WorkQueue,
    point_count: int,
    rows: NDArray[np.int32],
    core_distances: NDArray[np.float64],
    cores: NDArray[np.float64],
    forest: Forest,
    row_pairs: NDArray[np.int64],
    parents: NDArray[np.int32],
) -> None:
    for leaf in iterate_work_items(work_queue):
        for position in range(leaf * LANES, (leaf + 1) * LANES):
            store_value(cores, position, load_value(core_distances, load_value(rows, position)))
            # Padding is in the component of the last point.
            store_value(parents, position, min(position, point_count - 1))
        store_lanes(forest.components, leaf * LANES, load_lanes(parents, leaf * LANES))
        store_lanes(forest.weights, leaf * LANES, load_lanes(cores, leaf * LANES))
        store_lanes(forest.min_weights, leaf * LANES, INFINITY_BITS)
        store_lanes(row_pairs, leaf * LANES, NO_ROWS)


@kernel
def _encode_leaf_cores(work_queue: WorkQueue, tree: SearchTree, edge_weights: EdgeWeights) -> None:
    _, _, cores, stored_cores, node_min_cores, node_min_rows = edge_weights
    for leaf in iterate_work_items(work_queue):
        for position in range(leaf * LANES, (leaf + 1) * LANES):
            core = encode_weight(tree, edge_weights, load_value(cores, position))
            store_value(stored_cores, position, core)
        node_min_cores[leaf] = reduce_min(load_lanes(stored_cores, leaf * LANES))
        node_min_rows[leaf] = reduce_min(load_lanes(tree.rows, leaf * LANES))


@inline
def _get_row_pair(forest: Forest, rows: NDArray[np.int32], position: int) -> int:
    """The rows of the edge of `position`, as `lower << 32 | higher`."""
    row = to_int64(load_value(rows, position))
    other_row = to_int64(load_value(rows, load_value(forest.targets, position)))
    return min(row, other_row) << 32 | max(row, other_row)


@inline
def _find_lightest_edges(forest: Forest, leaf: int) -> int:
    """The points of `leaf` whose edge has the minimum weight of their component."""
    pending, lightest = to_int64(forest.edge_masks[leaf]), 0
    while pending:
        lane, pending = pop_lane(pending)
        position = leaf * LANES + lane
        min_weight = load_value(forest.min_weights, load_value(forest.components, position))
        lightest |= (get_bits(load_value(forest.weights, position)) == min_weight) << lane
    return lightest


@kernel
def _select_edges(
    work_queue: WorkQueue,
    forest: Forest,
    rows: NDArray[np.int32],
    row_pairs: NDArray[np.int64],
    lightest_masks: NDArray[np.uint16],
) -> None:
    for leaf in iterate_work_items(work_queue):
        lightest_masks[leaf] = pending = _find_lightest_edges(forest, leaf)
        while pending:
            lane, pending = pop_lane(pending)
            position = leaf * LANES + lane
            component = load_value(forest.components, position)
            atomic_min(row_pairs, component, _get_row_pair(forest, rows, position))


@kernel
def _join_components(
    work_queue: WorkQueue,
    forest: Forest,
    rows: NDArray[np.int32],
    row_pairs: NDArray[np.int64],
    lightest_masks: NDArray[np.uint16],
    parents: NDArray[np.int32],
    join_count: NDArray[np.int64],
) -> None:
    """Edges are totally ordered, so the only cycles are of two components with the same edge."""
    count = 0
    for leaf in iterate_work_items(work_queue):
        pending = to_int64(lightest_masks[leaf])
        while pending:
            lane, pending = pop_lane(pending)
            position = leaf * LANES + lane
            component = load_value(forest.components, position)
            other = load_value(forest.components, load_value(forest.targets, position))
            row_pair = _get_row_pair(forest, rows, position)
            if row_pair == load_value(row_pairs, component):
                is_joining = (other < component) | (row_pair != load_value(row_pairs, other))
                store_value(parents, component, other if is_joining else component)
                count += is_joining
    atomic_add(join_count, 0, count)


@kernel
def _rename_components(
    work_queue: WorkQueue, forest: Forest, row_pairs: NDArray[np.int64], parents: NDArray[np.int32]
) -> None:
    """Give each point and leaf its new component, and reset that component's minimum edge."""
    for leaf in iterate_work_items(work_queue):
        components = load_lanes(forest.components, leaf * LANES)
        pending, roots, root = ALL_LANES, components, 0
        while pending:
            component = extract_lane(components, find_first_lane(pending))
            members = compare_equal(components, component)
            root = find_root(parents, to_int64(component))
            roots, pending = blend_lanes(roots, members, root), pending & ~members
            if root >> LANE_BITS == leaf:
                forest.min_weights[root], row_pairs[root] = INFINITY_BITS, NO_ROWS
        store_lanes(forest.components, leaf * LANES, roots)
        forest.node_components[leaf] = MIXED if compare_not_equal(roots, root) else root


@kernel
def _compute_node_components(shape: TreeShape, node_components: NDArray[np.int32]) -> None:
    point_count, level_starts = shape
    for level in range(1, level_starts.size - 1):
        for index in range((level_starts[level] - level_starts[level - 1]) // LANES):
            offset = level_starts[level - 1] + index * LANES
            first = node_components[offset]
            others = compare_not_equal(load_lanes(node_components, offset), first)
            is_mixed = others & get_child_mask(point_count, level, index)
            node_components[level_starts[level] + index] = MIXED if is_mixed else first


@kernel
def _drop_internal_edges(work_queue: WorkQueue, forest: Forest) -> None:
    """Offer the other edges to their new components."""
    for leaf in iterate_work_items(work_queue):
        pending, external = to_int64(forest.edge_masks[leaf]), 0
        while pending:
            lane, pending = pop_lane(pending)
            position = leaf * LANES + lane
            other = load_value(forest.components, load_value(forest.targets, position))
            external |= (other != load_value(forest.components, position)) << lane
        forest.edge_masks[leaf] = external
        while external:
            lane, external = pop_lane(external)
            lower_min_weight(forest, leaf * LANES + lane)
