"""Invalid input raises an error that names the argument and what was received."""

import pickle
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from dbscan_gpu import DBSCAN, dbscan
from dbscan_gpu.errors import DbscanError, InputError, NonFiniteError, ParameterError

VALID_POINTS = np.array([[0.0, 0], [0, 1], [1, 0]])


def fit_estimator(X, sample_weight=None, groups=None, **settings):
    return DBSCAN(**settings).fit(X, sample_weight=sample_weight, groups=groups)


@pytest.fixture(params=[dbscan, fit_estimator])
def fit(request):
    return request.param


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("eps", value) for value in (0, -1.5, np.nan, np.inf, 1e-151, 1e151, "1", None, True)),
        *(("min_samples", value) for value in (0, -3, 2.5, "5", None)),
        *(("boxsize", value) for value in (0, -1, np.nan, -np.inf, [1, 2, 3], [1, 0])),
        ("min_cluster_size", 0),
        ("min_cluster_size", 1.5),
        ("metric", "euclidian"),
        ("metric", 3),
        ("metric_params", [1]),
        ("algorithm", "fast"),
        ("leaf_size", 0),
        ("p", -1),
        ("n_jobs", 0),
        ("n_jobs", 1.5),
        ("progress", "yes"),
    ],
)
def test_an_invalid_parameter_is_named_with_its_value(fit, name, value):
    with pytest.raises(ParameterError, match=f"^{name} must be") as caught:
        fit(VALID_POINTS, **{name: value})
    assert str(caught.value).endswith(f"got {value!r}")
    assert caught.value.name == name
    assert caught.value.received is value


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([1.0, 2.0], r"X must be 2-D.*\(2,\).*reshape\(-1, 1\)"),
        (np.zeros((2, 2, 2)), r"X must be 2-D.*\(2, 2, 2\)"),
        (None, r"X must be 2-D.*\(\)"),
        (np.zeros((3, 0)), "X has 0 feature"),
        ([[1, 2], [3]], "X must have rows of equal length"),
        ([["1", "2"]], "X must hold real numbers; got text"),
        (pd.DataFrame({"x": [1, 2], "name": ["7", "8"]}), "got '7' in row 0"),
        (pd.DataFrame({"x": [1.5, 2], "y": pd.array([1, None], "Int64")}), "row 1"),
        ([[1, 2], [None, 3]], "first in row 1"),
        ([[1], [10**400]], "row 1, which is too large"),
        (VALID_POINTS + 1j, "X must hold real numbers; got dtype complex128"),
        (sparse.csr_array(VALID_POINTS + 1j), "X must hold real numbers; got dtype complex128"),
        (np.zeros((2, 1), "datetime64[s]"), "got dtype datetime64.*astype"),
        (pl.DataFrame({"x": [0.5], "t": [datetime(2020, 1, 1)]}), "got Datetime.* in column 't'"),
        (pl.DataFrame({"x": [1], "t": [date(2020, 1, 1)]}), "got Date in column 't'"),
        (pl.DataFrame({"x": [1], "t": [timedelta(1)]}), "got Duration.* in column 't'"),
        (pd.DataFrame({"x": [0.5], "t": [datetime(2020, 1, 1)]}), "got Timestamp.*Convert times"),
        (pa.table({"x": [0.5], "t": [date(2020, 1, 1)]}), "X has columns of incompatible types"),
        ([[0.5, np.datetime64(5, "ns")]], "X must hold real numbers.*Convert times"),
        (np.zeros((2, 1), "f8,f8"), "Stack the fields"),
        (np.ma.masked_equal(VALID_POINTS, 1), "X has masked values, first in row 1"),
        (sparse.csr_array([[0, 0], [1, 1], [0, np.inf]]), "first in row 2"),
        (np.broadcast_to(0.0, (2**31, 3)), "at most 2,147,479,552 rows; got 2,147,483,648"),
    ],
)
def test_invalid_points_are_rejected_with_the_cause(fit, X, message):
    with pytest.raises(InputError, match=message):
        fit(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_weight": [1, 2]}, r"sample_weight .* shape \(3,\); got shape \(2,\)"),
        ({"sample_weight": np.ones((3, 1))}, r"sample_weight .* got shape \(3, 1\)"),
        ({"sample_weight": [1, np.nan, 1]}, "sample_weight contains NaN.*row 1"),
        ({"sample_weight": ["a", "b", "c"]}, "sample_weight must hold real numbers"),
        ({"sample_weight": [0, 0, 0]}, "all weights zero"),
        ({"sample_weight": [1e300, -1, 1]}, "sample_weight is too large"),
        ({"sample_weight": [2e9, -0.1, 1e12]}, "sample_weight is too large"),
        ({"sample_weight": [2**62, 2**62, -1]}, "sample_weight is too large"),
        ({"groups": [1, 2]}, r"groups .* shape \(3,\); got shape \(2,\)"),
        ({"groups": np.array([1, 1, np.nan])}, "groups has a missing value, first in row 2"),
        ({"groups": ["a", None, "b"]}, "groups has a missing value, first in row 1"),
        ({"groups": pd.array(["a", None, "b"], "string")}, "groups has a missing value.*row 1"),
        ({"groups": [{}, {}, {}]}, "groups must hold numbers or text"),
        (
            {"boxsize": 5, "metric": "cosine"},
            "metric must be one of .* when boxsize is set; got 'cosine'",
        ),
        (
            {"boxsize": 5, "metric": "minkowski", "p": 3},
            "metric must be one of .* when boxsize is set",
        ),
        ({"metric": "minkowski", "p": 0}, "p must be"),
        ({"metric": "seuclidean"}, "metric_params must be a dict with 'V'"),
        ({"metric": "cosine", "metric_params": {"w": 1}}, "metric_params must be without .w."),
        ({"metric": "precomputed"}, r"square matrix; got shape \(3, 2\)"),
    ],
)
def test_invalid_options_are_rejected_with_the_cause(fit, settings, message):
    with pytest.raises(DbscanError, match=message):
        fit(VALID_POINTS, **settings)


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ([[60, 10]], {"metric": "haversine"}, "got 60.0 in row 0.*metric='latlon'"),
        ([[0, 0], [-122, 37]], {"metric": "latlon"}, "got -122.0 in row 1.*latitude, then"),
        ([[0, 0, 0]], {"metric": "latlon"}, "2 columns.*got 3"),
        ([[0, 1], [-1, 0]], {"metric": "precomputed"}, "negative one in row 1"),
        (sparse.csr_array([[0, 1], [-1, 0]]), {"metric": "precomputed"}, "negative one in row 1"),
        ([[0, 1], [np.nan, 0]], {"metric": "precomputed"}, "first in row 1"),
        ([[0, 1], [np.nan, 0]], {"metric": "canberra"}, "first in row 1"),
        (sparse.csr_array(VALID_POINTS), {"metric": "latlon"}, "for sparse X; got 'latlon'"),
        (sparse.csr_array(VALID_POINTS), {"boxsize": 3}, "boxsize must be None for sparse X"),
    ],
)
def test_points_incompatible_with_the_metric_are_rejected(fit, X, settings, message):
    with pytest.raises(DbscanError, match=message):
        fit(X, **settings)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"X": [[0], [np.nan], [0]]}, "X"),
        ({"X": np.array([[0], ["{}"], [0]], object)}, "X"),
        ({"X": [[0, 0], [91, 0], [0, 0]], "metric": "latlon"}, "X"),
        ({"sample_weight": [1, np.inf, 1]}, "sample_weight"),
        ({"groups": ["a", None, "b"]}, "groups"),
    ],
)
def test_an_input_error_has_a_row_index_that_can_be_offset(arguments, name):
    with pytest.raises(InputError) as caught:
        dbscan(**{"X": VALID_POINTS} | arguments)
    assert (caught.value.name, caught.value.row_index) == (name, 1)
    offset_error = caught.value.offset_row_index(40)
    assert (type(offset_error), offset_error.row_index) == (caught.type, 41)
    assert str(offset_error) == str(caught.value).replace("in row 1", "in row 41")


@pytest.mark.parametrize(
    "error",
    [ParameterError("eps", "positive", -1), InputError("bad", "X", 3), NonFiniteError(7, "groups")],
)
def test_an_error_is_a_value_error_and_pickles_with_its_fields(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, ValueError)
    assert (type(copy), vars(copy), str(copy)) == (type(error), vars(error), str(error))


def test_numpy_scalars_are_numbers():
    actual = dbscan(
        VALID_POINTS, np.float32(1), min_samples=np.uint8(3), n_jobs=np.int64(1), p=np.int8(1)
    )
    assert actual[1].tolist() == [0, 0, 0]


class RecursiveSequence:
    """Every item is another sequence, as in a laspy.LasData."""

    access_count = 0

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.access_count += 1
        return [self][index]


@pytest.mark.parametrize("wrap_in_list", [False, True])
@pytest.mark.parametrize("name", ["X", "sample_weight", "groups"])
def test_an_object_that_is_not_array_like_is_rejected_without_iteration(fit, name, wrap_in_list):
    sequence = RecursiveSequence()
    with pytest.raises(ValueError, match=f"{name} must be an array"):
        fit(**{"X": VALID_POINTS, name: [sequence] if wrap_in_list else sequence})
    assert sequence.access_count < 10
