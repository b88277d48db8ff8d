import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array

from dbscan_gpu import dbscan, k_distances
from tests.oracle import compute_adjacency


def assert_distances_minimal(X, k, **settings):
    """Each sampled point is core at its distance, and is not one rounding step below."""
    distances = k_distances(X, k, **settings)
    values = np.unique(distances[(distances > 1e-150) & (distances < 1e150)])
    assert len(values)
    for value in values[np.linspace(0, len(values) - 1, min(len(values), 12)).astype(int)]:
        for eps in (value, np.nextafter(value, 0)):
            is_core = compute_adjacency(X, eps, **settings).sum(axis=1) >= k
            np.testing.assert_array_equal(distances <= eps, is_core)


def generate_normal_points(column_count, row_count=100):
    return np.random.default_rng(column_count).normal(size=(row_count, column_count))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_a_point_is_core_exactly_from_its_distance(metric):
    assert_distances_minimal(generate_normal_points(3), 5, metric=metric)


@pytest.mark.parametrize("k", [3, 100])
@pytest.mark.parametrize("metric", ["latlon", "haversine"])
def test_distances_on_the_sphere_are_exact_up_to_antipodes(metric, k):
    X = np.random.default_rng(0).uniform([-90, -180], [90, 180], (50, 2))
    X = np.r_[X, X * [-1, 1] + [0, 180]]
    assert_distances_minimal(X if metric == "latlon" else np.radians(X), k, metric=metric)


@pytest.mark.parametrize("column_count", [3, 12, 80])
def test_distances_agree_with_the_fit_on_several_threads(column_count):
    X = generate_normal_points(column_count, 3000)
    distances = k_distances(X, 7, n_jobs=2)
    eps = np.sort(distances)[1500]
    for value in (eps, np.nextafter(eps, 0)):
        cores = dbscan(X, value, min_samples=7)[0]
        np.testing.assert_array_equal(np.flatnonzero(distances <= value), cores)


def test_long_integers_keep_their_differences():
    times = 1_700_000_000 * 10**9 + np.array([[0], [10], [100], [113]])
    assert k_distances(times, 2).tolist() == [10, 10, 13, 13]
    assert k_distances(np.r_[times, [[0]]], 2).tolist() == [10, 10, 13, 13, 1.7e18]


def test_k_ranges_from_one_to_beyond_the_row_count():
    X = [[0], [0], [3]]
    actual = [k_distances(X, k).tolist() for k in (1, 2, 3, 4)]
    assert actual == [[0, 0, 0], [0, 0, 3], [3, 3, 3], [np.inf] * 3]
    assert k_distances(np.empty((0, 2)), 3).shape == (0,)
    assert k_distances(np.zeros((3, 2)), 2, metric="cosine").tolist() == [1, 1, 1]


def test_memory_does_not_grow_with_k():
    X = generate_normal_points(2, 2500)
    k_distances(X, 1000)
    tracemalloc.start()
    k_distances(X, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 1000 * 8 / 10


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        ([[0], [1]], {"k": 0}, "k must be an integer of at least 1; got 0"),
        ([[0], [np.nan]], {"k": 1}, "first in row 1"),
        ([[0], [np.inf]], {"k": 2, "boxsize": 3}, "first in row 1"),
        ([0, 1], {"k": 1}, "X must be 2-D"),
        ([[0]], {"k": 1, "metric": "hamming"}, "metric must be one of euclidean.*'hamming'"),
        (csr_array(np.eye(2)), {"k": 1}, "X must be dense"),
    ],
)
def test_invalid_input_is_rejected_with_the_cause(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        k_distances(X, **arguments)
