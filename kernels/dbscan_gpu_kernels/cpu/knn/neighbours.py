"""The k nearest rows of each query, for any k: each keeps a max-heap of exact (length, row)."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import EpsConversion, Neighbours
from dbscan_gpu_kernels.cpu.jit import inline, kernel, to_int64
from dbscan_gpu_kernels.cpu.knn.candidates import (
    RECHECK_BUDGET,
    CandidatePool,
    Candidates,
    begin_leaf,
    claim_candidates,
    is_budget_exceeded,
    prefetch_later_rows,
    release_candidates,
    should_stop,
)
from dbscan_gpu_kernels.cpu.knn.conversion import compute_min_eps, compute_threshold
from dbscan_gpu_kernels.cpu.knn.distances import (
    compute_margins,
    define_target_selection,
    get_exact_distance,
    get_target_distances,
    pop_lane,
    widen_distances,
)
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree
from dbscan_gpu_kernels.cpu.knn.traversal import MAX_INT32, define_traversal
from dbscan_gpu_kernels.cpu.knn.vectors import (
    build_sort_keys,
    compare_at_most,
    fill_lanes,
    flag_at_most,
    load_value,
    store_value,
)
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    Lanes,
    blend_lanes,
    compare_greater,
    extract_lane,
    load_lanes,
    reduce_max,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.tree import get_child_mask
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# An exact recheck that enters a heap pays for this many that do not.
RECHECKS_PER_INSERTION = 4


class NeighbourQuery(NamedTuple):
    conversion: EpsConversion
    # The rows of the results are the queries. The targets are the rows from this one.
    first_target_row: int
    node_max_rows: NDArray[np.int32]
    # (query count, k), or (query count, 1) for only the k-th neighbour.
    results: Neighbours


class HeapVisitor(NamedTuple):
    # (16, k) each.
    heaps: Neighbours
    # Each heap's maximum in stored units, and that with its margin.
    radii: NDArray[Any]
    bounds: NDArray[Any]
    margins: NDArray[Any]
    tile: NDArray[Any]
    candidates: Candidates
    query: NeighbourQuery


@inline
def _filter_children(
    tree: SearchTree, visitor: HeapVisitor, queries: int, sibling_group: int, distances: Lanes
) -> tuple[int, Lanes]:
    bounds = blend_lanes(fill_lanes(tree.points, 0), queries, load_lanes(visitor.bounds, 0))
    max_rows = load_lanes(visitor.query.node_max_rows, sibling_group * LANES)
    has_targets = compare_greater(max_rows, visitor.query.first_target_row - 1)
    return has_targets & compare_at_most(distances, reduce_max(bounds)), build_sort_keys(distances)


@inline
def _filter_queries(tree: SearchTree, visitor: HeapVisitor, node: int, distances: Lanes) -> int:
    return compare_at_most(distances, load_lanes(visitor.bounds, 0))


@inline
def _flag_targets(
    tree: SearchTree, visitor: HeapVisitor, lane: int, other_leaf: int, distances: Lanes
) -> Lanes:
    return flag_at_most(distances, load_value(visitor.bounds, lane))


_select_targets = define_target_selection(_flag_targets)


@inline
def _visit_leaf(
    tree: SearchTree, visitor: HeapVisitor, leaf: int, queries: int, other_leaf: int
) -> None:
    conversion, first_target_row, _, _ = visitor.query
    heaps, counters = visitor.heaps, visitor.candidates.counters
    queries, targets = _select_targets(tree, visitor, leaf, queries, other_leaf)
    targets &= compare_greater(load_lanes(tree.rows, other_leaf * LANES), first_target_row - 1)
    while targets:
        target_lane, targets = pop_lane(targets)
        target = other_leaf * LANES + target_lane
        row = to_int64(load_value(tree.rows, target))
        distances = get_target_distances(tree, visitor.tile, leaf, queries, other_leaf, target_lane)
        pending = queries & compare_at_most(distances, load_lanes(visitor.bounds, 0))
        while pending:
            lane, pending = pop_lane(pending)
            stored_distance = extract_lane(distances, lane)
            distance = get_exact_distance(tree, stored_distance, leaf * LANES + lane, target)
            length = compute_min_eps(conversion, distance)
            counters[RECHECK_BUDGET] -= 1
            if (length, row) < _get_entry(heaps, lane, 0):
                counters[RECHECK_BUDGET] += RECHECKS_PER_INSERTION
                _replace_heap_root(heaps, lane, heaps.rows.shape[1], length, row)
                threshold = compute_threshold(conversion, heaps.distances[lane, 0])
                store_value(visitor.radii, lane, threshold * tree.distance_scale)
    bounds = widen_distances(tree, load_lanes(visitor.radii, 0), load_lanes(visitor.margins, 0))
    if is_budget_exceeded(tree, visitor.candidates):
        bounds = fill_lanes(tree.points, -1)  # ends the traversal
    store_lanes(visitor.bounds, 0, bounds)


@inline
def _get_entry(heaps: Neighbours, lane: int, index: int) -> tuple[float, int]:
    offset = lane * heaps.rows.shape[1] + index
    return load_value(heaps.distances, offset), to_int64(load_value(heaps.rows, offset))


@inline
def _set_entry(heaps: Neighbours, lane: int, index: int, entry: tuple[float, int]) -> None:
    offset = lane * heaps.rows.shape[1] + index
    store_value(heaps.distances, offset, entry[0])
    store_value(heaps.rows, offset, entry[1])


@inline
def _replace_heap_root(heaps: Neighbours, lane: int, size: int, length: float, row: int) -> None:
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        left, right = (
            _get_entry(heaps, lane, child),
            _get_entry(heaps, lane, min(child + 1, size - 1)),
        )
        child += (right[0] > left[0]) | ((right[0] == left[0]) & (right[1] > left[1]))
        larger = _get_entry(heaps, lane, child)
        if larger < (length, row):
            break
        _set_entry(heaps, lane, node, larger)
        node = child
    _set_entry(heaps, lane, node, (length, row))


_traverse_tree = define_traversal(_filter_children, _filter_queries, _visit_leaf)


@kernel
def find_neighbours(
    work_queue: WorkQueue,
    tree: SearchTree,
    pool: CandidatePool,
    heap_pool: Neighbours,
    query: NeighbourQuery,
) -> None:
    """Set `query.results`. A work item is a leaf."""
    dtype, k, results = tree.points.dtype.type, heap_pool.rows.shape[2], query.results
    slot, candidates = claim_candidates(pool)
    heaps = Neighbours(heap_pool.distances[slot], heap_pool.rows[slot])
    visitor = HeapVisitor(
        heaps,
        allocate_stack_array(LANES, dtype),
        allocate_stack_array(LANES, dtype),
        allocate_stack_array(LANES, dtype),
        candidates.tile,
        candidates,
        query,
    )
    query_count, result_count = results.rows.shape
    for leaf in iterate_work_items(work_queue):
        queries = get_child_mask(tree.shape.point_count, 0, leaf)
        queries &= ~compare_greater(load_lanes(tree.rows, leaf * LANES), query_count - 1)
        if not queries:
            continue
        begin_leaf(tree, candidates)
        prefetch_later_rows(tree, leaf)
        for offset in range(0, k * LANES, LANES):
            store_lanes(heaps.distances, offset, math.inf)
            store_lanes(heaps.rows, offset, MAX_INT32)
        store_lanes(visitor.radii, 0, fill_lanes(tree.points, math.inf))
        store_lanes(visitor.bounds, 0, fill_lanes(tree.points, math.inf))
        store_lanes(visitor.margins, 0, compute_margins(tree, leaf))
        _traverse_tree(tree, visitor, leaf, queries)
        if should_stop(work_queue, tree, candidates):
            break
        while queries:
            lane, queries = pop_lane(queries)
            row = to_int64(load_value(tree.rows, leaf * LANES + lane))
            for count in range(result_count):
                _set_entry(results, row, result_count - 1 - count, _get_entry(heaps, lane, 0))
                last_length, last_row = _get_entry(heaps, lane, k - 1 - count)
                _replace_heap_root(heaps, lane, k - 1 - count, last_length, last_row)
    release_candidates(pool, slot)
