"""The worker threads, and the passes that they share besides the tree traversals."""

import numpy as np
import pytest

from dbscan_gpu_kernels.cpu import CpuBackend, ParallelExecutor, radix_sort, threads
from dbscan_gpu_kernels.cpu.jit import kernel
from dbscan_gpu_kernels.cpu.memory import atomic_add
from dbscan_gpu_kernels.cpu.work_queue import iterate_work_items

ROW_BITS, KEY_BITS = 20, 40


@kernel
def count_visits(work_queue, visit_counts):
    for item in iterate_work_items(work_queue):
        atomic_add(visit_counts, item, 1)


@pytest.mark.parametrize("max_item_cost", [2**20, threads.DIFFERENCES_PER_CALL // 9, 2**40])
@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_each_item_is_processed_once(n_jobs, max_item_cost):
    executor = ParallelExecutor(n_jobs, 10**9)
    for item_count in [1, 2, 3, 100, 5000] * 10:
        visit_counts = np.zeros(item_count, np.int64)
        assert executor.run_kernel(
            count_visits, item_count, visit_counts, max_item_cost=max_item_cost
        )
        assert (visit_counts == 1).all()


def test_an_error_in_the_progress_callback_leaves_the_workers_usable():
    def raise_interrupt(fraction):
        raise KeyboardInterrupt

    visit_counts, options = (
        np.zeros(1000, np.int64),
        {"max_item_cost": 2**28, "progress_range": (0, 1)},
    )
    with pytest.raises(KeyboardInterrupt):
        ParallelExecutor(3, 10**9, raise_interrupt).run_kernel(
            count_visits, 1000, visit_counts, **options
        )
    visit_counts[:] = 0
    assert ParallelExecutor(3, 10**9).run_kernel(count_visits, 1000, visit_counts, **options)
    assert (visit_counts == 1).all()


@pytest.mark.parametrize("n_jobs", [1, 4])
@pytest.mark.parametrize("row_count", [1, 17, 1000, 300_000])
@pytest.mark.parametrize("distribution", ["uniform", "skewed", "duplicates"])
def test_the_sort_puts_keys_near_their_leaf_and_finds_equal_runs(distribution, row_count, n_jobs):
    rng = np.random.default_rng(0)
    values = rng.integers(2**KEY_BITS, size=row_count)
    if distribution == "skewed":
        values >>= rng.integers(KEY_BITS, size=row_count)
    elif distribution == "duplicates":
        values = values[rng.zipf(1.5, row_count) % row_count]
    keys = values << ROW_BITS | np.arange(row_count)
    executor = ParallelExecutor(n_jobs, 10**9)
    ordered, equal_runs = radix_sort.sort_into_leaves(keys.copy(), KEY_BITS, ROW_BITS, executor)

    assert np.array_equal(np.sort(ordered), np.sort(keys))
    ordered >>= ROW_BITS
    sorted_values = np.sort(values)
    # At most MARGIN - 1 keys are on the wrong side of each leaf boundary.
    for boundary in range(16, row_count, 16 * (row_count // 1000 + 1)):
        assert (ordered[:boundary] > sorted_values[boundary]).sum() < radix_sort.MARGIN
    for start, stop in equal_runs:
        assert stop - start > 16
        assert (ordered[start:stop] == ordered[start]).all()
    distinct_values, counts = np.unique(values, return_counts=True)
    assert set(distinct_values[counts >= 32]) <= set(ordered[equal_runs[:, 0]])


@pytest.mark.parametrize("true_fraction", [0, 1e-5, 0.5, 1])
def test_true_indices_are_found_in_order(true_fraction):
    flags = np.random.default_rng(0).random(300_001) < true_fraction
    assert np.array_equal(CpuBackend(3).find_true_indices(flags), np.flatnonzero(flags))
