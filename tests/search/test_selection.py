"""The search method for each kind of query and input."""

import numpy as np
import pytest
from scipy import sparse

from dbscan_gpu.parameters import check_settings
from dbscan_gpu.search.selection import QueryKind, SearchMethod, select_search

DENSE = np.eye(3)
LONG_INTEGERS = np.arange(2000)[:, None] * (10**13 + 1)


@pytest.mark.parametrize("query_kind", [QueryKind.FIT, QueryKind.PREDICT])
@pytest.mark.parametrize(
    ("points", "parameters", "expected"),
    [
        (DENSE, {"metric": "cosine"}, SearchMethod.TREE),
        (DENSE, {"metric": "minkowski", "p": 3}, SearchMethod.EDGES),
        (DENSE, {"metric": "precomputed"}, SearchMethod.EDGES),
        (sparse.csr_array(DENSE), {}, SearchMethod.TREE),
        (sparse.eye_array(300, format="csr"), {}, SearchMethod.EDGES),
    ],
)
def test_fit_and_predict_select_the_same_method(query_kind, points, parameters, expected):
    targets = points if query_kind is QueryKind.PREDICT else None
    settings = check_settings(1, device="cpu", **parameters)
    assert select_search(points, settings, query_kind, targets=targets).method is expected


@pytest.mark.parametrize("query_kind", [QueryKind.FIT, QueryKind.PARTITION_FIT])
def test_rounded_integers_get_eps_bounds_unless_a_weight_is_negative(query_kind):
    settings = check_settings(1e13)
    plan = select_search(LONG_INTEGERS, settings, query_kind)
    assert plan.method is SearchMethod.TREE
    assert plan.rounding.eps_bounds[0] < 1e13 < plan.rounding.eps_bounds[1]
    plan = select_search(LONG_INTEGERS, settings, query_kind, has_negative_weights=True)
    assert plan.method is SearchMethod.EDGES


@pytest.mark.parametrize(
    ("points", "expected"), [(np.eye(65), SearchMethod.TREE), (LONG_INTEGERS, SearchMethod.EDGES)]
)
def test_nearest_neighbours_use_the_tree_unless_float64_rounds_the_points(points, expected):
    assert select_search(points, check_settings(1e13), QueryKind.NEAREST).method is expected
