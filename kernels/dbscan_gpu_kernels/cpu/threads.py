"""Parallel execution of a kernel by threads that claim work items from a shared queue.

Numba's own threading layers abort with concurrent callers or after a fork, so they are not used.
"""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np

from dbscan_gpu_kernels.contract import ProgressCallback
from dbscan_gpu_kernels.cpu.variants import call_kernel
from dbscan_gpu_kernels.cpu.work_queue import (
    BATCH_SIZE,
    BATCH_STOP,
    CLAIM_COUNTS,
    COST_QUOTA,
    CURSOR,
    IS_CANCELLED,
    ITEM_COST,
    ITEM_COUNT,
    MAX_SEGMENTS,
    SEGMENT,
    SEGMENT_COUNT,
    SEGMENTS_LEFT,
    START_WORKERS,
    THREAD_STATE_SIZE,
    UNLIMITED,
    WorkQueue,
    count_claimed_items,
)
from dbscan_gpu_kernels.cpu.workers import (
    HAS_FAILED,
    MAX_THREADS,
    POLL_SECONDS,
    acquire_team,
    release_team,
)

# The minimum work per thread, in a fit and in one kernel, for which waking a thread is worthwhile.
# Cost is counted in coordinate differences.
VALUES_PER_THREAD = 4_000
DIFFERENCES_PER_THREAD = 2**19

# The calling thread returns to Python, to handle Ctrl-C, after at most this many differences.
DIFFERENCES_PER_CALL = 8 * 10**9

# The cost of a few hundred points in a pass that does not traverse the tree.
STREAMING_ITEM_COST = 2**13

THREAD_LIMIT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")

_SINGLE_BATCH_STATE = np.zeros(THREAD_STATE_SIZE, np.int64)
_SINGLE_BATCH_STATE[COST_QUOTA] = UNLIMITED


