"""Reduce each metric that has a tree kernel to one of three norms, on points in a `Space`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.floats import (
    convert_to_floats,
    convert_to_periodic_floats,
    convert_to_translated_floats,
    run_on_blocks,
)
from dbscan_gpu.arrays.groups import encode_groups
from dbscan_gpu.arrays.integer_columns import Radius
from dbscan_gpu.arrays.validation import check_finite, convert_to_array, convert_to_numbers
from dbscan_gpu.errors import ROW_PLACEHOLDER, InputError, NonFiniteError, ParameterError
from dbscan_gpu.metrics.registry import format_metric_names
from dbscan_gpu.metrics.spec import MAX_EPS, MIN_EPS, Geometry, MetricSpec, Sphere
from dbscan_gpu.metrics.trigonometry import compute_sine_cosine
from dbscan_gpu.runtime.dispatch import compute_row_lengths
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, get_array_module
from dbscan_gpu_kernels.contract import Array, Space

# A shorter row length has lost digits to the underflow of its squares.
MIN_ACCURATE_LENGTH = 1e-140


def build_space(
    points: Array,
    metric: MetricSpec,
    eps: float,
    *,
    boxsize: Any = None,
    groups: Array | None = None,
    n_jobs: int | None = None,
    column_eps: Sequence[float] | None = None,
) -> Space:
    """The `Space` of validated `points`, at least one, with the group codes `groups`.

    With `column_eps`, `eps` limits the distance in their units, and is 1 but for rounding.
    """
    space = build_unconverted_space(points, metric, eps, groups, column_eps)
    periods = check_boxsize(boxsize, points.shape[1], metric)
    if metric.geometry is Geometry.SPHERE:
        return space._replace(points=compute_unit_vectors(points, metric, n_jobs))
    if metric.geometry is Geometry.COSINE:
        floats, lengths, zero_rows = _compute_cosine_lengths(convert_to_floats(points), n_jobs)
        # The origin is within the threshold of unit rows from eps 0.5, but should be only from 1.
        if eps < 1 and len(zero_rows):
            groups = _isolate_rows(zero_rows, groups, len(points))
        return space._replace(points=floats, groups=groups, lengths=lengths)
    if periods is not None:
        floats, periods = convert_to_periodic_floats(points, get_radii(space), periods, n_jobs)
        return space._replace(points=floats, periods=periods)
    floats = convert_to_translated_floats(points, get_radii(space))
    return space if floats is points else space._replace(points=floats)


def build_unconverted_space(
    points: Array,
    metric: MetricSpec,
    eps: float,
    groups: Array | None = None,
    column_eps: Sequence[float] | None = None,
) -> Space:
    """The norm, threshold and radius of `build_space`, with `points` as they are."""
    assert metric.norm is not None
    space = Space(points, metric.norm, float(metric.compute_threshold(eps)), None, groups)
    if column_eps is None:
        return space
    divisors = check_column_eps(column_eps, points.shape[1]) * space.radius
    return space._replace(distance_threshold=1.0, divisors=divisors)


def get_radii(space: Space) -> Radius:
    """The maximum difference of two neighbours along a column."""
    return space.radius if space.divisors is None else space.divisors


def check_column_eps(column_eps: Sequence[float], column_count: int) -> NDArray[np.float64]:
    """Return `column_eps` as an array, or raise unless it has a value for each column."""
    if len(column_eps) != column_count:
        expected = f"one number, or one for each of X's {column_count} columns"
        raise ParameterError("eps", expected, list(column_eps))
    return np.array(column_eps)


def check_boxsize(
    boxsize: Any, column_count: int, metric: MetricSpec
) -> NDArray[np.float64] | None:
    """Each column's period, infinite if it does not wrap; None if no column wraps."""
    if boxsize is None:
        return None
    if metric.geometry is not Geometry.FLAT:
        names = format_metric_names(lambda spec: spec.geometry is Geometry.FLAT)
        raise ParameterError("metric", f"one of {names} when boxsize is set", metric.argument)
    lengths = convert_to_array("boxsize", copy_to_host(boxsize))
    if lengths.dtype == object:
        lengths = np.frompyfunc(lambda length: math.inf if length is None else length, 1, 1)(
            lengths
        )
    periods = convert_to_numbers("boxsize", lengths).astype(np.float64)
    if periods.shape not in ((), (column_count,)):
        expected = f"one length, or one for each of X's {column_count} columns"
        raise ParameterError("boxsize", expected, boxsize)
    values = periods.tolist() if periods.ndim else [float(periods)] * column_count
    if not all(MIN_EPS <= value <= MAX_EPS or value == math.inf for value in values):
        expected = f"positive, from {MIN_EPS} to {MAX_EPS}, or inf or None for an open column"
        raise ParameterError("boxsize", expected, boxsize)
    return None if min(values) == math.inf else np.array(values)


