"""Code paths that need special inputs: deep trees, many threads and precision fallbacks."""

import numpy as np
import pytest
from sklearn.cluster import dbscan as sklearn_dbscan

from dbscan_gpu import dbscan
from dbscan_gpu_kernels.common.hilbert import STEP_BITS, fit_hilbert_curve
from dbscan_gpu_kernels.common.phases import run_phases
from dbscan_gpu_kernels.contract import Density, Norm, Space
from dbscan_gpu_kernels.cpu import CpuBackend, neighbour_log, projection, threads, tile_filter
from tests.cpu.processes import run_script
from tests.datasets import compute_typical_eps, generate_blobs, generate_low_rank_points
from tests.oracle import run_oracle


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_and_inspect_tree(X, eps, min_samples):
    """Return the labels, and the tree's (dtype, axis count) before and after the phases."""
    index = CpuBackend().build_index(Space(X, Norm.EUCLIDEAN, eps * eps))

    def get_storage():
        return index._tree.points.dtype.name, index._tree.points.shape[1]

    initial_storage = get_storage()
    return run_phases(index, Density(min_samples), np).labels, initial_storage, get_storage()


@pytest.mark.parametrize(("column_count", "eps"), [(1, 4e-5), (2, 0.0045), (3, 0.022), (5, 0.1)])
def test_a_deep_tree_matches_scikit_learn(rng, column_count, eps):
    X = rng.random((70_000, column_count))
    expected = sklearn_dbscan(X, eps, min_samples=4, algorithm="kd_tree")[1]
    assert expected.max() > 100
    assert np.array_equal(dbscan(X, eps, min_samples=4, device="cpu")[1], expected)


def test_hilbert_presorting_of_high_dimensional_points_keeps_the_labels(rng):
    X = generate_blobs(rng, 40_000, 8)
    serial_labels, parallel_labels = (
        dbscan(X, 0.4, n_jobs=n_jobs, device="cpu")[1] for n_jobs in (1, 16)
    )
    assert serial_labels.max() > 3
    assert np.array_equal(serial_labels, parallel_labels)


@pytest.mark.parametrize(("column_count", "eps"), [(2, 0.0085), (3, 0.032)])
@pytest.mark.slow
def test_labels_near_percolation_do_not_depend_on_the_thread_count(
    rng, monkeypatch, column_count, eps
):
    monkeypatch.setattr(threads, "VALUES_PER_THREAD", 1)
    monkeypatch.setattr(threads, "DIFFERENCES_PER_THREAD", 1)
    X = rng.random((20_000, column_count))
    expected = sklearn_dbscan(X, eps, min_samples=3, algorithm="kd_tree")[1]
    for repeat in range(500):
        labels = dbscan(X, eps, min_samples=3, n_jobs=2 + repeat % 31, device="cpu")[1]
        assert np.array_equal(labels, expected)


@pytest.mark.parametrize("min_samples", [5, 1500])
def test_duplicates_one_ulp_beyond_eps_fall_back_to_float64(min_samples):
    X = np.repeat([[0.0, 0.0], [np.nextafter(1, 2), 0.0]], [2000, 1000], axis=0)
    labels, initial_storage, final_storage = fit_and_inspect_tree(X, 1.0, min_samples)
    assert (initial_storage[0], final_storage[0]) == ("float32", "float64")
    assert labels.tolist() == [0] * 2000 + [1 if min_samples == 5 else -1] * 1000


@pytest.mark.parametrize(
    ("dtype", "distance"),
    [(np.float32, 1e14), (np.float32, 1e30), (np.float64, 1e4), (np.float64, 1e14)],
)
def test_outliers_keep_their_neighbours_in_a_float32_tree(rng, dtype, distance):
    # Chains that are far out on one axis or on two, and on either side.
    steps = rng.choice([0.25, 0.5, 0.53125], (3, 9, 1)).cumsum(axis=1)
    chains = np.array([[1, 0, 0], [-1, 0, 0], [1, 0, -2]])[:, None] * distance + steps * [1, 0, 0]
    X = np.r_[generate_blobs(rng, 3000, 3), chains.reshape(-1, 3)].astype(dtype)
    labels, initial_storage, final_storage = fit_and_inspect_tree(X, 0.5, 3)
    assert initial_storage == final_storage == ("float32", 3)
    assert labels[3000:].max() >= 0
    assert np.array_equal(labels, run_oracle(X, 0.5, min_samples=3).labels)


