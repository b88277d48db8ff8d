"""An estimator that commit 49889c2 fitted on `POINTS` and pickled still works."""

import pickle
from pathlib import Path

import pytest
from sklearn.base import clone

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

# The first cluster is under min_cluster_size, so the pickle holds a renumbering.
POINTS = [[9.0, 0], [9, 1], [0, 0], [0, 1], [0, 2], [5, 5], [20, 0], [20, 1], [21, 1]]
LABELS = [-1, -1, 0, 0, 0, -1, 1, 1, 1]


@pytest.fixture
def model():
    return pickle.loads(Path(__file__).with_name("dbscan_49889c2.pickle").read_bytes())


def test_the_labels_are_restored(model):
    assert model.labels_.tolist() == LABELS


def test_predict_labels_new_and_fitted_points(model):
    assert model.predict([[9, 0.5], [0, 3], [21, 2], [5, 5]]).tolist() == [-1, 0, 1, -1]
    assert model.predict(POINTS).tolist() == LABELS


def test_repr_shows_the_parameters(model):
    assert repr(model) == "DBSCAN(eps=1.5, metric='manhattan', min_cluster_size=3, min_samples=2)"


def test_a_clone_fits_the_same_labels(model):
    assert clone(model).fit_predict(POINTS).tolist() == LABELS


def test_later_parameters_get_their_defaults(model):
    assert (model.time_eps, model.max_cluster_size) == (None, None)
    assert vars(model).keys() == vars(clone(model).fit(POINTS)).keys()


def test_a_migrated_model_is_saved_in_the_current_version(model):
    model.set_params(time_eps=1).fit(POINTS, times=[0, 0, 0, 0, 0, 0, 5, 5, 5])
    restored = pickle.loads(pickle.dumps(model))
    assert restored.predict([[20, 0], [20, 0]], [6, 7]).tolist() == [1, -1]


def test_a_newer_version_is_rejected(model):
    with pytest.raises(pickle.UnpicklingError, match="state version 3, from a newer"):
        clone(model).__setstate__({**model.__getstate__(), "_state_version": 3})
