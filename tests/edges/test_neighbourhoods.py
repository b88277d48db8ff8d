"""Times, one eps for each column and open axes in the edge backend."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, hstack
from scipy.spatial.distance import cdist

from dbscan_gpu import DBSCAN, dbscan
from tests.oracle import predict_with_oracle, run_oracle

RNG = np.random.default_rng(0)
X = RNG.integers(0, 7, (600, 2)) * 1.0
TIMES = RNG.integers(0, 40, len(X))


def pad_sparsely(points):
    """The same distances, in more occupied columns than a dense copy may have."""
    padding = csr_array((np.zeros(len(points)), (range(len(points)), range(len(points)))))
    return hstack([padding, csr_array(points)], "csr")


def compute_manhattan(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


@pytest.mark.parametrize("scale", [1, 0.1, 2**57 + 1])
@pytest.mark.parametrize(
    ("points", "settings"),
    [
        (X, {"metric": "minkowski", "metric_params": {"w": [1, 1]}, "p": 1}),
        (X, {"metric": compute_manhattan}),
        (cdist(X, X, "cityblock"), {"metric": "precomputed"}),
        (pad_sparsely(X), {"metric": "manhattan"}),
    ],
    ids=["minkowski", "callable", "precomputed", "sparse"],
)
def test_fit_and_predict_with_times(points, settings, scale):
    times, query_times = TIMES * scale + (scale > 1) * (TIMES % 2), TIMES[::-1] * scale
    limits = {"min_samples": 5, "time_eps": scale}
    model = DBSCAN(1, **settings, **limits).fit(points, times=times)
    reference = {"metric": "manhattan", "times": times, **limits}
    assert model.labels_.max() > 2
    assert_array_equal(model.labels_, run_oracle(X, 1, **reference).labels)
    expected = predict_with_oracle(X, X, 1, query_times=query_times, **reference)
    assert_array_equal(model.predict(points, query_times), expected)


def test_times_with_groups():
    settings = {"times": TIMES, "time_eps": 4, "groups": np.arange(len(X)) % 3}
    expected = run_oracle(X, 1, metric="manhattan", **settings).labels
    assert_array_equal(dbscan(X, 1, metric=compute_manhattan, **settings)[1], expected)


def test_time_limits_the_pairs_that_are_measured():
    pairs = []
    times = np.arange(1500)
    dbscan(
        np.zeros((1500, 1)), 1, metric=lambda a, b: pairs.append(1) or 0, times=times, time_eps=5
    )
    assert len(pairs) < 1500**2 / 8


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_one_eps_for_each_sparse_column(metric):
    points, eps = X[:60] * [3, 7] + 1, [3, 7]
    points = np.concatenate([points + 40 * copy for copy in range(6)])
    expected = run_oracle(points, eps, metric=metric).labels
    assert expected.max() > 2
    model = DBSCAN([1e-3] * len(points) + eps, metric=metric).fit(pad_sparsely(points))
    assert_array_equal(model.labels_, expected)
    assert_array_equal(model.predict(pad_sparsely(points)), expected)


def test_one_eps_for_each_column_under_minkowski():
    points, eps = RNG.random((500, 2)) * [50, 0.01], np.array([2, 3e-4])
    distances = cdist(points / eps, points / eps, "minkowski", p=3)
    expected = run_oracle(distances, 1, metric="precomputed", min_samples=3).labels
    assert expected.max() > 2
    assert_array_equal(dbscan(points, eps, min_samples=3, p=3)[1], expected)


@pytest.mark.slow
@pytest.mark.parametrize("boxsize", [None, [13, None]])
@pytest.mark.parametrize("has_times", [False, True])
def test_long_integers_with_one_eps_for_each_column(boxsize, has_times):
    """Differences of `step + 1` exceed eps by less than float64 resolves in the coordinates."""
    step = 2**50
    steps, excesses = np.arange(len(X)) // 6, RNG.integers(2, size=len(X))
    points = np.c_[RNG.integers(-6, 7, len(X)), steps * step + excesses]
    settings = {"min_samples": 2, "metric": "chebyshev", "boxsize": boxsize}
    settings |= {"times": TIMES, "time_eps": 20} if has_times else {}
    # The same pairs, in integers that the oracle's float64 holds.
    expected = run_oracle(np.c_[points[:, 0], steps * 8 + excesses], [1, 8], **settings).labels
    assert expected.max() > 2
    assert_array_equal(dbscan(points, [1, step], **settings)[1], expected)
