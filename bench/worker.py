"""A subprocess that runs one implementation under a timeout and a memory limit."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil

from bench.implementations import FitCall, Implementation
from bench.machine import track_peak_memory
from bench.validation import ClusteringResult
from bench.workloads import Workload

# Faster calls are repeated for this duration and averaged.
_MIN_SAMPLE_SECONDS = 0.03
_SETUP_TIMEOUT_SECONDS = 120


class WorkerError(Exception):
    """The implementation returned no result. The report shows the message as the reason."""


class Worker:
    """The process is suspended between requests, so its idle threads affect no other timing."""

    def __init__(self, implementation: Implementation, memory_limit_bytes: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        # Not a daemon process: in one, joblib restricts scikit-learn to a single core.
        self._child = context.Process(
            target=_serve_requests, args=(implementation, child_connection)
        )
        self._child.start()
        child_connection.close()
        self._process = psutil.Process(self._child.pid)
        self._memory_limit_bytes = memory_limit_bytes

    def load_workload(self, workload: Workload) -> None:
        """Wait until the process has imported the implementation and converted the input."""
        self._send_request(workload, _SETUP_TIMEOUT_SECONDS)

    def measure_first_call(self, timeout_seconds: float) -> tuple[float, int]:
        """Return the seconds and peak bytes of one call."""
        seconds, peak_bytes = self._send_request("measure_first_call", timeout_seconds)
        return seconds, peak_bytes

    def fetch_clustering(self) -> ClusteringResult:
        """Return the result of the first call."""
        return ClusteringResult(*self._send_request("fetch_clustering", _SETUP_TIMEOUT_SECONDS))

    def time_sample(self, timeout_seconds: float) -> float:
        """Return the seconds per call in one further sample."""
        return float(self._send_request("time_sample", timeout_seconds))

    def close(self) -> None:
        self._child.kill()
        self._child.join()

    def _send_request(self, request: Workload | str, timeout_seconds: float) -> Any:
        try:
            self._process.resume()
            self._connection.send(request)
            self._wait_for_response(timeout_seconds)
            response = self._connection.recv()
            if isinstance(response, WorkerError):
                raise response
            self._process.suspend()
        except (EOFError, OSError, psutil.NoSuchProcess):
            self.close()
            raise WorkerError(f"crashed (exit code {self._child.exitcode})") from None
        except WorkerError:
            self.close()
            raise
        return response

    def _wait_for_response(self, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not self._connection.poll(0.05):
            if self._process.memory_info().rss > self._memory_limit_bytes:
                raise WorkerError(f"out of memory (> {self._memory_limit_bytes / 1e9:.2g} GB)")
            if time.monotonic() > deadline:
                raise WorkerError(f"timed out (> {timeout_seconds:.3g} s)")


def _serve_requests(implementation: Implementation, connection: Connection) -> None:
    # Some competitors write progress to stdout.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.path[:0] = implementation.import_paths
    # Import in parallel with the other workers. An error recurs below, where it is reported.
    with suppress(Exception):
        import_module(implementation.module_name)
    while True:
        request = connection.recv()
        response: Any = None
        try:
            if isinstance(request, Workload):
                run_fit = _prepare_synchronous_call(implementation, request)
            elif request == "measure_first_call":
                get_peak_bytes = track_peak_memory()
                start_time = time.perf_counter()
                clustering = run_fit()
                response = time.perf_counter() - start_time, get_peak_bytes()
            elif request == "fetch_clustering":
                response = [_copy_to_host(array, implementation.device) for array in clustering]
            else:
                response = _measure_seconds_per_call(run_fit)
        except ModuleNotFoundError as error:
            response = WorkerError(f"missing ({error.name})")
        except MemoryError:
            response = WorkerError("out of memory")
        except Exception as error:
            response = WorkerError(f"failed ({type(error).__name__}: {str(error)[:80]})")
        connection.send(response)


def _prepare_synchronous_call(implementation: Implementation, workload: Workload) -> FitCall:
    run_fit = implementation.prepare_call(import_module(implementation.module_name), workload)
    if implementation.device == "cpu":
        return run_fit
    synchronise_device = import_module("cupy").cuda.runtime.deviceSynchronize
    synchronise_device()
    return lambda: (run_fit(), synchronise_device())[0]


def _copy_to_host(array: Any, device: str) -> Any:
    if array is None:
        return None
    return np.asarray(array) if device == "cpu" else import_module("cupy").asarray(array).get()


def _measure_seconds_per_call(run_fit: FitCall) -> float:
    start_time, call_count, elapsed_seconds = time.perf_counter(), 0, 0.0
    while elapsed_seconds < _MIN_SAMPLE_SECONDS:
        run_fit()
        call_count += 1
        elapsed_seconds = time.perf_counter() - start_time
    return elapsed_seconds / call_count
