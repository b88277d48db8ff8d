"""Measurements of dbscan_gpu alone. `run_NAME_study` yields the table rows of the study NAME."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import dbscan_gpu
from bench import workloads
from bench.generators import Points
from bench.implementations import DBSCAN_GPU_NAMES, IMPLEMENTATIONS
from bench.markdown import TableRow
from bench.runner import RunLimits
from bench.shapes import SHAPE_BUILDERS
from bench.timing import time_call, time_interleaved_calls
from bench.worker import Worker, WorkerError
from bench.workloads import Workload


def run_scale_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Measure time and memory per point, at the workload's eps and at 10 times eps."""
    for name in workload_names or ["blobs-3d-10M-k20-m10", "blobs-3d-100M-k20-m10"]:
        workload = workloads.load_workload(name)
        for eps in (workload.eps, 10 * workload.eps):
            yield {"workload": name, **_measure_scale(workload._replace(eps=eps))}


def _measure_scale(workload: Workload) -> TableRow:
    """Memory includes the results, and excludes the input."""
    points, eps, min_samples, metric = workload
    run_fit = partial(
        dbscan_gpu.dbscan, eps=eps, min_samples=min_samples, metric=metric, device="cpu"
    )
    run_fit(points)
    # Kernels never allocate, so tracemalloc sees every array. Resident size would miss those that
    # reuse freed memory.
    tracemalloc.start()
    run_fit(points)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds = median(time_call(partial(run_fit, points)) for _ in range(3))
    return {
        "eps": eps,
        "seconds": seconds,
        "ns per point": seconds / len(points) * 1e9,
        "peak bytes per point, with results": peak_bytes / len(points),
    }


def run_cliffs_study(name_prefixes: Sequence[str]) -> Iterator[TableRow]:
    """Time worst-case shapes at two sizes. The target ratio of their times is at most 20."""
    prefixes = tuple(name_prefixes) or ("",)
    pending_names = [name for name in SHAPE_BUILDERS if name.startswith(prefixes)]
    while pending_names:
        # The worker is reused until a shape makes it fail.
        with closing(
            Worker(IMPLEMENTATIONS[DBSCAN_GPU_NAMES["cpu"]], RunLimits.memory_bytes)
        ) as worker:
            try:
                while pending_names:
                    row: dict[str, object] = {"shape": pending_names[0]}
                    _time_shape(worker, SHAPE_BUILDERS[pending_names.pop(0)], row)
                    yield row
            except WorkerError as error:
                yield {**row, "ratio": str(error)}


def _time_shape(
    worker: Worker, build_workload: Callable[[int], Workload], row: dict[str, object]
) -> None:
    """Add the times to `row` in place, so that they survive a WorkerError."""
    median_seconds = []
    for row_count in (50_000, 500_000):
        worker.load_workload(build_workload(row_count))
        # Warm up at each size, since either can need a kernel that is not compiled yet.
        worker.time_sample(timeout_seconds=30)
        samples: list[float] = []
        while sum(samples) < 0.5:
            samples.append(worker.time_sample(timeout_seconds=5))
        median_seconds.append(median(samples))
        row[f"{row_count:,} points, ms"] = median_seconds[-1] * 1e3
    row["ratio"] = median_seconds[1] / median_seconds[0]


_LOAD_SCRIPT = "import numpy; X = numpy.load('points.npy'); "
_STARTUP_SCRIPTS = {
    "scikit-learn": _LOAD_SCRIPT + "from sklearn.cluster import DBSCAN; DBSCAN(0.5).fit(X)",
    "dbscan()": _LOAD_SCRIPT + "from dbscan_gpu import dbscan; dbscan(X, 0.5)",
    "estimator": _LOAD_SCRIPT + "from dbscan_gpu import DBSCAN; DBSCAN(0.5).fit(X)",
    "command line": "import sys; from dbscan_gpu.cli import main; "
    "sys.argv[1:] = 'cluster points.npy --eps 0.5 -o labels.npy'.split(); main()",
}


def run_startup_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time whole processes through each interface."""
    for name in workload_names or ["blobs-3d-500-k20-m10"]:
        points = workloads.load_workload(name).points
        scripts = [partial(_run_script, script, points) for script in _STARTUP_SCRIPTS.values()]
        durations = time_interleaved_calls(*scripts, budget_seconds=20)
        for interface, seconds in zip(_STARTUP_SCRIPTS, durations, strict=True):
            yield {
                "workload": name,
                "process": interface,
                "seconds": seconds,
                "relative to scikit-learn": seconds / durations[0],
            }


def run_small_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Compare what the estimator adds to a warm `dbscan()` with scikit-learn's validation."""
    for name in workload_names or ["blobs-2d-500-k20-m10", "blobs-3d-500-k20-m10"]:
        yield {"workload": name, **_time_small_fit(workloads.load_workload(name))}


def _time_small_fit(workload: Workload) -> TableRow:
    from sklearn.cluster import DBSCAN
    from sklearn.utils.validation import validate_data

    points, eps, min_samples, metric = workload
    options: dict[str, Any] = {"eps": eps, "min_samples": min_samples, "metric": metric}

    def validate_input() -> None:
        """The first steps of scikit-learn's `DBSCAN.fit`."""
        model = DBSCAN(**options)
        model._validate_params()
        validate_data(model, points, accept_sparse="csr")

    function, estimator, validation = time_interleaved_calls(
        lambda: dbscan_gpu.dbscan(points, **options),
        lambda: dbscan_gpu.DBSCAN(**options).fit(points),
        validate_input,
    )
    # Timed apart, since it would evict the others from the processor's caches.
    (baseline,) = time_interleaved_calls(lambda: DBSCAN(**options).fit(points))
    return {
        "dbscan(), µs": function * 1e6,
        "estimator, µs": estimator * 1e6,
        "scikit-learn, µs": baseline * 1e6,
        "its validation, µs": validation * 1e6,
        "estimator's overhead / validation": (estimator - function) / validation,
    }


_FIRST_FIT_SCRIPT = _LOAD_SCRIPT + (
    "import time; from dbscan_gpu import dbscan; start = time.perf_counter(); "
    "dbscan(X, {}, min_samples={}, metric={!r}, device='cpu'); print(time.perf_counter() - start)"
)


def run_compilation_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """Time a process's first fit, which imports Numba, with an empty cache and a filled one."""
    for name in workload_names or [f"blobs-{count}d-20k-k20-m10" for count in (2, 3, 8, 128)]:
        points, *parameters = workloads.load_workload(name)
        script = _FIRST_FIT_SCRIPT.format(*parameters)
        with tempfile.TemporaryDirectory() as cache_directory:
            yield {"workload": name} | {
                heading: float(_run_script(script, points, NUMBA_CACHE_DIR=cache_directory))
                for heading in ("empty cache, seconds", "filled cache, seconds")
            }


def _run_script(script: str, points: Points, **environment_overrides: str) -> bytes:
    """Run `script` beside points.npy, and return its stdout."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "points.npy"), points)
        # An installed package has bytecode, so let a source checkout write it too.
        environment = os.environ | environment_overrides | {"PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=directory, env=environment)