def test_a_chain_that_crosses_the_edge_of_the_outlier_window_is_one_cluster(rng):
    # The window reaches about one extent beyond the square.
    chain = np.c_[np.arange(1, 4, 1 / 16), np.full(48, 0.5)]
    X = rng.permutation(np.r_[rng.random((4000, 2)), chain, [[1e300, -1e300]]])
    labels, initial_storage, _ = fit_and_inspect_tree(X, 1 / 16, 2)
    assert initial_storage == ("float32", 2)
    assert labels.tolist() == np.where(X[:, 0] < 5, 0, -1).tolist()


def test_many_outliers_in_any_order_keep_their_neighbours(rng):
    X = generate_blobs(rng, 20_001, 2)
    far_rows = np.r_[1:20_000:100, 20_000]
    X[far_rows] = 1e11 + rng.permutation(rng.choice([0, 0.25, 0.5, 0.75], 201).cumsum())[:, None]
    labels, initial_storage, final_storage = fit_and_inspect_tree(X, 0.75, 3)
    assert initial_storage == final_storage == ("float32", 2)
    assert len(set(labels[far_rows])) > 10
    assert np.array_equal(labels, sklearn_dbscan(X, 0.75, min_samples=3, algorithm="kd_tree")[1])


def test_too_many_outliers_fall_back_to_float64(rng):
    X = generate_blobs(rng, 40_000, 2)
    X[1::80] = rng.uniform(1e12, 2e12, (500, 2))
    labels, initial_storage, _ = fit_and_inspect_tree(X, 0.2, 5)
    assert initial_storage == ("float64", 2)
    assert np.array_equal(labels, sklearn_dbscan(X, 0.2, algorithm="kd_tree")[1])


@pytest.mark.parametrize("coordinates_per_entry", [1, 40, 10**9])
def test_labels_do_not_depend_on_the_neighbour_log_size(rng, monkeypatch, coordinates_per_entry):
    monkeypatch.setattr(neighbour_log, "COORDINATES_PER_ENTRY", coordinates_per_entry)
    X = rng.random((3000, 3))
    expected = run_oracle(X, 0.08, min_samples=9)
    assert ((expected.labels >= 0).sum() - len(expected[0])) > 500
    assert np.array_equal(fit_and_inspect_tree(X, 0.08, 9)[0], expected.labels)


@pytest.mark.parametrize("separation", [2.0**5, 2.0**7, 2.0**12])
def test_the_tile_filter_keeps_pairs_at_eps_wherever_their_codes_are_reflected(rng, separation):
    # Integer points with many pairs exactly at eps, in groups far beyond the range of a code.
    X = rng.integers(0, 2, (1500, 17)) + separation * rng.integers(0, 2, (1500, 1)) * np.ones(17)
    expected = run_oracle(X, 2.0, min_samples=25).labels
    assert 0 < (expected < 0).sum() < 1400
    assert np.array_equal(fit_and_inspect_tree(X.astype(np.float32), 2.0, 25)[0], expected)


@pytest.mark.parametrize(
    ("group_count", "offset", "axis_count"), [(7, 0, 2), (7, 2.0**50, 2), (900, 0, 3)]
)
def test_few_groups_need_no_axis_of_their_own(rng, group_count, offset, axis_count):
    X, groups = (
        rng.integers(0, [12, 9], (2700, 2)) + offset + 0.0,
        rng.integers(group_count, size=2700),
    )
    index = CpuBackend().build_index(Space(X, Norm.EUCLIDEAN, 1.0, groups=groups.astype(np.int32)))
    assert index._tree.points.shape[1] == axis_count
    min_samples = 2 if group_count > 7 else 22
    expected = run_oracle(X, 1.0, min_samples=min_samples, groups=groups).labels
    assert expected.max() > group_count / 10
    assert np.array_equal(run_phases(index, Density(min_samples), np).labels, expected)


