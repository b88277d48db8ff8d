"""The search of a round of Boruvka's algorithm: each point's minimum edge to another component.

The traversal compares stored distances, and cores in the same units. It collects the candidates
within the error margin of each query's minimum, and exact weights then decide among them. For one
query, the order of tied edges is that of their targets' rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import EpsConversion
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.knn.candidates import (
    CANDIDATE_COUNT,
    RECHECK_BUDGET,
    CandidatePool,
    Candidates,
    begin_leaf,
    claim_candidates,
    is_budget_exceeded,
    prefetch_later_rows,
    release_candidates,
    should_stop,
    store_candidate,
)
from dbscan_gpu_kernels.cpu.knn.conversion import (
    SQUARE,
    compute_min_eps,
    compute_threshold,
    get_bits,
    get_float,
)
from dbscan_gpu_kernels.cpu.knn.distances import (
    compute_margins,
    define_target_selection,
    get_exact_distance,
    get_target_distances,
    narrow_distances,
    pop_lane,
    widen_distances,
)
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree
from dbscan_gpu_kernels.cpu.knn.traversal import MAX_INT32, define_traversal
from dbscan_gpu_kernels.cpu.knn.vectors import (
    build_row_keys,
    build_sort_keys,
    compare_at_least,
    compare_at_most,
    compare_below,
    fill_lanes,
    flag_at_most,
    flag_not_equal,
    is_float64,
    load_value,
    select_maximum,
    select_minimum,
    store_value,
)
from dbscan_gpu_kernels.cpu.lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    and_lanes,
    blend_lanes,
    compare_equal,
    compare_greater,
    compare_not_equal,
    find_first_lane,
    load_lanes,
    reduce_max,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array, atomic_load, atomic_min
from dbscan_gpu_kernels.cpu.tree import get_child_mask
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# A node whose points are in several components.
MIXED = -1
NO_TARGET = -1

# The candidates are resolved whenever this many have been collected.
CANDIDATE_CAPACITY = 128

# The reduced distance of opposite unit vectors.
MAX_SQUARED_CHORD = 4.0


class EdgeWeights(NamedTuple):
    """What a weight depends on. Arrays are by position, or by node."""

    conversion: EpsConversion
    alpha: float
    cores: NDArray[np.float64]
    # By `encode_weight`.
    stored_cores: NDArray[Any]
    node_min_cores: NDArray[Any]
    node_min_rows: NDArray[np.int32]


class Forest(NamedTuple):
    """The components, named by a position, and the edges that are known to leave them."""

    components: NDArray[np.int32]
    node_components: NDArray[np.int32]
    # A point's minimum edge. With NO_TARGET, the weight is a lower bound.
    weights: NDArray[np.float64]
    targets: NDArray[np.int32]
    # By leaf: the points that have a target.
    edge_masks: NDArray[np.uint16]
    # By component: the bits of the minimum weight found so far.
    min_weights: NDArray[np.int64]


class EdgeVisitor(NamedTuple):
    """The state of a leaf's queries. The first eight arrays have an element for each."""

    # A stored weight beyond its query's bound cannot matter.
    bounds: NDArray[Any]
    margins: NDArray[Any]
    components: NDArray[np.int32]
    # The minimum edge that has been resolved: its weight, its target, and that target's row.
    best_weights: NDArray[np.float64]
    best_targets: NDArray[np.int32]
    best_rows: NDArray[np.int32]
    # In a float64 tree: from this distance on, an edge can at best tie with that one.
    tie_distances: NDArray[Any]
    tile: NDArray[Any]
    candidates: Candidates
    edge_weights: EdgeWeights
    forest: Forest


@inline
def encode_weight(tree: SearchTree, edge_weights: EdgeWeights, weight: float) -> float:
    """The stored distance of a pair whose length / `alpha` is `weight`, to within rounding."""
    distance = compute_threshold(edge_weights.conversion, weight * edge_weights.alpha)
    if edge_weights.conversion.rule > SQUARE:
        distance = min(distance, MAX_SQUARED_CHORD)
    return distance * tree.distance_scale