def check_two_columns(points: Array, metric: MetricSpec) -> None:
    """Raise unless `points` has the two columns of the SPHERE `metric`."""
    if points.shape[1] != 2:
        message = f"metric={metric.name!r} needs X with 2 columns, latitude and longitude"
        raise InputError(f"{message}; got {points.shape[1]}", "X")


def compute_unit_vectors(points: Array, metric: MetricSpec, n_jobs: int | None = None) -> Array:
    """(n, 3) unit vectors for (latitude, longitude) rows, in the units of the SPHERE `metric`."""
    sphere = metric.sphere
    assert sphere is not None
    check_two_columns(points, metric)
    angles = convert_to_floats(points)
    _check_latitudes(angles, sphere, metric.name)
    vectors = get_array_module(angles).empty((len(angles), 3), np.float64)

    def convert_block(rows: slice) -> None:
        block = angles[rows].T.astype(np.float64, order="C")
        sines, cosines = compute_sine_cosine(block, sphere.angle_unit)
        vectors[rows, 0] = cosines[0] * cosines[1]
        vectors[rows, 1] = cosines[0] * sines[1]
        vectors[rows, 2] = sines[0]

    run_on_blocks(convert_block, angles, n_jobs)
    return vectors


def _compute_cosine_lengths(floats: Array, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """The points, the lengths that normalise them (1 for a zero row), and the zero rows.

    The points are copied only if the squares of a row overflow or underflow, to rescale it.
    """
    xp = get_array_module(floats)
    lengths = compute_row_lengths(floats, n_jobs)
    extreme_rows = xp.flatnonzero(~((lengths >= MIN_ACCURATE_LENGTH) & (lengths < math.inf)))
    if len(extreme_rows) == 0:
        return floats, lengths, extreme_rows
    extreme_points = floats[extreme_rows]
    magnitudes = xp.abs(extreme_points).max(axis=1)
    if not bool(xp.isfinite(magnitudes).all()):
        raise NonFiniteError(int(extreme_rows[int(xp.isfinite(magnitudes).argmin())]))
    if bool(magnitudes.any()):
        # Scaling by a power of two changes no direction.
        extreme_points = xp.ldexp(extreme_points, -xp.frexp(magnitudes)[1][:, None])
        floats = floats.copy()
        floats[extreme_rows] = extreme_points
        lengths[extreme_rows] = compute_row_lengths(extreme_points, n_jobs)
    zero_rows = extreme_rows[magnitudes == 0]
    lengths[zero_rows] = 1.0
    return floats, lengths, zero_rows


def _isolate_rows(rows: Array, groups: Array | None, row_count: int) -> Array:
    """Group codes in which each of `rows` has a group of its own."""
    xp = get_array_module(rows)
    codes = xp.zeros(row_count, np.int64) if groups is None else xp.asarray(groups).astype(np.int64)
    codes[rows] = int(codes.max()) + 1 + xp.arange(len(rows))
    return encode_groups(codes)


def _check_latitudes(angles: Array, sphere: Sphere, metric_name: str) -> None:
    minima, maxima = map(copy_to_host, compute_column_bounds(angles))
    is_in_range = -sphere.max_latitude <= minima[0] and maxima[0] <= sphere.max_latitude
    if is_in_range and np.isfinite([minima[1], maxima[1]]).all():
        return
    check_finite(angles)
    row_index = int((abs(angles[:, 0]) > sphere.max_latitude).argmax())
    latitude = copy_to_host(angles[row_index])[0]
    raise InputError(
        f"metric={metric_name!r} needs latitudes from {sphere.latitude_range} in X's first "
        f"column; got {latitude} in row {ROW_PLACEHOLDER}. {sphere.latitude_advice}",
        "X",
        row_index,
    )
