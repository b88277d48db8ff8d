"""The candidates that a leaf's traversal collects, and the budget for rechecking them exactly."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu.jit import inline, to_int64
from dbscan_gpu_kernels.cpu.knn.distances import TILE_BUFFER_SIZE
from dbscan_gpu_kernels.cpu.knn.search_tree import SearchTree
from dbscan_gpu_kernels.cpu.knn.vectors import is_float64, load_value, store_value
from dbscan_gpu_kernels.cpu.lanes import (
    LANES,
    Lanes,
    store_lanes,
)
from dbscan_gpu_kernels.cpu.memory import (
    allocate_aligned_arrays,
    atomic_load,
    atomic_store,
    exchange_if_equal,
)
from dbscan_gpu_kernels.cpu.rows import prefetch_row
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor
from dbscan_gpu_kernels.cpu.work_queue import IS_CANCELLED, WorkQueue

# Indices into `Candidates.counters`.
CANDIDATE_COUNT, RECHECK_BUDGET = 0, 1

# Beyond this many exact rechecks on one thread, plus a share for each leaf, float64 is faster.
BASE_RECHECK_BUDGET, RECHECKS_PER_LEAF = 2**15, 512

# The rows of a leaf are prefetched this many leaves ahead.
PREFETCH_DISTANCE = 8


class Candidates(NamedTuple):
    """One thread's scratch memory."""

    # (capacity, 16): the stored distances from each query to a target.
    distances: NDArray[Any]
    # (capacity,): the position of that target, and a mask of queries.
    targets: NDArray[np.int32]
    masks: NDArray[np.int32]
    # For `select_targets`.
    tile: NDArray[Any]
    counters: NDArray[np.int64]


class CandidatePool(NamedTuple):
    """The memory of `Candidates`, with a slot for each thread along the first axis."""

    is_claimed: NDArray[np.int64]
    values: NDArray[Any]
    indices: NDArray[np.int32]
    counters: NDArray[np.int64]


def create_candidate_pool(
    tree: SearchTree, capacity: int, executor: ParallelExecutor
) -> CandidatePool:
    slot_count, dtype = executor.thread_count + 1, tree.points.dtype
    (values,) = allocate_aligned_arrays(((slot_count, capacity * LANES + TILE_BUFFER_SIZE), dtype))
    return CandidatePool(
        np.zeros(slot_count, np.int64),
        values,
        np.empty((slot_count, 2, capacity), np.int32),
        np.full((slot_count, LANES), BASE_RECHECK_BUDGET),  # padded against false sharing
    )


@inline
def claim_candidates(pool: CandidatePool) -> tuple[int, Candidates]:
    """Return a free slot, which the thread must release, and its memory."""
    slot = 0
    while exchange_if_equal(pool.is_claimed, slot, 0, 1):
        slot = (slot + 1) % pool.is_claimed.size
    values, indices = pool.values[slot], pool.indices[slot]
    tile, distances = values[:TILE_BUFFER_SIZE], values[TILE_BUFFER_SIZE:]
    return slot, Candidates(distances, indices[0], indices[1], tile, pool.counters[slot])


@inline
def release_candidates(pool: CandidatePool, slot: int) -> None:
    exchange_if_equal(pool.is_claimed, slot, 1, 0)


@inline
def begin_leaf(tree: SearchTree, candidates: Candidates) -> None:
    candidates.counters[CANDIDATE_COUNT] = 0
    candidates.counters[RECHECK_BUDGET] += RECHECKS_PER_LEAF


@inline
def prefetch_later_rows(tree: SearchTree, leaf: int) -> None:
    """Prefetch the coordinates that the exact rechecks of a later leaf will read."""
    if not (is_float64(tree.points) or tree.is_exact):
        start = min(leaf + PREFETCH_DISTANCE, len(tree.points) - 1) * LANES
        for position in range(start, start + LANES):
            prefetch_row(tree.source, to_int64(load_value(tree.rows, position)))


@inline
def store_candidate(candidates: Candidates, index: int, target: int, distances: Lanes) -> None:
    store_lanes(candidates.distances, index * LANES, distances)
    store_value(candidates.targets, index, target)


@inline
def is_budget_exceeded(tree: SearchTree, candidates: Candidates) -> bool:
    return not is_float64(tree.points) and bool(candidates.counters[RECHECK_BUDGET] < 0)


@inline
def should_stop(work_queue: WorkQueue, tree: SearchTree, candidates: Candidates) -> bool:
    """Cancel the queue if the budget is exceeded, and return whether it is cancelled.

    A high-dimensional leaf can take seconds, so Ctrl-C must not wait for the end of a batch.
    """
    if is_budget_exceeded(tree, candidates):
        atomic_store(work_queue.shared_state, IS_CANCELLED, 1)
    return bool(atomic_load(work_queue.shared_state, IS_CANCELLED))