@inline
def _filter_children(
    tree: SearchTree, visitor: EdgeVisitor, queries: int, sibling_group: int, distances: Lanes
) -> tuple[int, Lanes]:
    offset, zeros = sibling_group * LANES, fill_lanes(tree.points, 0)
    weights = select_maximum(distances, load_lanes(visitor.edge_weights.node_min_cores, offset))
    bound = reduce_max(blend_lanes(zeros, queries, load_lanes(visitor.bounds, 0)))
    children, keys = compare_at_most(weights, bound), build_sort_keys(weights)

    component = load_value(visitor.components, find_first_lane(queries))
    is_shared = not queries & compare_not_equal(load_lanes(visitor.components, 0), component)
    node_components = load_lanes(visitor.forest.node_components, offset)
    children &= ~(compare_equal(node_components, component) * is_shared)
    if is_float64(tree.points):
        # Nodes that can only tie come last, in the order of their rows.
        tie_distance = reduce_max(blend_lanes(zeros, queries, load_lanes(visitor.tie_distances, 0)))
        row_keys = build_row_keys(load_lanes(visitor.edge_weights.node_min_rows, offset))
        keys = blend_lanes(keys, compare_at_least(distances, tie_distance), row_keys)
    return children, keys


@inline
def _filter_queries(tree: SearchTree, visitor: EdgeVisitor, node: int, distances: Lanes) -> int:
    weights = select_maximum(distances, load_value(visitor.edge_weights.node_min_cores, node))
    component = load_value(visitor.forest.node_components, node)
    queries = compare_at_most(weights, load_lanes(visitor.bounds, 0))
    queries &= compare_not_equal(load_lanes(visitor.components, 0), component)
    if is_float64(tree.points):
        min_row = load_value(visitor.edge_weights.node_min_rows, node)
        has_lower_row = compare_greater(load_lanes(visitor.best_rows, 0), min_row)
        queries &= has_lower_row | compare_below(distances, load_lanes(visitor.tie_distances, 0))
    return queries


@inline
def _flag_targets(
    tree: SearchTree, visitor: EdgeVisitor, lane: int, other_leaf: int, distances: Lanes
) -> Lanes:
    offset = other_leaf * LANES
    weights = select_maximum(distances, load_lanes(visitor.edge_weights.stored_cores, offset))
    components = load_lanes(visitor.forest.components, offset)
    flags = flag_at_most(weights, load_value(visitor.bounds, lane))
    return and_lanes(flags, flag_not_equal(components, load_value(visitor.components, lane)))


_select_targets = define_target_selection(_flag_targets)


@inline
def _visit_leaf(
    tree: SearchTree, visitor: EdgeVisitor, leaf: int, queries: int, other_leaf: int
) -> None:
    queries, targets = _select_targets(tree, visitor, leaf, queries, other_leaf)
    if not targets:
        return
    candidates, stored_cores = visitor.candidates, visitor.edge_weights.stored_cores
    count = candidates.counters[CANDIDATE_COUNT]
    min_weights = infinities = fill_lanes(tree.points, math.inf)
    while targets:
        lane, targets = pop_lane(targets)
        target = other_leaf * LANES + lane
        distances = get_target_distances(tree, visitor.tile, leaf, queries, other_leaf, lane)
        component = load_value(visitor.forest.components, target)
        external = queries & compare_not_equal(load_lanes(visitor.components, 0), component)
        store_candidate(candidates, count, target, distances)
        store_value(candidates.masks, count, external)
        count += 1
        weights = select_maximum(distances, load_value(stored_cores, target))
        min_weights = select_minimum(min_weights, blend_lanes(infinities, external, weights))
    min_weights = select_maximum(min_weights, load_lanes(stored_cores, leaf * LANES))
    bounds = widen_distances(tree, min_weights, load_lanes(visitor.margins, 0))
    store_lanes(visitor.bounds, 0, select_minimum(bounds, load_lanes(visitor.bounds, 0)))
    candidates.counters[CANDIDATE_COUNT] = count
    if count + LANES > CANDIDATE_CAPACITY:
        _resolve_candidates(tree, visitor, leaf)


