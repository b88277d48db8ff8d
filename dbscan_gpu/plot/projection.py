"""Project points to the two or three coordinates in which they are plotted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dbscan_gpu.analysis.arguments import format_column_names
from dbscan_gpu.arrays.floats import convert_to_floats
from dbscan_gpu.metrics.spaces import check_two_columns
from dbscan_gpu.metrics.spec import Geometry, MetricSpec
from dbscan_gpu_kernels.common.arrays import compute_column_bounds, split_into_blocks
from dbscan_gpu_kernels.contract import Array

# Principal components are estimated from about this many values, and at least this many rows.
SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**21, 1000

# A cloud is flat if its height is at most its width, and this fraction of its length.
MAX_FLAT_HEIGHT = 1 / 2


class Projection(NamedTuple):
    points: Array
    labels: Array
    axis_labels: list[str]
    # The displayed length of a unit of y over that of x; None if the units are not comparable.
    aspect: float | None = 1.0


def project_points(
    points: Array, labels: Array, names: Sequence[Any] | None, metric: MetricSpec
) -> Projection:
    """Project `points`, whose columns are `names`, omitting the rows that are not finite."""
    points, column_count = convert_to_floats(points), points.shape[1]
    if len(points) and not np.isfinite([points.min(), points.max()]).all():
        is_finite = np.isfinite(points).all(axis=1)
        points, labels = points[is_finite], labels[is_finite]
    axis_labels = format_column_names(names, column_count)
    if axis_labels == format_column_names(None, column_count) or (
        metric.sphere and axis_labels == ["y", "x"]
    ):
        axis_labels = ["latitude", "longitude"] if metric.sphere else list("xyz")

    if metric.sphere:
        check_two_columns(points, metric)
        latitude = float(np.mean(compute_column_bounds(points), axis=0)[0]) if len(points) else 0.0
        longitude_scale = math.cos(latitude * metric.sphere.angle_unit.radians)
        longitudes = _unwrap_longitudes(points[:, 1], metric.sphere.angle_unit.full_turn)
        points = np.column_stack([longitudes, points[:, 0]])
        return Projection(points, labels, axis_labels[::-1], 1 / max(longitude_scale, 0.05))
    if column_count == 1:
        return Projection(
            np.column_stack([points, labels]), labels, [axis_labels[0], "label"], None
        )
    if column_count > 3:
        projected = _project_by_pca(points, normalise=metric.geometry is Geometry.COSINE)
        return Projection(projected, labels, ["principal component 1", "principal component 2"])
    return Projection(points, labels, axis_labels)


def is_flat(points: Array) -> bool:
    """Whether 3-D `points` are best seen from above. Outliers are ignored."""
    if len(points) == 0:
        return False
    sample = points[:: len(points) // MIN_SAMPLE_ROWS + 1]
    *sides, height = np.ptp(np.percentile(sample, [2, 98], axis=0), axis=0).tolist()
    return bool(height <= min(MAX_FLAT_HEIGHT * max(sides), min(sides)))


def _unwrap_longitudes(longitudes: Array, full_turn: float) -> Array:
    """`longitudes` in the convention, from 0 or from -180, that keeps a regional map together."""
    if len(longitudes) and np.ptp(longitudes) > full_turn / 2:
        for start in (0, -full_turn / 2):
            shifted = (longitudes - start) % full_turn + start
            if np.ptp(shifted) <= full_turn / 2:
                return shifted
    return longitudes


def _project_by_pca(points: Array, normalise: bool) -> Array:
    """The first two principal components; with `normalise`, of the rows scaled to unit length."""
    from sklearn.utils.extmath import randomized_svd

    def read_rows(rows: Any) -> Array:
        values = points[rows].astype(np.float64)
        if normalise:
            lengths = np.linalg.norm(values, axis=1, keepdims=True)
            values /= np.where(lengths > 0, lengths, 1)
        return values

    row_count, column_count = points.shape
    projected = np.zeros((row_count, 2))
    if row_count > 1:
        sample_size = min(max(SAMPLE_VALUES // column_count, MIN_SAMPLE_ROWS), row_count)
        sample = read_rows(np.random.default_rng(0).choice(row_count, sample_size, replace=False))
        centre = sample.mean(axis=0)
        directions = randomized_svd(sample - centre, 2, random_state=0)[2].T
        for block in split_into_blocks(row_count, column_count):
            projected[block] = (read_rows(block) - centre) @ directions
    return projected
