"""K-d splitting keeps near points in the same leaves, which no label reveals."""

import numpy as np
import pytest

from bench.shapes import SHAPE_BUILDERS
from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu import CpuBackend


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_leaf_rows(X):
    return CpuBackend(1).build_index(Space(X, Norm.EUCLIDEAN, 0.25)).rows.reshape(-1, 16)


def test_columns_that_vary_only_by_outliers_are_rarely_split(rng):
    X = rng.normal(0, 0.01, (4096, 9)) + 100 * (rng.random((4096, 9)) < 0.03)
    X[:, 0] = rng.uniform(0, 256, 4096)
    assert np.median(np.ptp(X[get_leaf_rows(X), 0], axis=1)) < 6


def test_ties_are_broken_by_a_second_column(rng):
    X = np.zeros((32, 9))
    X[:, 0], X[:, 1] = rng.permutation([0] * 8 + [100] * 16 + [200] * 8), rng.random(32)
    first, second = (leaf[leaf[:, 0] == 100, 1] for leaf in X[get_leaf_rows(X)])
    assert first.max() < second.min()


def test_clusters_that_no_single_column_separates_share_leaves(rng):
    cluster_ids = rng.permutation(1024) % 2
    X = rng.normal(size=(1024, 40)) + 1.5 * cluster_ids[:, None]
    assert (np.ptp(cluster_ids[get_leaf_rows(X)], axis=1) == 0).mean() > 0.95


def test_few_leaves_span_the_gap_between_two_tilted_planes():
    plane_ids = get_leaf_rows(SHAPE_BUILDERS["sheets-8d"](40_000).points) % 2
    assert (np.ptp(plane_ids, axis=1) > 0).mean() < 0.02
