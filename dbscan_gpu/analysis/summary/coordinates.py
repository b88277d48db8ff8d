"""The centre and bounds of each cluster, in flat space, in a periodic box or on the sphere."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.moments import Moments, compute_moments, merge_named_moments
from dbscan_gpu.analysis.summary.periodic import (
    PeriodicAxis,
    compute_bin_moments,
    create_longitude_axis,
    find_wrapping_clusters,
    unwrap_clusters,
)
from dbscan_gpu.analysis.summary.rows import LabelledRows, Reducer
from dbscan_gpu.errors import NonFiniteError
from dbscan_gpu.metrics.spaces import compute_unit_vectors
from dbscan_gpu.metrics.spec import MetricSpec
from dbscan_gpu_kernels.contract import Array

# The sum of 2^39 differences of finite values is finite after this scaling.
OVERFLOW_SCALE = 2.0**-40


class ColumnSummary(NamedTuple):
    """One value for each cluster."""

    centres: Array
    minima: Array
    maxima: Array
    # The centre relative to `minima`, before the rounding of their sum.
    centre_offsets: Array


class Positions(NamedTuple):
    """Where the clusters are."""

    labels: Array
    sizes: Array
    weights: Array
    columns: list[ColumnSummary]
    # By column; on the sphere, the longitude.
    periodic_axes: Mapping[int, PeriodicAxis]


def locate_clusters(
    reduce: Reducer, metric: MetricSpec, axes: Mapping[int, PeriodicAxis]
) -> Positions:
    """Compute the centres and bounds, for the periodic `axes` of a box."""
    moments = list(reduce(partial(_compute_moments, metric, axes), merge_named_moments).values())
    if metric.sphere is not None:
        moments, unit_vectors = moments[:2], moments[2:]
        axes = {1: create_longitude_axis(moments[1], metric.sphere.angle_unit.full_turn)}
    columns = [_summarize_column(each) for each in moments]
    positions = Positions(moments[0].keys, moments[0].sizes, moments[0].weights, columns, axes)
    if not all(np.isfinite(each.offset_sums).all() for each in moments):
        _recompute_overflowed_centres(reduce, positions, moments)
    _unwrap_periodic_columns(reduce, positions, moments)
    if metric.sphere is not None:
        x, y, z = (each.means for each in unit_vectors)
        units_per_radian = metric.sphere.angle_unit.full_turn / (2 * math.pi)
        columns[0].centres[:] = np.arctan2(z, np.hypot(x, y)) * units_per_radian
        columns[1].centres[:] = axes[1].wrap_values(np.arctan2(y, x) * units_per_radian)
    return positions


def _compute_moments(
    metric: MetricSpec, axes: Mapping[int, PeriodicAxis], rows: LabelledRows
) -> dict[int, Moments]:
    """The moments of each wrapped column; on the sphere, followed by the unit vectors'."""
    points = rows.points
    if points.dtype == object:
        _check_members_finite(rows)
    if points.dtype == object or metric.sphere is not None:
        # Noise is zeroed, not removed, so that an invalid value is reported with its row index.
        points = points.copy()
        points[rows.labels < 0] = 0
    blocks = [points]
    if axes:
        blocks = [
            (axes[index].wrap_values(column) if index in axes else column)[:, None]
            for index, column in enumerate(points.T)
        ]
    elif metric.sphere is not None:
        vectors = compute_unit_vectors(points, metric) if len(points) else np.empty((0, 3))
        blocks = [points.astype(np.float64, copy=False), vectors]
    moments = [
        each for block in blocks for each in compute_moments(rows.labels, block, rows.weights)
    ]
    if not all(np.isfinite(each.offset_sums).all() for each in moments):
        _check_members_finite(rows)
    return dict(enumerate(moments))


def _check_members_finite(rows: LabelledRows) -> None:
    is_finite = np.isfinite(rows.points.astype(np.float64, copy=False)).all(axis=1)
    if (is_invalid := ~is_finite & (rows.labels >= 0)).any():
        raise NonFiniteError(int(is_invalid.argmax()))


def _summarize_column(moments: Moments) -> ColumnSummary:
    return ColumnSummary(moments.means, moments.minima, moments.maxima, moments.mean_offsets)


def _recompute_overflowed_centres(
    reduce: Reducer, positions: Positions, moments: list[Moments]
) -> None:
    scaled_moments = reduce(_compute_scaled_moments, merge_named_moments)
    for index, column in enumerate(positions.columns):
        has_overflowed = ~np.isfinite(moments[index].offset_sums)
        scaled = scaled_moments[index]
        means = np.clip(scaled.means, scaled.minima, scaled.maxima)
        column.centres[has_overflowed] = means[has_overflowed] / OVERFLOW_SCALE


def _compute_scaled_moments(rows: LabelledRows) -> dict[int, Moments]:
    points = rows.points.astype(np.float64) * OVERFLOW_SCALE
    return dict(enumerate(compute_moments(rows.labels, points, rows.weights)))


def _unwrap_periodic_columns(reduce: Reducer, positions: Positions, moments: list[Moments]) -> None:
    axes = positions.periodic_axes
    masks = {index: find_wrapping_clusters(moments[index], axis) for index, axis in axes.items()}
    masks = {index: mask for index, mask in masks.items() if mask.any()}
    if not masks:
        return
    compute_bins = partial(compute_bin_moments, positions.labels, axes, masks)
    for index, bins in reduce(compute_bins, merge_named_moments).items():
        minima, maxima, mean_offsets = unwrap_clusters(bins, axes[index].period)
        centres = (minima + mean_offsets) % axes[index].period
        unwrapped = ColumnSummary(centres, minima, maxima, mean_offsets)
        for field, values in zip(positions.columns[index], unwrapped, strict=True):
            field[masks[index]] = values
