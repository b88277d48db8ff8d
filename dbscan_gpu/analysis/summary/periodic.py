"""Unwrap each cluster at its largest gap, on a periodic axis or in longitude."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dbscan_gpu.analysis.summary.moments import Moments, compute_moments, convert_objects
from dbscan_gpu.analysis.summary.rows import LabelledRows, select_members
from dbscan_gpu.analysis.summary.segments import Segments
from dbscan_gpu.arrays.floats import wrap_points
from dbscan_gpu.arrays.integer_columns import LOW_BITS_MASK
from dbscan_gpu_kernels.contract import Array

# Gaps are found between this many bins of a period. A narrower gap may be missed, but a cluster
# that has no wider one spans the whole axis.
BIN_COUNT = 2**16


class PeriodicAxis(NamedTuple):
    """An axis whose values are reported from `start` to `start + period`."""

    period: float
    start: float = 0.0
    # Longitudes may equal either end, and are changed only if they are outside the range.
    is_closed: bool = False

    def find_outside(self, values: Array) -> Array:
        return (values < self.start) | (values > self.start + self.period)

    def wrap_values(self, values: Array) -> Array:
        """`values` in the range, as float64. Long integers are reduced before they are rounded."""
        period = self.period
        if self.is_closed:
            values = values.astype(np.float64)
            wrapped = (values - self.start) % period + self.start
            return np.where(self.find_outside(values), wrapped, values)
        values = convert_objects(values)
        if values.dtype == object:
            values = values % Fraction(period)
        elif values.dtype.kind != "f" and values.itemsize == 8:
            if period.is_integer() and period < 2**63:
                values = values % int(period)
            else:
                # float64 represents both terms exactly, and fmod is exact.
                low_bits = values & int(LOW_BITS_MASK)
                values = np.fmod(values - low_bits, period) + np.fmod(low_bits, period)
        values = values.astype(np.float64)
        return wrap_points(values[:, None], np.array([period]))[:, 0] if len(values) else values


class Unwrapping(NamedTuple):
    """For the clusters that may cross the boundary: their bounds on either side of the gap."""

    minima: Array
    maxima: Array
    # The weighted mean of the unwrapped values, relative to `minima`.
    mean_offsets: Array


def create_box_axes(periods: Array | None) -> dict[int, PeriodicAxis]:
    """The axis of each column that has a finite period."""
    lengths = [] if periods is None else periods.tolist()
    return {index: PeriodicAxis(each) for index, each in enumerate(lengths) if each < math.inf}


def create_longitude_axis(longitudes: Moments, full_turn: float) -> PeriodicAxis:
    """Longitudes keep the caller's convention: they start at 0 if any exceeds half a turn."""
    is_positive = (longitudes.minima >= 0).all() and (longitudes.maxima > full_turn / 2).any()
    return PeriodicAxis(full_turn, 0.0 if is_positive else -full_turn / 2, is_closed=True)


def find_wrapping_clusters(moments: Moments, axis: PeriodicAxis) -> Array:
    """The mask of the clusters that need `unwrap_clusters`."""
    minima, maxima = moments.minima.astype(np.float64), moments.maxima.astype(np.float64)
    # In any other cluster, the largest gap is the one across the boundary.
    is_long = maxima - minima > axis.period / 2
    return is_long | axis.find_outside(minima) | axis.find_outside(maxima)


def compute_bin_moments(
    cluster_labels: Array,
    axes: Mapping[int, PeriodicAxis],
    cluster_masks: Mapping[int, Array],
    rows: LabelledRows,
) -> dict[int, Moments]:
    """For each column in `cluster_masks`, the moments of each bin of the masked clusters."""
    member_indices, clusters = select_members(rows.labels, cluster_labels)
    bin_moments = {}
    for column, cluster_mask in cluster_masks.items():
        axis, is_selected = axes[column], cluster_mask[clusters]
        indices = member_indices[is_selected]
        values = axis.wrap_values(rows.points[indices, column])
        bins = np.minimum((values - axis.start) / axis.period * BIN_COUNT, BIN_COUNT - 1)
        ranks = (cluster_mask.cumsum() - 1)[clusters[is_selected]]
        keys = ranks * BIN_COUNT + bins.astype(np.int64)
        weights = None if rows.weights is None else rows.weights[indices]
        (bin_moments[column],) = compute_moments(keys, values[:, None], weights)
    return bin_moments


def unwrap_clusters(bins: Moments, period: float) -> Unwrapping:
    """Split each cluster's `bins` at their largest gap."""
    segments = Segments.from_keys(bins.keys // BIN_COUNT)
    previous_maxima = np.roll(bins.maxima, 1)
    previous_maxima[segments.starts] = bins.maxima[segments.last_indices]
    gaps = bins.minima - previous_maxima
    gaps[segments.starts] += period
    split_indices = segments.find_first_minima(-gaps)
    minima = bins.minima[split_indices]
    offsets = unwrap_offsets(bins.minima - segments.broadcast_to_rows(minima), period)
    sums, weights = (
        np.add.reduceat(values, segments.starts)
        for values in (bins.offset_sums + bins.weights * offsets, bins.weights)
    )
    mean_offsets = sums / np.where(weights == 0, np.nan, weights)
    return Unwrapping(minima, previous_maxima[split_indices], mean_offsets)


def unwrap_offsets(offsets: Array, period: float) -> Array:
    """Offsets from a cluster's lower bound, which are negative beyond the periodic boundary."""
    return offsets + period * (offsets < 0)
