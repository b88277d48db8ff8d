"""Run the steps of reading and writing on threads. NumPy, Arrow and zlib release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

# Small enough to stay in a core's cache between the passes over its fields.
BYTES_PER_CHUNK = 1 << 21

# One by default, since Dask's workers already run a task on each core.
_n_jobs = ContextVar[int | None]("n_jobs", default=1)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Let the block's reading and writing use as many threads as a fit with `n_jobs` does."""
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def run_in_order[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], consume: Callable[[Result], object]
) -> None:
    """Call `function` on threads, and `consume` on this thread with each result, in order.

    Few results wait at a time, so memory is bounded. No call outlives this one, even on an error.
    """
    thread_count = _get_thread_count() if len(items) > 1 else 1
    worker_count = min(thread_count, len(items))
    if worker_count <= 1:
        for item in items:
            consume(function(item))
        return
    # Threads that the items leave idle go to the calls that `function` makes.
    nested_count = thread_count // worker_count
    pool = ThreadPoolExecutor(worker_count, initializer=_n_jobs.set, initargs=(nested_count,))
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * worker_count:
                consume(futures.popleft().result())
        while futures:
            consume(futures.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    results: list[Result] = []
    run_in_order(function, items, results.append)
    return results


def _get_thread_count() -> int:
    """Counting the cores imports libraries, which takes longer than a small file does."""
    from dbscan_gpu_kernels.cpu import resolve_thread_count

    return resolve_thread_count(_n_jobs.get())


def split_rows(row_count: int, row_size: int) -> list[slice]:
    """Consecutive chunks of rows of `row_size` bytes."""
    step = max(BYTES_PER_CHUNK // max(row_size, 1), 1)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]