def test_duplicates_of_one_hot_rows_share_their_leaves(rng):
    X = np.eye(12)[rng.integers(12, size=8000)]
    leaves = X[CpuBackend().build_index(Space(X, Norm.EUCLIDEAN, 0.25)).rows].reshape(-1, 16, 12)
    assert (leaves != leaves[:, :1]).any(axis=(1, 2)).mean() < 0.15


def test_points_far_from_a_periodic_edge_get_the_same_labels(rng):
    X = rng.random((6000, 2)) * [1, 3]
    expected = run_oracle(X, 0.025, min_samples=4, boxsize=[1, 3]).labels
    assert not np.array_equal(expected, run_oracle(X, 0.025, min_samples=4).labels)
    assert np.array_equal(
        dbscan(X, 0.025, min_samples=4, boxsize=[1, 3], device="cpu")[1], expected
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_low_rank_points_are_searched_through_a_projection(rng, dtype):
    X = generate_low_rank_points(rng, 1600, 96).astype(dtype)
    eps = compute_typical_eps(X, 5)
    labels, initial_storage, final_storage = fit_and_inspect_tree(X, eps, 5)
    assert initial_storage == final_storage == ("float32", 48)
    assert np.array_equal(labels, run_oracle(X, eps).labels)


def test_a_projection_that_prunes_too_few_pairs_is_dropped(rng, monkeypatch):
    sample = generate_low_rank_points(rng, 600, 96)
    monkeypatch.setattr(projection, "sample_rows", lambda *_: sample)
    # Rows outside the sample: close along its principal directions, distant along the others.
    minor_directions = np.linalg.svd(sample, full_matrices=False)[2][70:]
    X = np.concatenate([sample, rng.normal(size=(1400, 26)) @ minor_directions])
    labels, initial_storage, final_storage = fit_and_inspect_tree(X, 4.0, 5)
    assert (initial_storage[1], final_storage[1]) == (48, 96)
    assert np.array_equal(labels, run_oracle(X, 4.0).labels)


@pytest.mark.parametrize("max_bytes", [0, 10**8])
def test_labels_do_not_depend_on_the_table_of_separated_leaves(rng, monkeypatch, max_bytes):
    monkeypatch.setattr(tile_filter, "MAX_TABLE_BYTES", max_bytes)
    X = rng.random((1200, 64))
    eps = compute_typical_eps(X, 4)
    assert np.array_equal(fit_and_inspect_tree(X, eps, 5)[0], run_oracle(X, eps).labels)


@pytest.mark.parametrize("column_count", STEP_BITS)
def test_consecutive_hilbert_indices_are_adjacent_cells(column_count):
    curve = fit_hilbert_curve(
        np.zeros(column_count),
        np.ones(column_count),
        None,
        2 * column_count * STEP_BITS[column_count],
    )
    cells = np.indices([4**curve.step_bits] * column_count).reshape(column_count, -1).T
    digit_count = 2 ** (column_count * curve.step_bits)
    entry = key = 0
    for cell_digits in np.divmod(cells, 2**curve.step_bits):
        digits = np.ravel_multi_index(cell_digits.T, [2**curve.step_bits] * column_count)
        entry = curve.table[entry // digit_count * digit_count + digits].astype(int)
        key = key * digit_count + entry % digit_count
    assert (np.abs(np.diff(cells[np.argsort(key)], axis=0)).sum(axis=1) == 1).all()


def test_vector_loads_obey_numbas_bounds_checks():
    script = """
        from dbscan_gpu_kernels.cpu.jit import kernel
        from dbscan_gpu_kernels.cpu.lanes import load_lanes, reduce_min
        try:
            kernel(lambda values: reduce_min(load_lanes(values, 1)))(np.arange(16))
        except IndexError:
            print("IndexError")
    """
    assert run_script(script, NUMBA_BOUNDSCHECK=1) == ["IndexError"]