class ParallelExecutor:
    """Runs the kernels and tasks of one fit on up to `thread_count` threads.

    Only one thread at a time may call `run_kernel`.
    """

    def __init__(
        self, n_jobs: int | None, value_count: int, report_progress: ProgressCallback | None = None
    ) -> None:
        max_useful_threads = value_count // VALUES_PER_THREAD
        self.thread_count = (
            min(max_useful_threads, resolve_thread_count(n_jobs)) if max_useful_threads > 1 else 1
        )
        self.report_progress = report_progress
        state = _SINGLE_BATCH_STATE.copy()
        # Indexing a memoryview is several times faster.
        self._serial_queue, self._serial_state = WorkQueue(state, state), state.data

    def run_kernel(
        self,
        kernel: Callable[..., None],
        item_count: int,
        *arguments: Any,
        max_item_cost: int = STREAMING_ITEM_COST,
        progress_range: tuple[float, float] | None = None,
        max_batch_size: int = 32,
        is_metered: bool = False,
    ) -> bool:
        """Call `kernel(work_queue, *arguments)` until all items are processed.

        Return False if the kernel cancelled the queue. `max_item_cost` bounds one item's cost in
        coordinate differences; with `is_metered`, the kernel subtracts most of the actual cost from
        COST_QUOTA. `progress_range` is the interval of the phase's completed fraction that this
        call covers.
        """
        max_cost = item_count * max_item_cost
        is_parallel = (
            self.thread_count > 1 and item_count > 1 and max_cost >= DIFFERENCES_PER_THREAD
        )
        if not is_parallel and max_cost <= DIFFERENCES_PER_CALL:
            state = self._serial_state
            state[BATCH_STOP], state[CURSOR], state[IS_CANCELLED] = item_count, 0, 0
            call_kernel(kernel, (self._serial_queue, *arguments))
            return not state[IS_CANCELLED]

        thread_count = min(self.thread_count, item_count, max_cost // DIFFERENCES_PER_THREAD + 1)
        team = acquire_team()
        shared_state, thread_state = team.shared_state, team.thread_state
        batch_size = min(item_count // (64 * thread_count) + 1, max_batch_size)
        shared_state[ITEM_COUNT], shared_state[BATCH_SIZE] = item_count, batch_size
        shared_state[SEGMENT_COUNT] = segment_count = min(thread_count, MAX_SEGMENTS)
        for segment in range(segment_count):
            shared_state[CLAIM_COUNTS + segment * THREAD_STATE_SIZE] = 0
        shared_state[IS_CANCELLED] = thread_state[CURSOR] = thread_state[BATCH_STOP] = 0
        thread_state[SEGMENT], thread_state[SEGMENTS_LEFT] = 0, segment_count
        thread_state[ITEM_COST] = min(
            max_item_cost // 256 if is_metered else max_item_cost, UNLIMITED
        )
        # If the calling thread would return to Python too rarely or too often, it only waits.
        caller_waits = max_item_cost * (1 if is_metered else 4) > DIFFERENCES_PER_CALL
        caller_waits &= team.select_workers(thread_count - 1 + caller_waits) > 0
        thread_state[START_WORKERS], team.arguments = team.start_address, arguments
        try:
            while True:
                thread_state[COST_QUOTA] = 0 if caller_waits else DIFFERENCES_PER_CALL
                call_kernel(kernel, (team.work_queue, *arguments))
                claimed_count = item_count
                if thread_state[SEGMENTS_LEFT]:
                    claimed_count = count_claimed_items(shared_state)
                if self.report_progress and progress_range:
                    start, stop = progress_range
                    self.report_progress(start + (stop - start) * claimed_count / item_count)
                has_own_items = thread_state[CURSOR] < thread_state[BATCH_STOP]
                if shared_state[IS_CANCELLED] or not (claimed_count < item_count or has_own_items):
                    break
                if caller_waits:
                    time.sleep(POLL_SECONDS)
        except BaseException:
            shared_state[IS_CANCELLED] = 1
            raise
        finally:
            team.join_workers()
            is_cancelled, has_failed = shared_state[IS_CANCELLED], shared_state[HAS_FAILED]
            shared_state[HAS_FAILED] = 0
            release_team(team)
        if has_failed:
            raise RuntimeError(f"kernel {kernel.__name__} raised an error in a worker thread")
        return not is_cancelled

    def run_tasks(self, task: Callable[[Any], None], items: Sequence[Any]) -> None:
        """Call `task`, which should release the GIL, on every item."""
        pending_items = list(reversed(items))
        if self.thread_count == 1:
            return _process_pending_items(task, pending_items)
        try:
            futures = _submit_workers(
                partial(_process_pending_items, task, pending_items),
                min(self.thread_count, len(items)) - 1,
            )
            _process_pending_items(task, pending_items)
            _wait_for_workers(futures)
        finally:
            pending_items.clear()


def _process_pending_items(task: Callable[[Any], None], pending_items: list[Any]) -> None:
    while True:
        try:
            item = pending_items.pop()
        except IndexError:
            return
        task(item)


def _submit_workers(task: Callable[[], None], worker_count: int) -> list[Future[None]]:
    try:
        return [_get_thread_pool(os.getpid()).submit(task) for _ in range(worker_count)]
    except RuntimeError as error:
        # The pool rejects tasks after the main thread exits; the caller then does all the work.
        # Only the message tells this from a failure to start a thread.
        if "shutdown" in str(error):
            return []
        raise


def _wait_for_workers(futures: list[Future[None]]) -> None:
    """Wait for the workers that have started, and cancel the others: no items remain."""
    for future in futures:
        if not future.cancel():
            future.result()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`: a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="dbscan_gpu")


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return `n_jobs` if positive; otherwise the usable core count, less `-n_jobs - 1`."""
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, MAX_THREADS)
    affinity_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_THREADS
    )
    # OpenMP allows a list, with the outermost limit first.
    limits = [os.environ.get(name, "").split(",")[0].strip() for name in THREAD_LIMIT_VARIABLES]
    core_count = min(
        [
            _count_available_cores(affinity_count),
            *(int(limit) for limit in limits if limit.isdecimal() and int(limit)),
        ]
    )
    return max(core_count + 1 + (n_jobs or -1), 1)


@cache
def _count_available_cores(affinity_count: int) -> int:
    """Return `affinity_count` capped by the container's CPU quota, which is slow to read."""
    from joblib import cpu_count

    return min(int(cpu_count()), affinity_count)
