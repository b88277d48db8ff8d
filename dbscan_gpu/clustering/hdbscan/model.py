"""The arrays that the estimator stores: compute them, and label points from them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.clustering.hdbscan.fitting import fit_hierarchy
from dbscan_gpu.clustering.hdbscan.parameters import HierarchySettings
from dbscan_gpu.clustering.hdbscan.precomputed import drop_infinite_distances, remove_max_distance
from dbscan_gpu.clustering.model import check_column_count, check_nonempty_points
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu.metrics.spec import Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu.search.nearest import find_nearest_neighbours
from dbscan_gpu_kernels.common.arrays import get_array_module, is_sparse
from dbscan_gpu_kernels.contract import NOISE, Array
from dbscan_gpu_kernels.cpu import create_forest, label_components, merge_edges

# scikit-learn's labels for a row that holds infinity, and for one that holds NaN.
INFINITE_LABEL, MISSING_LABEL = -2, -3


class PredictionData(NamedTuple):
    """What `predict_labels` needs, on the host."""

    # By finite row of the fit. For precomputed distances, `points` has no columns.
    points: Array
    labels: NDArray[np.int32]
    core_distances: NDArray[np.float64]
    # As in `FlatClusters`.
    max_join_distances: NDArray[np.float64]


class FittedModel(NamedTuple):
    """The fitted attributes of `HDBSCAN`."""

    labels: Array
    probabilities: Array
    minimum_spanning_tree: Array
    device: str
    column_count: int
    # The fields of a `PredictionData`. A dict stays on the host, and pickles without our classes.
    prediction_data: dict[str, Array]


def fit_model(X: Any, settings: Settings, hierarchy: HierarchySettings, copy: bool) -> FittedModel:
    """Validate and cluster `X`. Without `copy`, the model may reference its memory."""
    points = check_nonempty_points(X)
    invalid_labels = _label_non_finite_rows(points, settings)
    finite_rows = None if invalid_labels is None else np.flatnonzero(invalid_labels == 0)
    finite_points = points if finite_rows is None else _take_rows(points, finite_rows)
    _check_row_count(finite_points.shape[0], settings.min_samples)
    tree, clusters = fit_hierarchy(finite_points, settings, hierarchy)

    labels, probabilities = clusters.labels, clusters.probabilities
    edge_rows: list[Array] = [tree.first_rows, tree.second_rows]
    if invalid_labels is not None and finite_rows is not None:
        labels, edge_rows = invalid_labels, [finite_rows[rows] for rows in edge_rows]
        probabilities = np.where(labels == MISSING_LABEL, np.nan, 0.0)
        labels[finite_rows], probabilities[finite_rows] = clusters.labels, clusters.probabilities

    if settings.metric.geometry is Geometry.PRECOMPUTED:
        stored_points = np.empty((points.shape[0], 0))
    elif (stored_points := copy_to_host(finite_points)) is points and copy:
        stored_points = points.copy()
    data = PredictionData(
        stored_points,
        clusters.labels.astype(np.int32),
        tree.core_distances,
        clusters.max_join_distances,
    )
    edges = np.stack([*edge_rows, tree.weights], axis=1)
    return FittedModel(labels, probabilities, edges, tree.device, points.shape[1], data._asdict())


def predict_labels(
    X: Any, settings: Settings, alpha: float, column_count: int, prediction_data: dict[str, Array]
) -> NDArray[np.int64]:
    """Validate `X`, and attach each row to the fitted hierarchy, which stays unchanged."""
    queries, data = check_nonempty_points(X), PredictionData(**prediction_data)
    check_column_count(queries, column_count, "HDBSCAN")
    if settings.metric.geometry is Geometry.PRECOMPUTED:
        queries, settings = drop_infinite_distances(queries), remove_max_distance(settings)
    if (labels := _label_non_finite_rows(queries, settings)) is None:
        return _attach_queries(queries, settings, alpha, data)
    if len(finite_rows := np.flatnonzero(labels == 0)):
        labels[finite_rows] = _attach_queries(
            _take_rows(queries, finite_rows), settings, alpha, data
        )
    return labels


def cut_spanning_tree(
    edges: NDArray[np.float64], fitted_labels: Array, cut_distance: float, min_cluster_size: int
) -> NDArray[np.int64]:
    """Label the components of the `edges` that are shorter than `cut_distance`."""
    is_finite = fitted_labels >= NOISE
    finite_indices = np.cumsum(is_finite, dtype=np.int32) - 1
    edge_rows = edges[edges[:, 2] < cut_distance, :2].astype(np.intp)
    forest = create_forest(len(edges) + 1)
    merge_edges(forest, finite_indices[edge_rows[:, 0]], finite_indices[edge_rows[:, 1]])
    labels: NDArray[np.int64] = fitted_labels.astype(np.int64)
    labels[is_finite] = label_components(forest, min_cluster_size)
    return labels


def _attach_queries(
    queries: Array, settings: Settings, alpha: float, data: PredictionData
) -> NDArray[np.int64]:
    """The hdbscan library's `approximate_predict`, under which a fitted point keeps its label."""
    k = min(2 * settings.min_samples, len(data.labels))
    distances, rows = find_nearest_neighbours(data.points, settings, k, queries=queries)
    core_distances = distances[:, min(settings.min_samples, k) - 1, None]
    weights = np.maximum(distances / alpha, data.core_distances[rows])
    np.maximum(weights, core_distances, out=weights)
    nearest = np.arange(len(rows)), weights.argmin(axis=1)
    labels = data.labels[rows[nearest]].astype(np.int64)
    labels[weights[nearest] > np.append(data.max_join_distances, np.inf)[labels]] = NOISE
    return labels


def _label_non_finite_rows(points: Array, settings: Settings) -> NDArray[np.int64] | None:
    """MISSING_LABEL, INFINITE_LABEL or 0 for each row; None if all are finite."""
    values = points.data if is_sparse(points) else points
    is_precomputed = settings.metric.geometry is Geometry.PRECOMPUTED
    if is_precomputed or values.dtype.kind not in "fO" or values.size == 0:
        return None
    xp = get_array_module(values)
    values = values.astype(np.float64) if values.dtype == object else values
    if xp.isfinite(values.min()) and xp.isfinite(values.max()):
        return None
    labels, values = np.zeros(points.shape[0], np.int64), copy_to_host(values)
    for label, mask in ((INFINITE_LABEL, np.isinf(values)), (MISSING_LABEL, np.isnan(values))):
        if is_sparse(points):
            labels[points.indptr.searchsorted(np.flatnonzero(mask), "right") - 1] = label
        else:
            labels[mask.any(axis=1)] = label
    return labels


def _take_rows(points: Array, rows: NDArray[np.intp]) -> Array:
    return points[get_array_module(points).asarray(rows)]


def _check_row_count(row_count: int, min_samples: int) -> None:
    # scikit-learn's estimator checks and tests match these messages.
    if row_count < 2:
        message = f"HDBSCAN needs at least 2 finite rows in X; got n_samples={row_count}"
        raise InputError(message, "X")
    if min_samples > row_count:
        expected = f"at most the number of finite rows in X, {row_count}"
        raise ParameterError("min_samples (by default, min_cluster_size)", expected, min_samples)
