import numpy as np
import pandas as pd
import pytest

from dbscan_gpu import dbscan, k_distances, sweep
from tests.oracle import compute_reduced_distances, run_oracle

POINTS = np.random.default_rng(0).random((150, 2))
LATTICE_POINTS = np.random.default_rng(0).integers(0, 22, (150, 2)).astype(float)


def describe_fit(X, eps, settings):
    labels = run_oracle(X, eps, **settings).labels
    sizes = np.bincount(labels[labels >= 0])
    return [eps, len(sizes), (labels == -1).sum(), sizes.max(initial=0)]


@pytest.mark.parametrize(
    ("X", "unit", "settings"),
    [
        (POINTS, 1, {}),
        (POINTS, 1, {"metric": "manhattan", "boxsize": 0.9}),
        (POINTS, 1e5, {"metric": "latlon", "min_samples": 3}),
        (compute_reduced_distances(POINTS, "chebyshev"), 1, {"metric": "precomputed"}),
    ],
)
def test_each_row_of_a_sweep_is_a_separate_fit(X, unit, settings):
    values = [unit * eps for eps in (0.1, 0.001, 0.07, 2.0, 0.07)]
    expected = [describe_fit(X, eps, settings) for eps in values]
    table = pd.DataFrame(sweep(X, values, **settings))
    assert list(table) == ["eps", "n_clusters", "n_noise", "largest"]
    assert table.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("X", "max_eps", "settings"),
    [
        *((LATTICE_POINTS, 6, {"min_samples": count}) for count in (1, 2, 3, 6, 12)),
        (LATTICE_POINTS, 6, {"metric": "manhattan", "boxsize": 17}),
        (np.r_[POINTS - 0.5, np.zeros((3, 2))], 2, {"metric": "cosine", "min_samples": 4}),
        (POINTS, 2e4, {"metric": "latlon"}),
    ],
)
def test_each_row_of_a_long_sweep_equals_a_fit_without_running_one(
    X, max_eps, settings, monkeypatch
):
    # Each k-distance is an exact tie, and the float below it the nearest miss.
    ties = k_distances(X, 4, **{key: settings[key] for key in settings.keys() - {"min_samples"}})
    ties = ties[ties > 0][:15]
    values = np.r_[np.linspace(0, max_eps, 37)[:0:-1], ties, np.nextafter(ties, 0)]
    monkeypatch.delattr("dbscan_gpu.analysis.sweeping.fit_points")
    table = pd.DataFrame(sweep(X, values, **settings))
    assert table.to_numpy().tolist() == [describe_fit(X, eps, settings) for eps in values]


def test_a_long_sweep_in_which_most_rows_are_always_core_equals_the_fits():
    values = np.linspace(*np.quantile(k_distances(POINTS, 5), [0.5, 1]), 40)
    table = pd.DataFrame(sweep(POINTS, values))
    assert table.to_numpy().tolist() == [describe_fit(POINTS, eps, {}) for eps in values]


@pytest.mark.parametrize("min_samples", [4, 8])
def test_a_long_sweep_follows_border_points_that_change_cluster(min_samples):
    X = np.random.default_rng(0).random((3000, 2))
    values = np.linspace(*np.quantile(k_distances(X, min_samples), [0.02, 0.8]), 60)
    table = sweep(X, values, min_samples=min_samples)
    fits = (dbscan(X, eps, min_samples=min_samples)[1] for eps in values)
    assert table["largest"].tolist() == [np.bincount(labels + 1)[1:].max() for labels in fits]


def test_a_sweep_accepts_no_values_or_no_points():
    assert pd.DataFrame(sweep(POINTS, [])).shape == (0, 4)
    assert sweep(np.empty((0, 2)), [1])["n_clusters"].tolist() == [0]


@pytest.mark.parametrize("values", [0.5, [[1]], [1, 0], [np.nan], ["a"]])
def test_invalid_eps_values_are_rejected(values):
    with pytest.raises(ValueError, match="eps_values must"):
        sweep(POINTS, values)


@pytest.mark.parametrize(
    ("settings", "expected_cluster_counts"),
    [({}, [0, 1, 1]), ({"p": 1}, [0, 0, 1]), ({"metric_params": {"w": [1, 0]}}, [1, 1, 1])],
)
def test_a_sweep_takes_p_and_metric_params(settings, expected_cluster_counts):
    table = sweep([[0, 0], [3, 4]], [3, 5, 7], min_samples=2, **settings)
    assert table["n_clusters"].tolist() == expected_cluster_counts
