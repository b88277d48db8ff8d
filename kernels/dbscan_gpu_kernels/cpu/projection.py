"""Projection of high-dimensional points on the executor's threads, with BLAS single-threaded."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.projection import SAMPLE_SIZE, fit_projection
from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.codes.rows import encode_rows
from dbscan_gpu_kernels.cpu.predicate import ApproximateDistanceFilter
from dbscan_gpu_kernels.cpu.rows import get_readonly_view, sample_rows
from dbscan_gpu_kernels.cpu.threads import ParallelExecutor

VALUES_PER_MATMUL = 1 << 19

_blas_locks: dict[int, threading.Lock] = {}


def project_points(
    space: Space, low: NDArray[np.float64], high: NDArray[np.float64], executor: ParallelExecutor
) -> tuple[Space, ApproximateDistanceFilter] | None:
    """Return the projected space and a filter for its candidates, or None without a projection."""
    with limit_blas_threads():
        projection = fit_projection(
            space, low, high, sample_rows(space, min(SAMPLE_SIZE, len(space.points) // 4))
        )
        if projection is None:
            return None
        row_count, column_count = space.points.shape
        projected_points = np.empty((row_count, projection.basis.shape[1]), space.points.dtype)

        def project_rows(rows: slice) -> None:
            # Limit again, because a concurrent fit that held the limit may have finished.
            with limit_blas_threads():
                np.matmul(space.points[rows], projection.basis, out=projected_points[rows])
            if space.lengths is not None:
                projected_points[rows] /= space.lengths[rows, None]

        chunk_size = VALUES_PER_MATMUL // column_count + 1
        executor.run_tasks(
            project_rows,
            [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)],
        )
    threshold = projection.distance_threshold
    projected = space._replace(points=projected_points, distance_threshold=threshold, lengths=None)
    lengths = np.ones(row_count) if space.lengths is None else space.lengths
    return projected, ApproximateDistanceFilter(
        encode_rows(space, executor),
        get_readonly_view(space.points),
        (1 / lengths).astype(space.points.dtype),
        projection.accept_threshold,
        projection.reject_threshold,
    )


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless another thread already holds that limit.

    The limit is process-wide, and threadpoolctl lets only the thread that set it restore it.
    """
    # A forked child may have inherited a held lock.
    lock = _blas_locks.setdefault(os.getpid(), threading.Lock())
    with ExitStack() as stack:
        if lock.acquire(blocking=False):
            stack.callback(lock.release)
            stack.enter_context(_get_blas_controller().limit(limits=1))
        yield


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
