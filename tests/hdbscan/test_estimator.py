"""HDBSCAN's interface: parameters, prediction, centres, precomputed input and pickles."""

import inspect
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from dbscan_gpu import HDBSCAN, dbscan, k_distances
from dbscan_gpu.errors import ParameterError
from tests.datasets import generate_blobs
from tests.oracle import compute_reduced_distances

POINTS = generate_blobs(np.random.default_rng(0), 200, 2)
TWO_GROUPS = np.c_[[0.0, 1, 2, 10, 11, 12]]


def test_takes_scikit_learns_parameters_in_their_order_with_their_defaults():
    expected, actual = (
        [(name, value.default) for name, value in inspect.signature(cls).parameters.items()]
        for cls in (sklearn.cluster.HDBSCAN, HDBSCAN)
    )
    assert actual[: len(expected)] == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("min_cluster_size", 1),
        ("min_samples", 0),
        ("cluster_selection_epsilon", np.nan),
        ("max_cluster_size", 2.5),
        ("alpha", 0),
        ("cluster_selection_method", "best"),
        ("allow_single_cluster", "yes"),
        ("store_centers", True),
        ("copy", None),
    ],
)
def test_an_invalid_parameter_is_named(name, value):
    with pytest.raises(ParameterError) as caught:
        HDBSCAN(**{name: value}).fit(POINTS)
    assert caught.value.name == name


def test_a_new_point_joins_a_cluster_until_the_distance_of_its_birth():
    model = HDBSCAN(3, 1).fit(TWO_GROUPS)
    assert model.predict([[5.9], [6.1], [-7.9], [-8], [100]]).tolist() == [0, 1, 0, -1, -1]


def test_a_new_point_joins_by_mutual_reachability_rather_than_distance():
    model = HDBSCAN(3, 2).fit(np.c_[[0, 0.1, 0.2, 6, 11, 16, 21]])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert model.predict([[4], [5.3]]).tolist() == [0, 1]


def test_predict_takes_precomputed_distances():
    queries = np.random.default_rng(1).uniform(POINTS.min(0) - 3, POINTS.max(0) + 3, (100, 2))
    expected = HDBSCAN().fit(POINTS).predict(queries)
    assert -1 in expected
    assert len(set(expected.tolist())) > 2
    model = HDBSCAN(metric="precomputed").fit(cdist(POINTS, POINTS))
    assert_array_equal(model.predict(cdist(queries, POINTS)), expected)


def test_the_fit_does_not_follow_later_changes_to_its_input_or_labels():
    X = POINTS.copy()
    model = HDBSCAN().fit(X)
    expected = model.labels_.copy()
    X[:] = model.labels_[:] = 0
    assert_array_equal(model.predict(POINTS), expected)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, csr_array])
def test_predict_takes_each_input_type_and_rejects_another_column_count(convert):
    model = HDBSCAN().fit(convert(POINTS))
    assert_array_equal(model.predict(convert(POINTS)), HDBSCAN().fit_predict(POINTS))
    with pytest.raises(ValueError, match="X has 1 features, but HDBSCAN is expecting 2"):
        model.predict(convert(POINTS[:, :1]))


def test_a_cut_holds_the_core_points_of_dbscan():
    eps = np.median(k_distances(POINTS, 4))
    cores, labels = dbscan(POINTS, eps, min_samples=4)
    actual = HDBSCAN(min_samples=4).fit(POINTS).dbscan_clustering(np.nextafter(eps, 9), 2)
    is_linked_core = np.bincount(labels[cores])[labels[cores]] >= 2
    expected = np.full(len(POINTS), -1)
    linked_cores = cores[is_linked_core]
    expected[linked_cores] = np.unique(labels[linked_cores], return_inverse=True)[1]
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("metric", "boxsize"),
    [("euclidean", None), ("manhattan", 3), ("cosine", None), ("canberra", None)],
)
def test_medoids_minimise_the_weighted_sum_of_distances(metric, boxsize):
    X = generate_blobs(np.random.default_rng(2), 1200, 3)
    model = HDBSCAN(60, 5, metric=metric, boxsize=boxsize, store_centers="medoid").fit(X)
    assert len(model.medoids_) == model.labels_.max() + 1 >= 2
    for label, medoid in enumerate(model.medoids_):
        members, weights = (array[model.labels_ == label] for array in (X, model.probabilities_))
        distances = (
            compute_reduced_distances(members, metric, boxsize)
            if boxsize
            else cdist(members, members, metric)
        )
        assert_array_equal(medoid, members[(distances @ weights).argmin()])


