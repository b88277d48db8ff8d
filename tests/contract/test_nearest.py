"""Nearest neighbours and the spanning tree equal the oracle's, bit for bit, on every device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dbscan_gpu import k_distances
from dbscan_gpu.parameters import check_settings
from dbscan_gpu.search.nearest import find_nearest_neighbours
from dbscan_gpu.search.spanning_tree import build_spanning_tree
from tests.tree_oracle import build_expected_tree, compute_lengths, find_expected_neighbours

slow = pytest.mark.slow


def generate_normal_points(column_count, row_count=150):
    return np.random.default_rng(column_count).normal(size=(row_count, column_count))


def generate_near_ties(column_count, row_count=150):
    """Steps of 0.1, so that equal distances differ in their last bits; also some duplicates."""
    rng = np.random.default_rng(column_count)
    X = rng.integers(0, 7 if column_count < 4 else 3, (row_count, column_count)) * 0.1 + 0.3
    return rng.permutation(np.r_[X, X[:10], np.tile(X[:2], (9, 1))])


@pytest.fixture
def check_searches(device):
    """A function of `(X, k, alpha, ...)` that compares all three searches with the oracle."""

    def compare_with_oracle(X, k, alpha=1.0, **parameters):
        settings = check_settings(1, device=device, **parameters)
        lengths = compute_lengths(X, **parameters)
        tree, expected = (
            build_spanning_tree(X, settings, k, alpha),
            build_expected_tree(lengths, k, alpha),
        )
        assert_array_equal(k_distances(X, k, device=device, **parameters), expected[3])
        for field, values in zip(tree._fields, expected, strict=False):
            assert_array_equal(getattr(tree, field), values, field)
        assert tree.device.startswith(device)

        query_count = len(X) // 3
        for actual, matrix in (
            (find_nearest_neighbours(X, settings, k), lengths),
            (
                find_nearest_neighbours(X[query_count:], settings, k, queries=X[:query_count]),
                lengths[:query_count, query_count:],
            ),
        ):
            for array, values in zip(actual, find_expected_neighbours(matrix, k), strict=True):
                assert_array_equal(array[:, : values.shape[1]], values)

    return compare_with_oracle


@pytest.mark.parametrize("generate_points", [generate_normal_points, generate_near_ties])
@pytest.mark.parametrize(
    ("k", "alpha"), [(1, 1.0), (2, 1.0), (5, 1.0), (5, 0.3), (3, 1.7), (4, 50.0), (40, 1.0)]
)
def test_euclidean_points(check_searches, generate_points, k, alpha):
    check_searches(generate_points(3), k, alpha)


@slow
@pytest.mark.parametrize("generate_points", [generate_normal_points, generate_near_ties])
@pytest.mark.parametrize(
    ("metric", "column_count"),
    [
        *(("euclidean", count) for count in (1, 2, 5, 13, 70)),
        *(("cosine", count) for count in (2, 3, 13)),
        *((metric, count) for metric in ("manhattan", "chebyshev") for count in (5, 40)),
        ("sqeuclidean", 3),
    ],
)
def test_each_metric_and_column_count(check_searches, generate_points, metric, column_count):
    check_searches(generate_points(column_count), 4, metric=metric)


@slow
@pytest.mark.parametrize("generate_points", [generate_normal_points, generate_near_ties])
@pytest.mark.parametrize("boxsize", [0.7, [1.0, 0.4, 30.0]])
def test_distances_wrap_around_a_box(check_searches, generate_points, boxsize):
    check_searches(generate_points(3), 6, boxsize=boxsize)


@pytest.mark.parametrize(("metric", "k"), [("latlon", 3), ("haversine", 1), ("latlon", 120)])
def test_the_sphere_up_to_antipodes(check_searches, metric, k):
    X = np.random.default_rng(0).integers([-9, -18], [10, 18], (60, 2)) * 10.0
    X = np.r_[X, X * [-1, 1] + [0, 180]]
    check_searches(X if metric == "latlon" else np.radians(X), k, metric=metric)


@pytest.mark.parametrize(("k", "alpha"), [(1, 1.0), (2, 2.0), (4, 1.0), (9, 0.5), (22, 1.0)])
def test_a_zero_row_is_at_cosine_distance_one_from_all(check_searches, k, alpha):
    X = generate_normal_points(3, 22)
    X[[2, 9, 10, 20]] = 0
    check_searches(X, k, alpha, metric="cosine")


@slow
@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X.astype(np.float32),
        lambda X: X + 1.7e9,
        lambda X: X * 1e-140,
        lambda X: X * 1e-160,
        lambda X: X * 1e140,
        lambda X: np.rint(X * 2).astype(np.int8),
        lambda X: np.r_[X, X[:7] * 3e38],
        lambda X: np.r_[X, X[:7] * 1e300],
        lambda X: np.r_[X * 1e-6, X * 1e-6 + 50, X],
        lambda X: np.r_[X * 1e-9 - 50, X * 1e-9 + 50],
    ],
)
def test_extreme_scales_and_types(check_searches, transform):
    check_searches(transform(generate_normal_points(3)), 4)


@slow
def test_sums_that_differ_only_by_rounding_keep_their_order(check_searches):
    rng = np.random.default_rng(0)
    X = np.r_[np.zeros((1, 24)), rng.permuted(np.tile(rng.random(24), (60, 1)), axis=1)]
    for k in (2, 30):
        check_searches(X, k, metric="sqeuclidean")


@slow
@pytest.mark.parametrize("k", [1, 300])
def test_several_tree_levels_and_separate_clusters(check_searches, k):
    rng = np.random.default_rng(0)
    centres = rng.integers(0, 3, (1100, 3)) * 4
    check_searches(np.round(centres + rng.normal(size=centres.shape) * centres[:, :1] / 9, 1), k)


@pytest.mark.parametrize("row_count", [3, 16, 17, 33])
def test_few_rows_and_identical_rows(check_searches, row_count):
    check_searches(generate_normal_points(3, row_count), 2)
    check_searches(np.ones((row_count, 3)), 3)


def test_with_fewer_rows_than_min_samples_every_weight_is_infinite(device):
    settings = check_settings(1, device=device)
    tree = build_spanning_tree(generate_normal_points(3, 3), settings, 4)
    assert [array.tolist() for array in tree[:4]] == [[0, 0], [1, 2], [np.inf] * 2, [np.inf] * 3]
    assert len(build_spanning_tree(np.ones((1, 3)), settings, 1).weights) == 0
