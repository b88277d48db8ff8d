"""The k-th smallest distance of each point, for small k.

The 16 points of a leaf keep sorted lists of stored distances, one in each lane. A candidate enters
all of them at once by minima and maxima, with no branch. Afterwards only the candidates within the
error margin of a k-th distance are rechecked exactly: usually one for each point.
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
from dbscan_gpu_kernels.cpu.knn.conversion import compute_min_eps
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
from dbscan_gpu_kernels.cpu.knn.traversal import define_traversal
from dbscan_gpu_kernels.cpu.knn.vectors import (
    build_sort_keys,
    compare_below,
    fill_lanes,
    flag_below,
    increment_lanes,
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
    blend_lanes,
    load_lanes,
    reduce_max,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import allocate_stack_array
from dbscan_gpu_kernels.cpu.work_queue import WorkQueue, iterate_work_items

# An insertion takes k steps, so beyond this a heap is faster.
MAX_LIST_SIZE = 256
MAX_LIST_VALUES = MAX_LIST_SIZE * LANES


class ListVisitor(NamedTuple):
    # k vectors of stored distances, in descending order.
    lists: NDArray[Any]
    # Only a stored distance below its query's bound can matter.
    bounds: NDArray[Any]
    margins: NDArray[Any]
    tile: NDArray[Any]
    candidates: Candidates


def count_list_candidates(k: int) -> int:
    """A capacity for the k neighbours of each query, their near ties, and outdated candidates."""
    return 4 * LANES * k + 1024


@inline
def _filter_children(
    tree: SearchTree, visitor: ListVisitor, queries: int, sibling_group: int, distances: Lanes
) -> tuple[int, Lanes]:
    bound = reduce_max(
        blend_lanes(fill_lanes(tree.points, 0), queries, load_lanes(visitor.bounds, 0))
    )
    return compare_below(distances, bound), build_sort_keys(distances)


@inline
def _filter_queries(tree: SearchTree, visitor: ListVisitor, node: int, distances: Lanes) -> int:
    return compare_below(distances, load_lanes(visitor.bounds, 0))


@inline
def _flag_targets(
    tree: SearchTree, visitor: ListVisitor, lane: int, other_leaf: int, distances: Lanes
) -> Lanes:
    return flag_below(distances, load_value(visitor.bounds, lane))


_select_targets = define_target_selection(_flag_targets)


@inline
def _visit_leaf(
    tree: SearchTree, visitor: ListVisitor, leaf: int, queries: int, other_leaf: int
) -> None:
    queries, targets = _select_targets(tree, visitor, leaf, queries, other_leaf)
    if not targets:
        return
    lists, candidates = visitor.lists, visitor.candidates
    count = candidates.counters[CANDIDATE_COUNT]
    while targets:
        lane, targets = pop_lane(targets)
        distances = get_target_distances(tree, visitor.tile, leaf, queries, other_leaf, lane)
        store_candidate(candidates, count, other_leaf * LANES + lane, distances)
        count += 1
        larger = load_lanes(lists, 0)
        for offset in range(LANES, lists.size, LANES):
            smaller = load_lanes(lists, offset)
            inserted = select_minimum(larger, select_maximum(smaller, distances))
            store_lanes(lists, offset - LANES, inserted)
            larger = smaller
        store_lanes(lists, lists.size - LANES, select_minimum(larger, distances))

    bounds = load_lanes(lists, 0)
    if not (is_float64(tree.points) or tree.is_exact):
        bounds = widen_distances(tree, bounds, load_lanes(visitor.margins, 0))
        if count + LANES > candidates.targets.size:
            count = _drop_outdated_candidates(candidates, count, bounds)
        candidates.counters[CANDIDATE_COUNT] = count
        if is_budget_exceeded(tree, candidates):
            bounds = fill_lanes(lists, 0)  # ends the traversal
    store_lanes(visitor.bounds, 0, bounds)


@inline
def _drop_outdated_candidates(candidates: Candidates, count: int, bounds: Lanes) -> int:
    kept_count = 0
    for index in range(count):
        distances = load_lanes(candidates.distances, index * LANES)
        store_candidate(candidates, kept_count, load_value(candidates.targets, index), distances)
        kept_count += compare_below(distances, bounds) != 0
    if 4 * kept_count > 3 * candidates.targets.size:
        candidates.counters[RECHECK_BUDGET] = -1
    return kept_count


_traverse_tree = define_traversal(_filter_children, _filter_queries, _visit_leaf)


@inline
def _recheck_candidates(
    tree: SearchTree, visitor: ListVisitor, leaf: int, exact_lists: NDArray[np.float64]
) -> None:
    """Set the first vector of `exact_lists` to the k-th reduced distances."""
    candidates, lists = visitor.candidates, visitor.lists
    upper_bounds = load_lanes(visitor.bounds, 0)
    lower_bounds = narrow_distances(tree, load_lanes(lists, 0), load_lanes(visitor.margins, 0))
    closer_counts, undecided_count = fill_lanes(candidates.masks, 0), 0
    for index in range(candidates.counters[CANDIDATE_COUNT]):
        distances = load_lanes(candidates.distances, index * LANES)
        closer = compare_below(distances, lower_bounds)
        closer_counts = increment_lanes(closer_counts, closer)
        undecided = compare_below(distances, upper_bounds) & ~closer
        store_value(candidates.targets, undecided_count, load_value(candidates.targets, index))
        store_value(candidates.masks, undecided_count, undecided)
        undecided_count += undecided != 0

    # Each lane's list now holds the undecided ones among its k nearest.
    skipped_counts = allocate_stack_array(LANES, np.int32)
    store_lanes(skipped_counts, 0, closer_counts)
    for offset in range(0, lists.size, LANES):
        store_lanes(exact_lists, offset, math.inf)
    for index in range(undecided_count):
        queries = to_int64(load_value(candidates.masks, index))
        target = to_int64(load_value(candidates.targets, index))
        while queries:
            lane, queries = pop_lane(queries)
            distance = get_exact_distance(tree, 0.0, leaf * LANES + lane, target)
            last = lists.size - (load_value(skipped_counts, lane) + 1) * LANES + lane
            larger = load_value(exact_lists, lane)
            for offset in range(lane, last, LANES):
                smaller = load_value(exact_lists, offset + LANES)
                store_value(exact_lists, offset, min(larger, max(smaller, distance)))
                larger = smaller
            store_value(exact_lists, last, min(larger, distance))
            candidates.counters[RECHECK_BUDGET] -= 1


@kernel
def find_kth_distances(
    work_queue: WorkQueue,
    tree: SearchTree,
    pool: CandidatePool,
    conversion: EpsConversion,
    k: int,
    distances: NDArray[np.float64],
) -> None:
    """Set `distances` by row. A work item is a leaf."""
    dtype = tree.points.dtype.type
    slot, candidates = claim_candidates(pool)
    visitor = ListVisitor(
        allocate_stack_array(MAX_LIST_VALUES, dtype)[: k * LANES],
        allocate_stack_array(LANES, dtype),
        allocate_stack_array(LANES, dtype),
        candidates.tile,
        candidates,
    )
    exact_lists = allocate_stack_array(MAX_LIST_VALUES, np.float64)
    is_exact = is_float64(tree.points) or tree.is_exact
    for leaf in iterate_work_items(work_queue):
        begin_leaf(tree, candidates)
        prefetch_later_rows(tree, leaf)
        infinities = fill_lanes(tree.points, math.inf)
        for offset in range(0, k * LANES, LANES):
            store_lanes(visitor.lists, offset, infinities)
        store_lanes(visitor.bounds, 0, infinities)
        store_lanes(visitor.margins, 0, compute_margins(tree, leaf))
        _traverse_tree(tree, visitor, leaf, ALL_LANES)
        if not is_exact:
            _recheck_candidates(tree, visitor, leaf, exact_lists)
        if should_stop(work_queue, tree, candidates):
            break
        for lane in range(LANES):
            distance = float(visitor.lists[lane]) if is_exact else exact_lists[lane]
            # Padding repeats the last row, with the same result.
            row = load_value(tree.rows, leaf * LANES + lane)
            store_value(distances, row, compute_min_eps(conversion, distance))
    release_candidates(pool, slot)
