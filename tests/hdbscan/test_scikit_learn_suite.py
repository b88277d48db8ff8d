"""scikit-learn's estimator checks and its own HDBSCAN tests, run against our class."""

import importlib.util

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dbscan_gpu import HDBSCAN
from dbscan_gpu.errors import InputError

EXCLUDED_TESTS = {
    "test_labelling_distinct": "it calls scikit-learn's private functions",
    "test_labelling_thresholding": "it calls scikit-learn's private functions",
    "test_hdbscan_precomputed_copy": "it requires copy=False to overwrite X",
}

# A private copy of the module, so that replacing its names touches nothing else.
_spec = importlib.util.find_spec("sklearn.cluster.tests.test_hdbscan")
_suite = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_suite)
_suite.HDBSCAN = HDBSCAN

globals().update(
    {
        name: test
        for name, test in vars(_suite).items()
        if name.startswith("test_") and name not in EXCLUDED_TESTS
    }
)


@pytest.fixture(autouse=True)
def expect_invalid_latitudes(request):
    if request.node.name == "test_hdbscan_algorithms[haversine-ball_tree]":
        reason = "it passes latitudes beyond the poles, which this library rejects"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=InputError, strict=True))


def test_the_imported_tests_call_this_library():
    assert globals()["test_outlier_data"].__globals__["HDBSCAN"] is HDBSCAN


@parametrize_with_checks([HDBSCAN()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
