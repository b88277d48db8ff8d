"""Build the edge backend's search for a `SearchPlan`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.validation import convert_to_numbers
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu.metrics.spec import EdgeMethod, Geometry, MetricSpec
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.long_integers import build_integer_distances
from dbscan_gpu.search.preparation import check_distance_matrix
from dbscan_gpu.search.selection import SearchPlan
from dbscan_gpu_kernels import edges
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import Array, TimeWindow


def build_fit_search(plan: SearchPlan, groups: Array | None) -> edges.EdgeSearch:
    """The search among `plan.points`, within the host array of group codes `groups`."""
    points, metric, window = plan.points, plan.settings.metric, _get_host_window(plan)
    if metric.geometry is Geometry.PRECOMPUTED:
        if points.shape[0] != points.shape[1]:
            message = "with metric='precomputed', X must be a square matrix"
            raise InputError(f"{message}; got shape {points.shape}", "X")
        search = edges.build_precomputed_search(check_distance_matrix(points), plan.settings.eps)
        return edges.filter_by_time(search, window.times, *window) if window else search
    if metric.edge_method is EdgeMethod.MAHALANOBIS and not metric.parameters:
        metric = replace(metric, parameters={"V": np.atleast_2d(np.cov(points.T))})
        plan = plan._replace(settings=plan.settings._replace(metric=metric))

    build_search = _get_search_builder(plan)
    return edges.build_grouped_search(
        lambda rows: edges.build_windowed_search(build_search, rows, rows, window),
        points.shape[0],
        groups,
        # Calls of a Python function cost more than building a search for each group.
        is_batched=metric.function is None,
    )


def build_predict_search(
    plan: SearchPlan, query_count: int, target_rows: Array
) -> edges.EdgeSearch:
    """The search from the first `query_count` of `plan.points` to the targets.

    `target_rows` are the targets' columns in precomputed distances.
    """
    points, settings, window = plan.points, plan.settings, _get_host_window(plan)
    if settings.metric.geometry is not Geometry.PRECOMPUTED:
        queries, targets = np.split(np.arange(points.shape[0]), [query_count])
        return edges.build_windowed_search(_get_search_builder(plan), queries, targets, window)
    search = edges.build_precomputed_search(check_distance_matrix(points), settings.eps)
    if window is None:
        return search
    column_times = np.zeros(points.shape[1], window.times.dtype)
    column_times[target_rows] = window.times[query_count:]
    return edges.filter_by_time(search, window.times, column_times, window.threshold)


def _get_host_window(plan: SearchPlan) -> TimeWindow | None:
    window = plan.time_window
    return window and window._replace(times=copy_to_host(window.times))


def _get_search_builder(plan: SearchPlan) -> edges.SearchBuilder:
    points, settings = plan.points, plan.settings
    if plan.rounding is not None:
        return build_integer_distances(points, plan.rounding, settings).build_search

    def build_search(query_rows: Array, target_rows: Array) -> edges.EdgeSearch:
        is_self_search, row_settings = query_rows is target_rows, settings
        rows = query_rows if is_self_search else np.concatenate([query_rows, target_rows])
        is_whole = len(rows) == points.shape[0] and (rows == np.arange(len(rows))).all()
        batch = points if is_whole else points[rows]
        if is_sparse(batch) and settings.metric.function is None:
            if settings.column_eps is not None:
                used_eps = [settings.column_eps[i] for i in np.unique(batch.indices).tolist()]
                row_settings = settings._replace(column_eps=tuple(used_eps or [1.0]))
            batch = edges.drop_empty_columns(batch)
        if is_self_search:
            return _build_search(batch, batch, row_settings)
        return _build_search(batch[: len(query_rows)], batch[len(query_rows) :], row_settings)

    return build_search


def _build_search(queries: Array, targets: Array, settings: Settings) -> edges.EdgeSearch:
    metric, eps, leaf_size = settings.metric, settings.eps, settings.leaf_size
    parameters, column_count = metric.parameters, targets.shape[1]
    divisors = None if settings.column_eps is None else np.array(settings.column_eps)
    if metric.function is not None:
        # With algorithm="ball_tree", the caller declares that the function is a true metric.
        if settings.algorithm == "ball_tree" and not is_sparse(targets):
            return edges.build_ball_tree_search(
                queries, targets, metric.function, parameters, eps, leaf_size
            )
        return edges.build_callable_search(queries, targets, metric.function, parameters, eps)
    if metric.norm is not None:  # sparse points, since dense ones have a tree kernel
        is_cosine = metric.geometry is Geometry.COSINE
        return edges.build_sparse_search(
            queries,
            targets,
            metric.norm,
            float(metric.compute_threshold(eps)),
            normalise_rows=is_cosine,
            isolate_zero_rows=is_cosine and eps < 1,  # they are at distance 1 from every row
            divisors=divisors,
        )

    parameters = check_distance_parameters(metric, column_count)
    match metric.edge_method:
        case EdgeMethod.MINKOWSKI if parameters["p"] < math.inf:
            weights = parameters.get("w", np.ones(column_count))
            return edges.build_minkowski_search(
                queries, targets, parameters["p"], weights, eps, divisors
            )
        case EdgeMethod.STANDARDIZED_EUCLIDEAN:
            weights = 1 / parameters["V"]
            return edges.build_minkowski_search(queries, targets, 2.0, weights, eps)
        case EdgeMethod.JACCARD if not parameters:
            return edges.build_jaccard_search(queries, targets, eps)
        case EdgeMethod.BRAY_CURTIS if not parameters:
            return edges.build_braycurtis_search(queries, targets, eps)
        case EdgeMethod.BALL_TREE | EdgeMethod.MAHALANOBIS if (
            column_count <= edges.MAX_BALL_TREE_COLUMNS
        ):
            return edges.build_ball_tree_search(
                queries, targets, metric.name, parameters, eps, leaf_size
            )
    return edges.build_cdist_search(queries, targets, metric.name, parameters, eps)


def check_square_matrix(distances: Array) -> None:
    """Raise unless precomputed `distances` have a column for each row."""
    if distances.shape[0] != distances.shape[1]:
        message = "with metric='precomputed', X must be a square matrix"
        raise InputError(f"{message}; got shape {distances.shape}", "X")


def add_default_covariance(metric: MetricSpec, points: Array) -> MetricSpec:
    """`metric`, with the covariance of `points` if it is Mahalanobis without parameters."""
    if metric.edge_method is EdgeMethod.MAHALANOBIS and not metric.parameters:
        return replace(metric, parameters={"V": np.atleast_2d(np.cov(points.T))})
    return metric


def check_distance_parameters(metric: MetricSpec, column_count: int) -> Mapping[str, Any]:
    """The validated parameters of a named metric, as SciPy's `cdist` takes them."""
    parameters = metric.parameters
    if metric.required_parameters and not parameters.keys() & metric.required_parameters:
        keys = " or ".join(map(repr, metric.required_parameters))
        expected = f"a dict with {keys} for metric={metric.name!r}"
        raise ParameterError("metric_params", expected, parameters)
    match metric.edge_method:
        case EdgeMethod.MAHALANOBIS:
            return {"VI": _compute_inverse_covariance(parameters, column_count)}
        case EdgeMethod.MINKOWSKI if "w" in parameters:
            return {**parameters, "w": _check_column_values(parameters, "w", column_count)}
        case EdgeMethod.STANDARDIZED_EUCLIDEAN:
            return {"V": _check_column_values(parameters, "V", column_count)}
    return parameters


def _check_column_values(parameters: Mapping[str, Any], key: str, column_count: int) -> Array:
    """Minkowski's weights "w", which may be zero, or the variances "V"."""
    name = f"metric_params[{key!r}]"
    values = convert_to_numbers(name, parameters[key]).astype(np.float64)
    is_valid = (values >= 0 if key == "w" else values > 0) & (values < math.inf)
    if values.shape != (column_count,) or not is_valid.all():
        expected = f"one positive, finite number for each of X's {column_count} columns"
        raise ParameterError(name, expected, parameters[key])
    return values


def _compute_inverse_covariance(parameters: Mapping[str, Any], column_count: int) -> Array:
    key = "VI" if "VI" in parameters else "V"
    name, shape = f"metric_params[{key!r}]", (column_count, column_count)
    matrix = convert_to_numbers(name, parameters[key]).astype(np.float64, order="C")
    if matrix.shape != shape or not np.isfinite(matrix).all():
        raise ParameterError(name, f"a finite matrix of shape {shape}", parameters[key])
    try:
        return matrix if key == "VI" else np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        message = "metric='mahalanobis' needs a covariance that has an inverse"
        raise InputError(message, name) from None
