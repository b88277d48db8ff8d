"""The time and the serial fraction of each phase of a CPU fit.

Idle worker threads spin, so CPU time says nothing about them. Serial time is instead the wall time
of a fit on several threads, less the executor's calls that ran on more than one.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import numpy as np
from joblib import cpu_count

from bench import workloads
from bench.markdown import TableRow
from bench.workloads import Workload
from dbscan_gpu import dbscan
from dbscan_gpu.runtime.progress import PhaseMonitor
from dbscan_gpu_kernels.cpu import ParallelExecutor
from dbscan_gpu_kernels.cpu.workers import WorkerTeam

_DEFAULT_WORKLOADS = [
    "blobs-3d-1M-k20-m10",
    "blobs-3d-10M-k20-m10",
    "tracks-2d-1M-k20-m10",
    "blobs-2d-1M-k2000-m10",
    "blobs-8d-1M-k20-m10",
    "embeddings-128d-50k-k10-m5",
]
_ROUND_COUNT = 7


def run_phases_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time each phase on one thread and on all threads. Fractions are of the one-thread time."""
    thread_count = max(2, cpu_count())
    for name in workload_names or _DEFAULT_WORKLOADS:
        workload = workloads.load_workload(name)
        _, *rounds = (
            (time_phases(workload, 1), time_phases(workload, thread_count))
            for _ in range(_ROUND_COUNT + 1)
        )
        total_seconds = np.median([single["total"][0] for single, _ in rounds])
        for phase in rounds[0][0]:
            single_seconds, parallel_seconds, serial_seconds = np.median(
                [(single[phase][0], *parallel[phase]) for single, parallel in rounds], axis=0
            )
            # It also counts load imbalance and contention for memory as serial.
            amdahl_fraction = (thread_count * parallel_seconds / single_seconds - 1) / (
                thread_count - 1
            )
            yield {
                "workload": name,
                "phase": phase,
                "1 thread, ms": single_seconds * 1e3,
                f"{thread_count} threads, ms": parallel_seconds * 1e3,
                "serial ms": serial_seconds * 1e3,
                "serial fraction of the phase": f"{serial_seconds / single_seconds:.1%}",
                "of the fit": f"{serial_seconds / total_seconds:.1%}",
                "by Amdahl's law, of the phase": f"{np.clip(amdahl_fraction, 0, 1):.0%}",
            }


def time_phases(workload: Workload, thread_count: int) -> dict[str, tuple[float, float]]:
    """Fit once; return the wall seconds and serial seconds of each phase, then of the "total"."""
    points, eps, min_samples, metric = workload
    clock = _PhaseClock()
    with ExitStack() as stack:
        for owner, name, wrapper in (
            (ParallelExecutor, "run_kernel", clock.run_kernel),
            (ParallelExecutor, "run_tasks", clock.run_tasks),
            (WorkerTeam, "select_workers", clock.select_workers),
            (PhaseMonitor, "begin_phase", lambda _, __, phase: clock.begin_phase(phase)),
            (PhaseMonitor, "__exit__", lambda *_: clock.begin_phase("building the results")),
        ):
            stack.enter_context(mock.patch.object(owner, name, _wrap_method(owner, name, wrapper)))
        clock.begin_phase("validating")
        result = dbscan(
            points, eps, min_samples=min_samples, metric=metric, device="cpu", n_jobs=thread_count
        )
        end_time = time.perf_counter()
    del result  # only now, since freeing it is no part of the fit
    durations = np.diff([*clock.start_times.values(), end_time])
    seconds = {
        phase: (duration, duration - clock.parallel_seconds[phase])
        for phase, duration in zip(clock.start_times, durations, strict=True)
    }
    return {**seconds, "total": tuple(np.sum(list(seconds.values()), axis=0))}


def _wrap_method(owner: type, name: str, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that calls `wrapper` with the original method as its first argument."""
    method = getattr(owner, name)
    return lambda *arguments, **options: wrapper(method, *arguments, **options)


class _PhaseClock:
    """Sums, for each phase, the time within the executor's calls that had several threads."""

    def __init__(self) -> None:
        self.start_times: dict[str, float] = {}
        self.parallel_seconds: dict[str, float] = defaultdict(float)
        self._phase, self._worker_count = "", 0

    def begin_phase(self, phase: str) -> None:
        self._phase = phase
        self.start_times[phase] = time.perf_counter()

    def select_workers(self, method: Callable[..., int], *arguments: Any) -> int:
        self._worker_count = method(*arguments)
        return self._worker_count

    def run_kernel(self, method: Callable[..., bool], *arguments: Any, **options: Any) -> bool:
        self._worker_count, start_time = 0, time.perf_counter()
        is_complete = method(*arguments, **options)
        executor, _, item_count = arguments[:3]
        # A lone worker can also substitute for the calling thread.
        if self._worker_count and min(executor.thread_count, item_count) > 1:
            self.parallel_seconds[self._phase] += time.perf_counter() - start_time
        return is_complete

    def run_tasks(
        self, method: Callable[..., None], executor: ParallelExecutor, task: Any, items: Any
    ) -> None:
        start_time = time.perf_counter()
        method(executor, task, items)
        if min(executor.thread_count, len(items)) > 1:
            self.parallel_seconds[self._phase] += time.perf_counter() - start_time
