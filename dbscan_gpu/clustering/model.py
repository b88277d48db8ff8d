"""The arrays that the estimator stores: compute them, and predict from them."""

from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.time_windows import concatenate_times
from dbscan_gpu.arrays.times import check_times
from dbscan_gpu.arrays.validation import check_points
from dbscan_gpu.clustering.fitting import fit_points
from dbscan_gpu.clustering.prediction import predict_clusters, restore_core_clusters
from dbscan_gpu.errors import InputError
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.common.arrays import get_array_module, is_sparse
from dbscan_gpu_kernels.contract import Array


class FittedModel(NamedTuple):
    """The fitted attributes of `DBSCAN`."""

    core_rows: Array
    labels: Array
    device: str
    core_points: Array
    # Before the size limits, since a dropped cluster still claims its border points.
    core_clusters: Array
    # As in `FitResult`.
    renumbering: Array | None
    core_times: Array | None


def fit_model(
    X: Any, settings: Settings, sample_weight: Any, groups: Any, times: Any
) -> FittedModel:
    """Validate and cluster `X`, and copy its core points."""
    points = check_nonempty_points(X)
    times = check_times(times, points.shape[0])
    fit = fit_points(points, settings, sample_weight, groups, times)
    core_times = None if times is None else copy_to_host(times)[copy_to_host(fit.core_rows)]
    core_points = _copy_rows(points, fit.core_rows)
    core_clusters = fit.clusters[fit.core_rows].astype(np.int32)
    return FittedModel(
        fit.core_rows,
        fit.labels,
        fit.device,
        core_points,
        core_clusters,
        fit.renumbering,
        core_times,
    )


def predict_labels(
    X: Any,
    settings: Settings,
    core_points: Array,
    core_rows: Array,
    core_clusters: Array,
    renumbering: Array | None,
    fitted_row_count: int,
    core_times: Array | None,
    times: Any,
) -> Array:
    """Validate `X`, and label it from the fields of a `FittedModel`."""
    points = check_nonempty_points(X)
    check_column_count(points, core_points.shape[1], "DBSCAN")
    row_count = points.shape[0]
    times = _combine_times(check_times(times, row_count), core_times)
    clusters = predict_clusters(points, core_points, core_rows, core_clusters, settings, times)
    if row_count == fitted_row_count and (
        times is None or np.array_equal(times[copy_to_host(core_rows)], times[row_count:])
    ):
        restore_core_clusters(clusters, points, core_points, core_rows, core_clusters)
    if renumbering is None:
        return clusters
    return get_array_module(clusters).asarray(renumbering, np.int64)[clusters]


def check_column_count(points: Array, fitted_count: int, estimator_name: str) -> None:
    """Raise `InputError` unless `points` has the `fitted_count` columns."""
    if points.shape[1] != fitted_count:
        # The text is scikit-learn's, which its estimator checks require.
        expected = f"{estimator_name} is expecting {fitted_count} features as input."
        raise InputError(f"X has {points.shape[1]} features, but {expected}", "X")


def _combine_times(times: Array | None, core_times: Array | None) -> Array | None:
    if times is None and core_times is None:
        return None
    if times is None or core_times is None:
        message = "predict needs times if and only if the fit had times"
        raise InputError(f"{message}; the fit had {'them' if times is None else 'none'}", "times")
    return concatenate_times([copy_to_host(times), copy_to_host(core_times)])


def check_nonempty_points(X: Any) -> Array:
    """`check_points`, for an estimator, which needs at least one row."""
    points = check_points(X)
    if points.shape[0] == 0:
        message = f"X has 0 sample(s) (shape={points.shape}) while a minimum of 1 is required."
        raise InputError(message, "X")
    return points


def _copy_rows(points: Array, rows: Array) -> Array:
    if len(rows) == 0:
        return get_array_module(points).empty((0, points.shape[1]), points.dtype)
    # `take` is several times faster than indexing, but first copies an array not in C order.
    if not is_sparse(points) and points.flags.c_contiguous:
        return points.take(rows, axis=0)
    return points[rows]
