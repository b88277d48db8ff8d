"""Divide space by axis-aligned planes into boxes that hold equal fractions of a sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.cpu import SPLIT_PLANE_DTYPE

# Only this many axes, those of the largest extent, are candidates for a split.
MAX_CANDIDATE_AXES = 4

# The axis of the largest extent is selected even with this much more load: the sample is noisy.
EXTENT_PREFERENCE = 0.05


class AxisProperties(NamedTuple):
    """For each axis: the maximum difference of two neighbours, and the period or infinity."""

    search_radii: NDArray[np.float64]
    periods: NDArray[np.float64]


class Partitioning(NamedTuple):
    """A binary tree of split planes, and the boxes at its leaves."""

    split_planes: NDArray[Any]
    # (partition_count, 2, d): each partition's minimum and maximum corner.
    boxes: NDArray[np.float64]


def partition_space(
    sample: NDArray[np.float64], axes: AxisProperties, partition_count: int
) -> Partitioning:
    """At most `partition_count` boxes; fewer where `sample` has too few distinct rows."""
    split_planes: list[Any] = []
    boxes: list[NDArray[np.float64]] = []

    def split_box(points: NDArray[np.float64], box: NDArray[np.float64], leaf_count: int) -> int:
        """Return the index of the subtree's root plane, or the complement of a box's index."""
        lower_fraction = leaf_count // 2 / leaf_count
        plane = _select_split_plane(points, axes, lower_fraction) if leaf_count > 1 else None
        if plane is None:
            boxes.append(box)
            return ~(len(boxes) - 1)
        axis, coordinate = plane
        is_lower = points[:, axis] < coordinate
        lower_leaf_count = min(max(round(leaf_count * float(is_lower.mean())), 1), leaf_count - 1)
        lower_box, upper_box = box.copy(), box.copy()
        lower_box[1, axis] = upper_box[0, axis] = coordinate
        plane_index, children = len(split_planes), list[int]()
        split_planes.append(
            (coordinate, *box[:, axis], axes.search_radii[axis], axes.periods[axis], axis, children)
        )
        children.append(split_box(points[is_lower], lower_box, lower_leaf_count))
        children.append(split_box(points[~is_lower], upper_box, leaf_count - lower_leaf_count))
        return plane_index

    root_box = np.array([np.where(axes.periods < np.inf, 0, -np.inf), axes.periods])
    split_box(sample, root_box, partition_count)
    return Partitioning(np.array(split_planes, SPLIT_PLANE_DTYPE), np.array(boxes))


def find_destination_partitions(
    partitioning: Partitioning, axes: AxisProperties, bounds: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Every partition to which a point within `bounds` could be routed."""
    split_axes = np.unique(partitioning.split_planes["axis"])
    minima, maxima = bounds[:, split_axes]
    box_minima, box_maxima = (partitioning.boxes[:, corner, split_axes] for corner in (0, 1))
    with np.errstate(over="ignore", invalid="ignore"):
        direct_gaps = np.maximum(box_minima - maxima, minima - box_maxima)
        # NaN, which fmin ignores, where the axis is not periodic and the box is unbounded.
        wrapped_gaps = axes.periods[split_axes] - np.maximum(
            box_maxima - minima, maxima - box_minima
        )
        gaps = np.fmin(direct_gaps, wrapped_gaps)
    # A halo is two search radii wide; the third is a margin for rounding.
    return np.flatnonzero((gaps <= 3 * axes.search_radii[split_axes]).all(axis=1))


def _select_split_plane(
    points: NDArray[np.float64], axes: AxisProperties, lower_fraction: float
) -> tuple[int, float] | None:
    """The axis and coordinate with `lower_fraction` of `points` below, and the smallest halo."""
    row_count = len(points)
    sorted_columns = np.sort(points, axis=0)
    # Halved, so that no difference overflows. Between deciles, to ignore outliers.
    extents = sorted_columns[row_count * 9 // 10] / 2 - sorted_columns[row_count // 10] / 2
    # In search radii, scaled so that no extent grows.
    min_radius = axes.search_radii.min(where=axes.search_radii > 0, initial=np.inf)
    extents *= min_radius / np.maximum(axes.search_radii, min_radius)
    max_extent = max(float(extents.max()), np.finfo(np.float64).tiny)
    varying_axes = np.flatnonzero(sorted_columns[0] < sorted_columns[-1])
    varying_axes = varying_axes[np.argsort(-extents[varying_axes], kind="stable")]
    candidates = []
    for axis in varying_axes[:MAX_CANDIDATE_AXES].tolist():
        values = sorted_columns[:, axis]
        run_starts = np.flatnonzero(values[:-1] < values[1:]) + 1
        split_index = run_starts[np.abs(run_starts - lower_fraction * row_count).argmin()]
        below, above = values[split_index - 1 : split_index + 1].tolist()
        coordinate = midpoint if below < (midpoint := below / 2 + above / 2) <= above else above
        halo_width = 2 * float(axes.search_radii[axis])
        halo_bounds = [coordinate - halo_width, coordinate + halo_width]
        halo_start, halo_end = np.searchsorted(values, halo_bounds) / row_count
        load = max(halo_end / lower_fraction, (1 - halo_start) / (1 - lower_fraction))
        candidates.append((load - EXTENT_PREFERENCE * extents[axis] / max_extent, axis, coordinate))
    return min(candidates)[1:] if candidates else None
