"""Validate and convert the points that the tree kernels cannot take as they are.

SciPy and the edge backend are imported on use, so that other fits do not load them.
"""

import math

import numpy as np

from dbscan_gpu.arrays.floats import convert_to_translated_floats
from dbscan_gpu.arrays.integer_columns import (
    Radius,
    check_exact_conversion,
    concatenate_points,
    find_rounded_columns,
    split_low_bits,
)
from dbscan_gpu.arrays.validation import check_finite
from dbscan_gpu.errors import ROW_PLACEHOLDER, InputError, ParameterError
from dbscan_gpu.metrics.registry import check_metric_supported, is_boolean_metric
from dbscan_gpu.metrics.spaces import check_boxsize, check_column_eps
from dbscan_gpu.metrics.spec import EdgeMethod, Geometry, MetricSpec
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.common.arrays import is_sparse
from dbscan_gpu_kernels.contract import Array

# Sparse points with this few columns, or this fraction of nonzeros, are searched faster in a tree,
# and their dense copy is still small.
MAX_DENSE_COLUMNS = 256
MIN_DENSE_FRACTION = 1 / 10


def prepare_points(points: Array, settings: Settings) -> Array:
    """`points` as the edge backend takes them. Sparse ones may become dense, for a tree kernel."""
    metric = settings.metric
    _check_settings_supported(settings, points)
    if metric.geometry is Geometry.PRECOMPUTED:
        return points
    if metric.is_translation_invariant:
        return _translate_points(points, settings)
    if metric.function is None or not _keeps_dtype(points, settings.algorithm):
        # SciPy and scikit-learn compute in the dtype that they are given.
        points = _convert_to_float64(points, metric)
    check_finite(points)
    if metric.norm is not None:
        return _compact_sparse_points(points, keeps_columns=settings.column_eps is not None)
    return points != 0 if is_boolean_metric(metric) else points


def prepare_queries_and_targets(queries: Array, targets: Array, settings: Settings) -> Array:
    """`prepare_points` of their concatenation, so that both get the same translation and columns.

    Precomputed `queries` are returned alone, since their columns stand for the targets.
    """
    metric = settings.metric
    if metric.geometry is Geometry.PRECOMPUTED:
        return prepare_points(queries, settings)
    if not (is_sparse(queries) or is_sparse(targets)):
        return prepare_points(concatenate_points(queries, targets), settings)
    from scipy.sparse import csr_array, vstack

    matrices = [
        points
        if metric.function is not None and is_sparse(points)
        else csr_array(_convert_to_float64(points, metric))
        for points in (queries, targets)
    ]
    return prepare_points(vstack(matrices, "csr"), settings)


def check_distance_matrix(distances: Array) -> Array:
    """Return precomputed `distances` as finite, non-negative numbers, each stored once."""
    from dbscan_gpu_kernels.edges import sum_duplicate_entries

    if distances.dtype == object:
        distances = distances.astype(np.float64)
    if is_sparse(distances):
        distances = sum_duplicate_entries(distances)
    check_finite(distances)
    values = distances.data if is_sparse(distances) else distances
    if values.size and values.min() < 0:
        raise InputError(
            "Negative values in data: with metric='precomputed', X must hold distances; "
            f"got a negative one in row {ROW_PLACEHOLDER}",
            "X",
            int((distances < 0).nonzero()[0].min()),
        )
    return distances


def _check_settings_supported(settings: Settings, points: Array) -> None:
    metric = settings.metric
    check_metric_supported(metric, is_sparse(points))
    if check_boxsize(settings.boxsize, points.shape[1], metric) is not None:
        raise ParameterError("boxsize", "None for sparse X", settings.boxsize)
    if settings.column_eps is not None:
        check_column_eps(settings.column_eps, points.shape[1])
    if settings.device not in ("auto", "cpu"):
        cause = _describe_input(points, metric)
        cause += f" with {', '.join(metric.parameters)} set" if metric.parameters else ""
        expected = f"'auto' or 'cpu', since {cause} has no CUDA kernel and runs on the CPU"
        raise ParameterError("device", expected, settings.device)


def _keeps_dtype(points: Array, algorithm: str) -> bool:
    """Whether scikit-learn would use brute force, which gives a callable the dtype of `points`."""
    from dbscan_gpu_kernels.edges import MAX_BALL_TREE_COLUMNS

    is_high_dimensional = algorithm != "ball_tree" and points.shape[1] > MAX_BALL_TREE_COLUMNS
    is_brute_force = is_sparse(points) or algorithm == "brute" or is_high_dimensional
    return points.dtype != object and is_brute_force


def _translate_points(points: Array, settings: Settings) -> Array:
    """Points for a translation-invariant metric; complex if float64 would round a difference."""
    metric = settings.metric
    if metric.tests_equality_only:
        radius: Radius = 0.0
    else:
        # With weights or variances, a difference of any size can be within eps.
        is_unweighted = metric.parameters.keys() == {"p"}
        radius = np.array(settings.column_eps or settings.eps) if is_unweighted else math.inf
    floats = convert_to_translated_floats(points, radius).astype(np.float64, copy=False)
    check_finite(floats)
    if not (rounded_columns := find_rounded_columns(points, radius)):
        return floats
    # A complex value holds an integer's high bits and its low bits, each exactly. Only the
    # Minkowski search takes them.
    if not (metric.is_finite_minkowski or metric.edge_method is EdgeMethod.STANDARDIZED_EUCLIDEAN):
        return _convert_to_float64(points, metric)
    split_points = floats.astype(np.complex128)
    for index, column in rounded_columns.items():
        split_points.real[:, index], split_points.imag[:, index] = split_low_bits(column.values)
    return split_points


def _convert_to_float64(points: Array, metric: MetricSpec) -> Array:
    # Rounding changes no zero, and a direction no more than normalising it does.
    if metric.geometry is not Geometry.COSINE and not is_boolean_metric(metric):
        check_exact_conversion(points, f"{_describe_input(points, metric)} needs float64")
    if not is_sparse(points):
        return points.astype(np.float64, order="C", copy=False)
    floats = points.astype(np.float64)
    floats.sum_duplicates()
    return floats


def _compact_sparse_points(points: Array, keeps_columns: bool) -> Array:
    """CSR points without their empty columns, which change no distance; dense if that is small."""
    if points.shape[1] > MAX_DENSE_COLUMNS and not keeps_columns:
        from dbscan_gpu_kernels.edges import drop_empty_columns

        points = drop_empty_columns(points)
    row_count, column_count = points.shape
    is_mostly_filled = points.nnz >= MIN_DENSE_FRACTION * row_count * column_count
    return points.toarray() if column_count <= MAX_DENSE_COLUMNS or is_mostly_filled else points


def _describe_input(points: Array, metric: MetricSpec) -> str:
    return "sparse X" if is_sparse(points) else f"metric={metric.argument!r}"