@inline
def _resolve_candidates(tree: SearchTree, visitor: EdgeVisitor, leaf: int) -> None:
    """Update each query's minimum edge from the candidates, and remove them."""
    candidates, stored_cores = visitor.candidates, visitor.edge_weights.stored_cores
    bounds, margins = load_lanes(visitor.bounds, 0), load_lanes(visitor.margins, 0)
    query_cores = load_lanes(stored_cores, leaf * LANES)
    inner_distances = narrow_distances(tree, query_cores, margins)
    # Most edges have the query's core distance as their weight, so only their rows are compared.
    core_rows = core_targets = fill_lanes(candidates.targets, MAX_INT32)
    undecided_count = 0
    for index in range(candidates.counters[CANDIDATE_COUNT]):
        distances = load_lanes(candidates.distances, index * LANES)
        target = to_int64(load_value(candidates.targets, index))
        core, row = fill_lanes(stored_cores, load_value(stored_cores, target)), tree.rows[target]
        external = to_int64(load_value(candidates.masks, index))
        inner = compare_below(distances, inner_distances) & compare_below(core, query_cores)
        lower = external & inner & compare_greater(core_rows, row)
        core_rows = blend_lanes(core_rows, lower, row)
        core_targets = blend_lanes(core_targets, lower, target)
        undecided = external & ~inner & compare_at_most(select_maximum(distances, core), bounds)
        store_candidate(candidates, undecided_count, target, distances)
        store_value(candidates.masks, undecided_count, undecided)
        undecided_count += undecided != 0
    candidates.counters[CANDIDATE_COUNT] = 0

    cores = load_lanes(visitor.edge_weights.cores, leaf * LANES)
    best_weights, best_rows = load_lanes(visitor.best_weights, 0), load_lanes(visitor.best_rows, 0)
    lower = compare_below(cores, best_weights) | compare_greater(best_rows, core_rows)
    lower &= compare_not_equal(core_rows, MAX_INT32)
    store_lanes(visitor.best_weights, 0, blend_lanes(best_weights, lower, cores))
    store_lanes(visitor.best_rows, 0, blend_lanes(best_rows, lower, core_rows))
    best_targets = load_lanes(visitor.best_targets, 0)
    store_lanes(visitor.best_targets, 0, blend_lanes(best_targets, lower, core_targets))
    tie_distances = load_lanes(visitor.tie_distances, 0)
    store_lanes(
        visitor.tie_distances, 0, blend_lanes(tie_distances, lower, fill_lanes(stored_cores, 0))
    )

    for index in range(undecided_count):
        distances = load_lanes(candidates.distances, index * LANES)
        target = to_int64(load_value(candidates.targets, index))
        max_cores = select_maximum(query_cores, load_value(stored_cores, target))
        inner = compare_below(distances, narrow_distances(tree, max_cores, margins))
        queries = to_int64(load_value(candidates.masks, index))
        while queries:
            lane, queries = pop_lane(queries)
            distance = load_value(candidates.distances, index * LANES + lane)
            _offer_edge(tree, visitor, leaf * LANES + lane, target, distance, inner >> lane & 1)
    if is_budget_exceeded(tree, candidates):
        store_lanes(visitor.bounds, 0, fill_lanes(stored_cores, -1))  # ends the traversal


@inline
def _offer_edge(
    tree: SearchTree,
    visitor: EdgeVisitor,
    query: int,
    target: int,
    stored_distance: float,
    is_within_core: int,
) -> None:
    """Keep the edge if it precedes the query's minimum edge."""
    conversion, alpha, cores, _, _, _ = visitor.edge_weights
    lane, row = query & LANES - 1, load_value(tree.rows, target)
    best_weight = load_value(visitor.best_weights, lane)
    # An edge of a higher row must be lighter.
    max_weight = get_bits(best_weight) - (row > load_value(visitor.best_rows, lane))
    weight, tie_distance = max(load_value(cores, query), load_value(cores, target)), math.inf
    if not is_within_core and get_bits(weight) <= max_weight:
        distance = get_exact_distance(tree, stored_distance, query, target)
        length = compute_min_eps(conversion, distance) / alpha
        if length >= weight:
            weight, tie_distance = length, distance
    visitor.candidates.counters[RECHECK_BUDGET] -= 1
    if get_bits(weight) <= max_weight:
        store_value(visitor.best_weights, lane, weight)
        store_value(visitor.best_targets, lane, target)
        store_value(visitor.best_rows, lane, row)
        is_core_weight = weight == load_value(cores, query)
        store_value(visitor.tie_distances, lane, 0.0 if is_core_weight else tie_distance)