@pytest.mark.parametrize("settings", [{"boxsize": [None, 360]}, {"metric": "latlon"}])
def test_the_centres_of_a_cluster_across_a_boundary_lie_in_it(settings):
    X = np.c_[np.zeros(6), [358, 359, 2, 100, 101, 102]]
    model = HDBSCAN(3, store_centers="both", **settings).fit(X)
    assert_allclose(model.centroids_, [[0, 359.667], [0, 101]], atol=0.001)
    assert model.medoids_.tolist() == [[0, 359], [0, 101]]


def test_sparse_points_have_dense_centres():
    expected, actual = (HDBSCAN(store_centers="both").fit(X) for X in (POINTS, csr_array(POINTS)))
    assert_allclose(actual.centroids_, expected.centroids_)
    assert_array_equal(actual.medoids_, expected.medoids_)
    assert not hasattr(actual.set_params(store_centers=None).fit(POINTS), "centroids_")


def test_missing_distances_separate_clusters():
    distances = cdist(TWO_GROUPS, TWO_GROUPS)
    dense = np.where(distances < 5, distances, np.inf)
    original = dense.copy()
    model = HDBSCAN(3, 2, metric="precomputed", copy=False).fit(dense)
    assert model.labels_.tolist() == model.predict(dense).tolist() == [0, 0, 0, 1, 1, 1]
    assert_array_equal(dense, original)

    sparse = csr_array(np.where(distances < 5, distances, 0))
    with pytest.raises(ValueError, match=r"2 connected components.*max_distance"):
        model.fit(sparse)
    model.set_params(metric_params={"max_distance": 5}).fit(sparse)
    assert model.labels_.tolist() == model.predict(sparse).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.minimum_spanning_tree_[-1, 2] == 5


def test_a_pickle_holds_no_project_class_but_the_estimator():
    model = HDBSCAN(store_centers="both").fit(POINTS)
    data = pickle.dumps(model)
    texts = {value for _, value, _ in pickletools.genops(data) if isinstance(value, str)}
    assert {text for text in texts if "dbscan_gpu" in text} == {"dbscan_gpu.hdbscan_estimator"}
    assert_array_equal(pickle.loads(data).predict(POINTS), model.labels_)


def test_a_pickle_from_a_newer_version_is_rejected(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dbscan_gpu.hdbscan_estimator.STATE_VERSION", 99)
        data = pickle.dumps(HDBSCAN())
    with pytest.raises(pickle.UnpicklingError, match="HDBSCAN has state version 99"):
        pickle.loads(data)


def test_results_have_the_type_of_a_gpu_array(cupy):
    X = np.r_[POINTS, [[np.nan, 0]]]
    expected = HDBSCAN(store_centers="both").fit(X)
    model = HDBSCAN(store_centers="both").fit(cupy.asarray(X))
    for name in ("labels_", "probabilities_", "minimum_spanning_tree_", "centroids_", "medoids_"):
        assert_array_equal(getattr(model, name).get(), getattr(expected, name))
    assert_array_equal(model.predict(cupy.asarray(X)).get(), expected.labels_)
    assert_array_equal(model.dbscan_clustering(0.3).get(), expected.dbscan_clustering(0.3))
    assert isinstance(pickle.loads(pickle.dumps(model)).labels_, np.ndarray)


def test_progress_goes_to_stderr(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then draws each phase, as on a terminal
    HDBSCAN(progress=True).fit(POINTS)
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert all(text in stderr for text in ("spanning tree", "selecting clusters", "100%"))
