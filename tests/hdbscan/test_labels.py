"""HDBSCAN's labels and probabilities, against worked cases, the oracle and scikit-learn."""

from itertools import permutations

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from dbscan_gpu import HDBSCAN
from tests.datasets import generate_blobs
from tests.hdbscan.oracle import run_hdbscan_oracle
from tests.oracle import compute_reduced_distances


def fit_column(values, min_cluster_size, min_samples=None, **settings):
    return HDBSCAN(min_cluster_size, min_samples, **settings).fit(np.c_[values].astype(float))


def draw_settings(rng):
    return {
        "min_cluster_size": int(rng.integers(2, 9)),
        "min_samples": int(rng.integers(1, 6)),
        "alpha": rng.choice([1, 1, 0.5, 2]),
        "cluster_selection_method": rng.choice(["eom", "eom", "leaf"]),
        "cluster_selection_epsilon": rng.choice([0, 0, 0, 1, 2, 3.5]),
        "max_cluster_size": rng.choice([None, None, 6, 20]),
        "allow_single_cluster": rng.random() < 0.3,
    }


@pytest.mark.parametrize(
    ("values", "sizes", "settings", "expected"),
    [
        ([0, 1, 2, 5, 8, 9, 10], (3, 1), {}, [0, 0, 0, -1, 1, 1, 1]),
        ([0, 0, 0, 1, 9, 9, 9], (3,), {}, [0, 0, 0, 0, 1, 1, 1]),
        ([7] * 4, (2,), {}, [-1] * 4),
        ([7] * 4, (2,), {"cluster_selection_method": "leaf"}, [-1] * 4),
        ([7] * 4, (2,), {"allow_single_cluster": True}, [0] * 4),
        (
            [7] * 4,
            (2,),
            {"allow_single_cluster": True, "cluster_selection_method": "leaf"},
            [0] * 4,
        ),
        ([7] * 4, (5, 1), {"allow_single_cluster": True}, [-1] * 4),
        ([0, 1, 4, 5, 50, 51], (2, 1), {"cluster_selection_epsilon": 2.9}, [0, 0, 1, 1, 2, 2]),
        ([0, 1, 4, 5, 50, 51], (2, 1), {"cluster_selection_epsilon": 6}, [0, 0, 0, 0, 1, 1]),
        ([0, 1, 10, 11], (2, 2), {}, [0, 0, 1, 1]),
        ([0, 1, 10, 11], (2, 3), {}, [-1] * 4),
    ],
)
def test_worked_cases(values, sizes, settings, expected):
    model = fit_column(values, *sizes, **settings)
    assert model.labels_.tolist() == expected
    assert ((model.probabilities_ >= 0) & (model.probabilities_ <= 1)).all()


def test_a_point_between_two_clusters_is_noise_in_any_row_order():
    values = np.array([0, 1, 2, 5, 8, 9, 10])
    for order in list(permutations(range(7)))[::41]:
        shuffled = values[list(order)]
        labels = fit_column(shuffled, 3, 1).labels_
        clusters = {frozenset(shuffled[labels == label].tolist()) for label in (0, 1)}
        assert clusters == {frozenset({0, 1, 2}), frozenset({8, 9, 10})}
        assert shuffled[labels == -1].tolist() == [5]


def test_non_finite_rows_have_their_own_labels():
    model = fit_column([np.nan, 0, 1, np.inf, 10, 11], 2, store_centers="centroid")
    assert model.labels_.tolist() == [-3, 0, 0, -2, 1, 1]
    assert_array_equal(model.probabilities_, [np.nan, 1, 1, 0, 1, 1])
    assert model.centroids_.tolist() == [[0.5], [10.5]]
    assert model.minimum_spanning_tree_.tolist() == [[1, 2, 1], [4, 5, 1], [2, 4, 9]]
    assert model.dbscan_clustering(2, 2).tolist() == [-3, 0, 0, -2, 1, 1]
    assert model.predict([[np.inf], [10.5], [np.nan]]).tolist() == [-2, 1, -3]


@pytest.mark.parametrize("seed", range(6))
def test_lattice_points_with_many_ties_match_the_oracle(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        X = rng.integers(0, rng.integers(4, 30), (rng.integers(5, 60), 2)).astype(float)
        settings = draw_settings(rng)
        expected = run_hdbscan_oracle(compute_reduced_distances(X, "manhattan"), **settings)
        model = HDBSCAN(metric="manhattan", **settings).fit(X)
        assert_array_equal(model.labels_, expected.labels, str(settings))
        assert_allclose(model.probabilities_, expected.probabilities)
        assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("metric", "boxsize"), [("euclidean", None), ("manhattan", 3), ("canberra", None)]
)
def test_blobs_match_the_oracle(metric, boxsize):
    X = generate_blobs(np.random.default_rng(0), 120, 3)
    distances = compute_reduced_distances(X, metric, boxsize) if boxsize else cdist(X, X, metric)
    expected = run_hdbscan_oracle(distances, 6, 3)
    assert expected.labels.max() >= 1
    for model in (
        HDBSCAN(6, 3, metric=metric, boxsize=boxsize).fit(X),
        HDBSCAN(6, 3, metric="precomputed").fit(distances),
    ):
        assert_array_equal(model.labels_, expected.labels)
        assert_allclose(model.probabilities_, expected.probabilities)


@pytest.mark.parametrize("seed", range(20))
def test_without_ties_the_fit_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X = generate_blobs(rng, 150, 2) * 10
    # With min_samples above 2, one core distance is the weight of several edges.
    settings = draw_settings(rng) | {"min_samples": 1, "store_centers": "both"}
    settings["cluster_selection_epsilon"] = 0  # scikit-learn 1.10 raises TypeError when it merges
    expected = sklearn.cluster.HDBSCAN(algorithm="kd_tree", **settings).fit(X)
    actual = HDBSCAN(**settings).fit(X)
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    assert_allclose(actual.probabilities_, expected.probabilities_)
    first_rows = [np.argmax(actual.labels_ == label) for label in range(len(actual.centroids_))]
    assert_allclose(actual.centroids_, expected.centroids_[expected.labels_[first_rows]])
    assert adjusted_rand_score(actual.dbscan_clustering(2), expected.dbscan_clustering(2)) == 1


@pytest.mark.slow
def test_a_deep_hierarchy_needs_no_recursion():
    # Each gap is wider than the last, so the pairs split off one at a time.
    starts = np.cumsum(np.linspace(10, 20, 3000))
    model = fit_column(np.c_[starts, starts + 1].ravel(), 2, 1, cluster_selection_method="leaf")
    assert_array_equal(model.labels_, np.arange(6000) // 2)


def test_every_device_gives_the_same_fit(device):
    X = generate_blobs(np.random.default_rng(1), 150, 3)
    model = HDBSCAN(device=device).fit(X)
    assert model.device_.startswith(device)
    assert_array_equal(model.labels_, run_hdbscan_oracle(cdist(X, X)).labels)
