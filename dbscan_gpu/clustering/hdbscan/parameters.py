"""Validate the parameters that only HDBSCAN has."""

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.scalars import check_count, is_number
from dbscan_gpu.errors import ParameterError
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import MAX_ROWS
from dbscan_gpu_kernels.cpu import SelectionRule


class HierarchySettings(NamedTuple):
    """Validated parameters. `Settings` has those that DBSCAN shares, including `min_samples`."""

    min_cluster_size: int
    alpha: float
    selection_rule: SelectionRule


def check_hierarchy_settings(
    min_cluster_size: Any,
    *,
    alpha: Any = 1.0,
    cluster_selection_method: Any = "eom",
    cluster_selection_epsilon: Any = 0.0,
    allow_single_cluster: Any = False,
    max_cluster_size: Any = None,
) -> HierarchySettings:
    """Return the validated parameters, or raise `ParameterError` for the first invalid one."""
    if not (is_number(min_cluster_size, Integral) and min_cluster_size >= 2):
        raise ParameterError("min_cluster_size", "an integer of at least 2", min_cluster_size)
    if not (is_number(alpha) and 0 < alpha < math.inf):
        raise ParameterError("alpha", "a positive finite number", alpha)
    check_choice("cluster_selection_method", cluster_selection_method, ("eom", "leaf"))
    if max_cluster_size is not None:
        max_cluster_size = check_count("max_cluster_size", max_cluster_size)
    rule = SelectionRule(
        cluster_selection_method == "leaf",
        check_boolean("allow_single_cluster", allow_single_cluster),
        check_distance("cluster_selection_epsilon", cluster_selection_epsilon),
        min(max_cluster_size or MAX_ROWS, MAX_ROWS),
    )
    return HierarchySettings(int(min_cluster_size), float(alpha), rule)


def check_tree_algorithm(algorithm: str, metric: Any, X: Any) -> None:
    """Reject the combinations that scikit-learn's HDBSCAN rejects, with its messages."""
    if algorithm not in ("kd_tree", "ball_tree"):
        return
    from sklearn.neighbors import BallTree, KDTree

    tree = KDTree if algorithm == "kd_tree" else BallTree
    if metric not in tree.valid_metrics:
        reason = (
            f"{metric} is not a valid metric for a {tree.__name__}-based algorithm. "
            "Please select a different metric."
        )
    elif is_sparse(X):
        reason = "Sparse data matrices only support algorithm `brute`."
    else:
        return
    raise ParameterError("algorithm", f"'auto' or 'brute' ({reason})", algorithm)


def check_distance(name: str, value: Any) -> float:
    """Return the parameter `name` as a float of at least 0."""
    if not (is_number(value) and value >= 0):
        raise ParameterError(name, "a number of at least 0", value)
    return float(value)


def check_boolean(name: str, value: Any) -> bool:
    """Return the parameter `name` as a bool."""
    if not isinstance(value, bool | np.bool_):
        raise ParameterError(name, "True or False", value)
    return bool(value)


def check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    """Raise unless the parameter `name` is one of `choices`."""
    if not (isinstance(value, str | None) and value in choices):
        raise ParameterError(name, f"one of {', '.join(map(repr, choices))}", value)