_traverse_tree = define_traversal(_filter_children, _filter_queries, _visit_leaf)


@inline
def _select_queries(tree: SearchTree, visitor: EdgeVisitor, leaf: int, reach: float) -> int:
    """Return the points that may have their component's minimum edge, and initialise them."""
    forest, offset = visitor.forest, leaf * LANES
    pending = get_child_mask(tree.shape.point_count, 0, leaf) & ~to_int64(forest.edge_masks[leaf])
    component = load_value(forest.node_components, leaf)
    if component == MIXED:
        for lane in range(LANES):
            bits = atomic_load(forest.min_weights, load_value(forest.components, offset + lane))
            store_value(visitor.best_weights, lane, get_float(bits))
    else:
        store_lanes(visitor.best_weights, 0, get_float(atomic_load(forest.min_weights, component)))
    lower_bounds = load_lanes(forest.weights, offset)
    queries: int = pending & compare_at_most(lower_bounds, load_lanes(visitor.best_weights, 0))
    if not queries:
        return 0
    for lane in range(LANES):
        max_weight = load_value(visitor.best_weights, lane) * reach
        store_value(visitor.best_weights, lane, max_weight)
        store_value(visitor.bounds, lane, encode_weight(tree, visitor.edge_weights, max_weight))
    margins = compute_margins(tree, leaf)
    store_lanes(visitor.margins, 0, margins)
    store_lanes(visitor.bounds, 0, widen_distances(tree, load_lanes(visitor.bounds, 0), margins))
    store_lanes(visitor.components, 0, load_lanes(forest.components, offset))
    store_lanes(visitor.best_targets, 0, NO_TARGET)
    store_lanes(visitor.best_rows, 0, MAX_INT32)
    store_lanes(visitor.tie_distances, 0, fill_lanes(tree.points, math.inf))
    return queries


@kernel
def find_nearest_edges(
    work_queue: WorkQueue,
    tree: SearchTree,
    pool: CandidatePool,
    edge_weights: EdgeWeights,
    forest: Forest,
    reach: float,
) -> None:
    """Complete `forest.min_weights`, and the edges of the points that attain them.

    A point searches up to `reach` times its component's minimum weight. A work item is a leaf.
    """
    dtype = tree.points.dtype.type
    slot, candidates = claim_candidates(pool)
    visitor = EdgeVisitor(
        allocate_stack_array(LANES, dtype),
        allocate_stack_array(LANES, dtype),
        allocate_stack_array(LANES, np.int32),
        allocate_stack_array(LANES, np.float64),
        allocate_stack_array(LANES, np.int32),
        allocate_stack_array(LANES, np.int32),
        allocate_stack_array(LANES, dtype),
        candidates.tile,
        candidates,
        edge_weights,
        forest,
    )
    for leaf in iterate_work_items(work_queue):
        queries = _select_queries(tree, visitor, leaf, reach)
        if not queries:
            continue
        begin_leaf(tree, candidates)
        if queries == ALL_LANES:
            prefetch_later_rows(tree, leaf)
        _traverse_tree(tree, visitor, leaf, queries)
        if candidates.counters[CANDIDATE_COUNT]:
            _resolve_candidates(tree, visitor, leaf)
        if should_stop(work_queue, tree, candidates):
            break
        offset = leaf * LANES
        weights, targets = load_lanes(visitor.best_weights, 0), load_lanes(visitor.best_targets, 0)
        store_lanes(
            forest.weights,
            offset,
            blend_lanes(load_lanes(forest.weights, offset), queries, weights),
        )
        store_lanes(
            forest.targets,
            offset,
            blend_lanes(load_lanes(forest.targets, offset), queries, targets),
        )
        found = queries & compare_not_equal(targets, NO_TARGET)
        forest.edge_masks[leaf] |= found
        while found:
            lane, found = pop_lane(found)
            lower_min_weight(forest, offset + lane)
    release_candidates(pool, slot)


@inline
def lower_min_weight(forest: Forest, position: int) -> None:
    """Offer the edge of `position` to its component."""
    component = load_value(forest.components, position)
    bits = get_bits(load_value(forest.weights, position))
    if bits < atomic_load(forest.min_weights, component):
        atomic_min(forest.min_weights, component, bits)
