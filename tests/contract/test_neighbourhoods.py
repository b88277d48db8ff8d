"""Time windows, one eps for each column, and boxes that are periodic on some axes only."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dbscan_gpu import DBSCAN, HDBSCAN, k_distances, sweep
from tests.oracle import predict_with_oracle, run_oracle

EPOCH = np.datetime64("2024-01-01", "ns")


def generate_visits(row_count=900, column_count=2, seed=0):
    """Points at a few locations, and integer times, so that many pairs tie with a time_eps."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 12, (4, column_count))
    noise = rng.normal(size=(row_count, column_count)) * (2 / column_count) ** 0.5
    return centres[rng.integers(4, size=row_count)] + noise, rng.integers(0, 40, row_count)


def assert_nontrivial(labels):
    assert labels.max() > 1
    assert labels.min() == -1


@pytest.mark.parametrize("time_eps", [0, 2, 2.9])
def test_integer_times(check_against_oracle, time_eps):
    X, times = generate_visits()
    assert_nontrivial(check_against_oracle(X, 1.0, 4, times=times, time_eps=time_eps))


def test_two_visits_a_day_apart_are_two_clusters(compute_labels):
    X = np.tile([48.85, 2.35], (40, 1))
    minutes = pd.to_timedelta(np.arange(40) + 1440 * (np.arange(40) >= 20), "min")
    times = pd.Series(pd.Timestamp("2024-03-30 12:00", tz="Europe/Paris") + minutes)
    settings = {"metric": "latlon", "times": times, "time_eps": dt.timedelta(minutes=1)}
    assert compute_labels(X, 50, 2, **settings) == [0] * 20 + [1] * 20


@pytest.mark.parametrize("unit", ["ns", "s"])
@pytest.mark.parametrize("excess", [0, -1])
def test_timestamps_tie_exactly(check_against_oracle, unit, excess):
    X, hours = generate_visits()
    times = (EPOCH + hours * np.timedelta64(1, "h")).astype(f"M8[{unit}]")
    time_eps = np.timedelta64(2, "h") + np.timedelta64(excess, "ns")
    assert_nontrivial(check_against_oracle(X, 1.0, 4, times=times, time_eps=time_eps))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "start"), [(np.int64, -(2**63)), (np.uint64, 0)])
def test_integers_that_span_64_bits_are_compared_exactly(check_against_oracle, dtype, start):
    X, steps = generate_visits()
    step = (2**64 - 3) // 39
    times = np.array([start + int(s) * step + row % 3 for row, s in enumerate(steps)], dtype)
    assert_nontrivial(check_against_oracle(X, 1.0, 4, times=times, time_eps=step))


@pytest.mark.slow
@pytest.mark.parametrize("time_eps", [0.0, 0.1, 0.2])
def test_float_times_subtract_in_float64(check_against_oracle, time_eps):
    X, frames = generate_visits()
    assert_nontrivial(check_against_oracle(X, 1.0, 4, times=frames * 0.1, time_eps=time_eps))


def test_contained_nodes_respect_time(check_against_oracle):
    """One location, where every box is within eps, on a tree of three levels."""
    rng = np.random.default_rng(1)
    times = rng.permutation(np.cumsum(rng.choice([0, 1, 70], 4200, p=[0.6, 0.39, 0.01])))
    X = rng.random((len(times), 2)) / 4
    settings = {"times": times.astype(np.float32), "time_eps": 60}
    assert_nontrivial(check_against_oracle(X, 1, 150, **settings))


@pytest.mark.slow
def test_times_combine_with_groups_weights_and_cosine(check_against_oracle):
    X, times = generate_visits(column_count=3)
    rng = np.random.default_rng(0)
    settings = {"times": times, "time_eps": 3, "groups": rng.integers(2, size=len(X))}
    weights = rng.integers(-1, 4, len(X))
    assert_nontrivial(check_against_oracle(X, 1.0, 5, sample_weight=weights, **settings))
    assert_nontrivial(check_against_oracle(X, 0.002, 4, metric="cosine", **settings))


@pytest.mark.slow
def test_times_in_many_columns(check_against_oracle):
    """Large enough for the CPU's projection and the GPU's codes."""
    X, times = generate_visits(2100, 6)
    X = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(48, 6)))[0].T
    assert_nontrivial(check_against_oracle(X.astype("f4"), 1.1, 4, times=times, time_eps=3))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.0, 1e-140])
def test_everything_at_once_in_float64(check_against_oracle, scale):
    X, times = generate_visits(column_count=3)
    X = np.round(X * 10) * 0.1 * scale
    X[0, 1], X[1, 1] = 1e308, -1e308
    settings = {"boxsize": [4 * scale, None, np.inf], "metric": "manhattan"}
    eps = np.array([0.7, 0.9, 1.3]) * scale
    groups = np.arange(len(X)) % 2
    labels = check_against_oracle(X, eps, 3, times=times, time_eps=9, groups=groups, **settings)
    assert_nontrivial(labels)


