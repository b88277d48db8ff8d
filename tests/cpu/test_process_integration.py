"""The CPU backend inside a host process: threads, forks, signals, memory and global state."""

import gc
import logging
import os
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dbscan_gpu import dbscan
from dbscan_gpu_kernels.cpu.projection import limit_blas_threads
from dbscan_gpu_kernels.cpu.threads import resolve_thread_count
from tests.cpu.processes import run_script
from tests.datasets import generate_low_rank_points

POINTS = np.random.default_rng(0).random((40_000, 2))


def compute_labels(n_jobs=2):
    return dbscan(POINTS, 0.006, min_samples=4, n_jobs=n_jobs, device="cpu")[1]


@pytest.fixture
def expected_label_sum():
    """The expected output of `compute_label_sum()`. This fit also fills the scripts' cache."""
    return str(compute_labels(1).sum())


def test_many_threads_can_fit_concurrently():
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(compute_labels, [1, 2, 3, 4] * 10))
    assert all(np.array_equal(labels, results[0]) for labels in results)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_of_a_process_that_has_fitted_can_fit(expected_label_sum):
    script = """
        import multiprocessing
        print(compute_label_sum(), flush=True)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(compute_label_sum, range(2)))
    """
    assert run_script(script) == [expected_label_sum] * 3


def test_spawned_joblib_workers_can_fit(expected_label_sum):
    jobs = [joblib.delayed(dbscan)(POINTS, 0.006, min_samples=4) for _ in range(2)]
    assert [str(labels.sum()) for _, labels in joblib.Parallel(2)(jobs)] == [expected_label_sum] * 2


def test_a_thread_that_outlives_the_main_one_can_fit(expected_label_sum):
    script = """
        import threading
        compute_label_sum()
        def fit_after_main_exits():
            threading.main_thread().join()
            print(compute_label_sum())
        threading.Thread(target=fit_after_main_exits).start()
    """
    assert run_script(script) == [expected_label_sum]


def test_a_fit_completes_if_threads_run_on_the_calling_thread(expected_label_sum):
    # As with gevent's monkey patching, in which a thread runs until it yields.
    script = """
        import threading
        class CooperativeThread(threading.Thread):
            native_id = threading.get_native_id()
            def start(self):
                self.run()
        threading.Thread = CooperativeThread
        print(compute_label_sum())
    """
    assert run_script(script) == [expected_label_sum]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_cancels_a_long_fit_and_its_worker_threads(expected_label_sum, n_jobs):
    # An uncancelled fit would exceed the script's timeout.
    script = f"""
        import signal
        from dbscan_gpu_kernels.contract import Density, Norm, Space
        from dbscan_gpu_kernels.cpu import CpuBackend

        def raise_interrupt(fraction):
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        points = np.random.default_rng(0).random((1_500_000, 32), "f4")
        space = Space(points, Norm.EUCLIDEAN, 1.5)
        index = CpuBackend({n_jobs}).build_index(space, raise_interrupt)
        try:
            index.mark_cores(Density(10**6))
        except KeyboardInterrupt:
            print("interrupted", compute_label_sum())
    """
    assert run_script(script) == ["interrupted", expected_label_sum]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_running_out_of_memory_raises_and_leaves_the_process_usable(expected_label_sum):
    script = """
        import resource, psutil
        compute_label_sum()
        points = np.random.default_rng(0).random((8_000_000, 2))
        max_bytes = psutil.Process().memory_info().vms + 100_000_000
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, resource.RLIM_INFINITY))
        try:
            dbscan(points, 0.001, n_jobs=1, device="cpu")
        except MemoryError:
            print("MemoryError")
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        print(compute_label_sum())
    """
    assert run_script(script) == ["MemoryError", expected_label_sum]


@pytest.mark.slow
def test_repeated_fits_leak_no_memory_or_threads():
    def measure_usage_after_fits(small_fit_count, threaded_fit_count):
        for _ in range(small_fit_count):
            dbscan(POINTS[:100], 0.1, device="cpu")
        for _ in range(threaded_fit_count):
            compute_labels()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    measure_usage_after_fits(10, 10)
    tracemalloc.start()
    try:
        # Python's internal caches fill during the first few thousand fits.
        before, after = measure_usage_after_fits(4000, 10), measure_usage_after_fits(6000, 100)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 60_000
    assert after[1] - before[1] <= 4


@pytest.mark.parametrize("eps", [0.001, 0.02, 2])
def test_memory_per_point_is_small_at_any_eps(eps):
    X = np.random.default_rng(0).random((300_000, 3))
    dbscan(X[:10_000], eps, device="cpu")
    tracemalloc.start()
    try:
        results = dbscan(X, eps, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 12 < (peak - sum(array.nbytes for array in results)) / len(X) < 40


def test_concurrent_projected_fits_leave_global_state_unchanged():
    X = generate_low_rank_points(np.random.default_rng(0), 2000, 64).astype(np.float32)

    def get_global_state():
        blas_threads = [pool["num_threads"] for pool in threadpool_info()]
        seed = np.random.get_state()[1].tolist()  # noqa: NPY002
        return blas_threads, seed, warnings.filters[:], logging.root.handlers[:], np.geterr()

    dbscan(X, 1.0, device="cpu")  # compiling loads SciPy's BLAS, which adds a thread pool
    before = get_global_state()
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda _: dbscan(X, 1.0, device="cpu"), range(16)))
    assert get_global_state() == before


def test_the_blas_limit_is_restored_when_its_first_holder_exits_first():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before = get_blas_thread_counts()
    first_limit, second_limit = limit_blas_threads(), limit_blas_threads()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first_limit.__enter__).result()
        second_thread.submit(second_limit.__enter__).result()
        first_thread.submit(first_limit.__exit__, None, None, None).result()
        second_thread.submit(second_limit.__exit__, None, None, None).result()
        assert get_blas_thread_counts() == before
        # Neither thread prevents the host program from setting its own limit.
        with threadpool_limits(1):
            assert get_blas_thread_counts() <= {1}


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limit_variables_bound_the_default_but_not_a_positive_n_jobs(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert [resolve_thread_count(n_jobs) for n_jobs in (None, -1, -5, 3)] == [1, 1, 1, 3]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_bounds_the_thread_count():
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(original_affinity)])
    try:
        assert resolve_thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, original_affinity)
