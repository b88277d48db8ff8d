import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from dbscan_gpu.parameters import check_settings
from dbscan_gpu.search.nearest import compute_k_distances, find_nearest_neighbours
from dbscan_gpu.search.spanning_tree import build_spanning_tree
from tests.tree_oracle import build_expected_tree, compute_lengths, find_expected_neighbours

LATTICE = np.random.default_rng(0).integers(0, 4, (40, 3)).astype(float)


def assert_matches_lengths(points, lengths, k=4, alpha=1.0, **parameters):
    settings = check_settings(1, **parameters)
    tree = build_spanning_tree(points, settings, k, alpha)
    for actual, expected in zip(tree[:4], build_expected_tree(lengths, k, alpha), strict=True):
        assert_array_equal(actual, expected)
    assert_array_equal(compute_k_distances(points, settings, k), tree.core_distances)
    distances, rows = find_nearest_neighbours(points, settings, k)
    expected_distances, expected_rows = find_expected_neighbours(lengths, k)
    assert_array_equal(distances, expected_distances)
    assert_array_equal(rows, np.where(distances < np.inf, expected_rows, -1))


@pytest.mark.parametrize("alpha", [1.0, 0.7])
@pytest.mark.parametrize("metric", ["hamming", "canberra"])
def test_named_metrics_match_the_oracle(metric, alpha):
    assert_matches_lengths(LATTICE, cdist(LATTICE, LATTICE, metric), alpha=alpha, metric=metric)


def test_either_direction_of_an_asymmetric_distance_links_a_pair():
    def compute_distance(a, b):
        return np.abs(a - b).sum() + (a[0] > b[0])

    lengths = cdist(LATTICE, LATTICE, compute_distance)
    assert_matches_lengths(LATTICE, lengths, metric=compute_distance)
    assert_matches_lengths(lengths + 9 * np.eye(40), lengths, metric="precomputed")


@pytest.mark.parametrize("k", [1, 3])
def test_missing_entries_of_a_sparse_matrix_are_infinite(k):
    lengths = cdist(LATTICE, LATTICE)
    is_stored = lengths <= 1
    graph = csr_array((lengths[is_stored], np.nonzero(is_stored)), lengths.shape)
    assert_matches_lengths(graph, np.where(is_stored, lengths, np.inf), k, metric="precomputed")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_points_give_the_result_of_dense_ones(metric):
    rng = np.random.default_rng(1)
    X = rng.random((50, 600)) * (rng.random((50, 600)) < 0.03)
    X[[3, 20]] = 0
    assert_matches_lengths(csr_array(X), compute_lengths(X, metric), metric=metric)


def test_long_integers_keep_their_differences():
    offsets = np.array([0, 3, 4, 2**60, 2**60 + 1, 2**60 + 7])
    lengths = np.abs(offsets[:, None] - offsets).astype(float)
    assert_matches_lengths(offsets[:, None], lengths, 2, metric="manhattan")
    settings = check_settings(1, metric="minkowski", p=3)
    assert_allclose(compute_k_distances(offsets[:, None], settings, 2), [3, 1, 1, 1, 1, 6])


@pytest.mark.parametrize("metric", ["hamming", "precomputed"])
def test_queries_are_searched_against_the_points(metric):
    lengths = cdist(LATTICE, LATTICE[:30], "hamming")
    points, queries = np.split(lengths if metric == "precomputed" else LATTICE, [30])
    settings = check_settings(1, metric=metric)
    distances, rows = find_nearest_neighbours(points, settings, 32, queries=queries)
    assert_array_equal(
        (distances[:, :30], rows[:, :30]), find_expected_neighbours(lengths[30:], 30)
    )
    assert (distances[:, 30:] == np.inf).all()
    assert (rows[:, 30:] == -1).all()