def test_predict_uses_times(device):
    X, seconds = generate_visits()
    queries, query_seconds = X[:300] + 0.3, seconds[300:600] * 1000 + np.arange(300) % 2
    times = EPOCH.astype("M8[s]") + seconds
    query_times = EPOCH.astype("M8[ms]") + query_seconds
    settings = {"min_samples": 4, "time_eps": np.timedelta64(2, "s"), "max_cluster_size": 150}
    model = DBSCAN(0.8, device=device, **settings).fit(X, times=times)
    expected = predict_with_oracle(
        X, queries, 0.8, times=times, query_times=query_times, **settings
    )
    assert_nontrivial(expected)
    assert_array_equal(model.predict(queries, query_times), expected)
    assert_array_equal(model.predict(X, times), model.labels_)
    assert (model.predict(X, times + np.timedelta64(1, "D")) == -1).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_eps_for_each_column(check_against_oracle, metric, dtype):
    X = (generate_visits(column_count=3)[0] * [1, 1e-3, 50]).astype(dtype)
    assert_nontrivial(check_against_oracle(X, [0.5, 4e-4, 30], 4, metric=metric))


@pytest.mark.parametrize("direction", [-np.inf, None, np.inf])
def test_differences_are_divided_and_not_coordinates(check_against_oracle, direction):
    """On this lattice, x / 3 - y / 3 exceeds 1 for many pairs that are 3 apart."""
    X = np.random.default_rng(0).integers(0, 40, (900, 2)) * [3, 7] + 1
    eps = np.array([3.0, 7.0]) if direction is None else np.nextafter([3, 7], direction)
    check_against_oracle(X, eps, 3)


@pytest.mark.slow
def test_the_float64_tree_rounds_quotients_as_division_does(check_against_oracle):
    rng = np.random.default_rng(0)
    for eps in rng.uniform(0.5, 2, (6, 2)):
        # Each group is a pair whose reduced distance is within rounding of 1.
        angles = rng.uniform(0, 7, 400)
        X = np.r_[np.c_[np.cos(angles), np.sin(angles)] * eps, np.zeros((400, 2)), [[1e9, 0]]]
        assert_nontrivial(check_against_oracle(X, eps, 2, groups=np.arange(801) % 400))


def test_predict_with_one_eps_for_each_column(device):
    X = generate_visits()[0] * [1, 100]
    queries = X[np.argsort(X[:, 1])[400:420]] + [0.1, 10]
    model = DBSCAN((0.2, 30), min_samples=4, device=device).fit(X)
    expected = predict_with_oracle(X, queries, (0.2, 30), min_samples=4)
    assert expected.max() >= 0
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize("open_length", [None, np.inf])
def test_an_open_column_does_not_wrap(compute_labels, open_length):
    X = [[0.1, -50], [9.9, -50], [5, -0.1], [5, 9.9], [-4.9, 0.1]]
    assert compute_labels(X, 0.5, 2, boxsize=[10, open_length]) == [0, 0, 1, -1, 1]


@pytest.mark.parametrize("eps", [0.4, [0.2, 0.6, 0.5]])
@pytest.mark.parametrize("offset", [0, -6, 1e4])
def test_a_box_that_is_periodic_on_some_axes(check_against_oracle, eps, offset):
    X = generate_visits(column_count=3)[0] + offset
    assert_nontrivial(check_against_oracle(X, eps, 4, boxsize=[5, np.inf, 7]))


@pytest.mark.parametrize("min_cluster_size", [None, 5])
def test_max_cluster_size_counts_rows(check_against_oracle, min_cluster_size):
    X = generate_visits()[0]
    sizes = np.bincount(check_against_oracle(X, 0.25, 3) + 1)[1:]
    limit = int(np.sort(sizes)[-3])
    settings = {"min_cluster_size": min_cluster_size, "max_cluster_size": limit}
    assert np.bincount(check_against_oracle(X, 0.25, 3, **settings) + 1)[1:].max() == limit


@pytest.mark.slow
def test_other_functions_leave_an_open_column_unwrapped():
    X = generate_visits(300, 3)[0] - 6
    # A period far beyond the data does not wrap it, once the column is shifted to be positive.
    actual, expected = (X, [5, None, 7]), (X + np.array([0, 64, 0]), [5, 1000, 7])
    assert_allclose(*(k_distances(points, 4, boxsize=box) for points, box in (actual, expected)))
    assert_array_equal(
        *(HDBSCAN(boxsize=box).fit_predict(points) for points, box in (actual, expected))
    )
    assert_array_equal(
        *(
            sweep(points, [0.4, 0.8], boxsize=box)["n_clusters"]
            for points, box in (actual, expected)
        )
    )


@pytest.mark.parametrize("is_timestamp", [False, True])
def test_points_on_a_gpu(cupy, is_timestamp):
    """No GPU array holds timestamps, so those stay on the host."""
    X, seconds = generate_visits()
    times, time_eps = cupy.asarray(seconds * 10**9), 2 * 10**9
    if is_timestamp:
        times, time_eps = seconds.astype("M8[s]"), dt.timedelta(seconds=2)
    settings = {"min_samples": 4, "boxsize": [5, None], "max_cluster_size": 100}
    model = DBSCAN([1, 0.5], time_eps=time_eps, **settings).fit(cupy.asarray(X), times=times)
    expected = run_oracle(X, [1, 0.5], times=seconds, time_eps=2, **settings).labels
    assert_nontrivial(expected)
    assert_array_equal(model.labels_.get(), expected)
    assert_array_equal(model.predict(cupy.asarray(X), times).get(), expected)
