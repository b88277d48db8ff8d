"""Float32 storage for data whose bounds a few outliers stretch beyond float32's precision.

Outside a window around the other points, each gap between consecutive coordinates of an axis is
stored as at most MAX_GAP. A difference of up to that is unchanged, and a larger one remains at
least that, so the stored points have the same neighbours.
"""

import math
from operator import sub, truediv
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.precision import CoordinateEncoding
from dbscan_gpu_kernels.contract import Space
from dbscan_gpu_kernels.cpu.jit import inline, to_int64
from dbscan_gpu_kernels.cpu.lanes import LANE_BITS, LANES, load_lanes, reduce_max, reduce_min
from dbscan_gpu_kernels.cpu.rows import PointSource, read_coordinate, sample_rows

# In stored units, in which the search radius is under 1.
MAX_GAP = 2.0

# If the two thresholds are closer than this ratio, rechecks are too rare to be worth reducing.
MAX_THRESHOLD_RATIO = 1.002

# In radii: the minimum space for the outliers on each side of the window.
MIN_MARGIN = 2**9

# With more outliers on one side than one point in this many, the sample was not representative.
POINTS_PER_OUTLIER = 8


class Window(NamedTuple):
    # (low or high, column); infinite on a side that has no outliers.
    edges: NDArray[np.float64]
    # The same shape: bounds on the coordinates once the outliers have been moved.
    moved_bounds: NDArray[np.float64]
    # Space for the outliers of one side of one axis.
    values: NDArray[np.float64]
    positions: NDArray[np.int32]


NO_WINDOW = Window(np.empty((2, 0)), np.empty((2, 0)), np.empty(0), np.empty(0, np.int32))


class TooManyOutliersError(Exception):
    """The outliers do not fit in the margins of their `Window`."""


def is_precise(encoding: CoordinateEncoding) -> bool:
    """Return whether `encoding` is float32, with rounding errors that cost little time."""
    is_tight = encoding.reject_threshold < MAX_THRESHOLD_RATIO * encoding.accept_threshold
    return is_tight and encoding.dtype == np.float32


def find_window(space: Space, low: NDArray[np.float64], high: NDArray[np.float64]) -> Window | None:
    """Return a window around nearly all points, if it is much smaller than their bounds."""
    if space.periods is not None or space.lengths is not None or len(space.points) < 3:
        return None
    sample = sample_rows(space, 256)
    sample.sort(axis=0)
    trim_count = max(len(sample) // 32, 1)
    # Python floats overflow to infinity without a warning, and are faster for few columns.
    radii = [space.radius] * len(low) if space.divisors is None else space.divisors.tolist()
    minima, maxima = low.tolist(), high.tolist()
    trimmed_low, trimmed_high = sample[trim_count].tolist(), sample[-1 - trim_count].tolist()
    extent, trimmed_extent = (
        max(map(truediv, map(sub, highs, lows), radii))
        for lows, highs in ((minima, maxima), (trimmed_low, trimmed_high))
    )
    margin = max(trimmed_extent, MIN_MARGIN)
    if not 16 * margin < extent:
        return None
    edges, moved_bounds = [], []
    for sign, bounds, trimmed_bounds in ((-1, minima, trimmed_low), (1, maxima, trimmed_high)):
        for bound, trimmed_bound, radius in zip(bounds, trimmed_bounds, radii, strict=True):
            edge = trimmed_bound + sign * trimmed_extent * radius
            has_outliers = sign * bound > sign * edge
            edges.append(edge if has_outliers else sign * math.inf)
            moved_bounds.append(edge + sign * margin * radius if has_outliers else bound)
    capacity = len(space.points) // POINTS_PER_OUTLIER + 1024
    return Window(
        np.array(edges).reshape(2, -1),
        np.array(moved_bounds).reshape(2, -1),
        np.empty(capacity),
        np.empty(capacity, np.int32),
    )


@inline
def compress_outliers(
    source: PointSource,
    transform: Any,
    window: Window,
    points: NDArray[Any],
    boxes: NDArray[Any],
    rows: NDArray[np.int32],
) -> bool:
    """Move stored `points` from outside `window` to its margins, and update their leaves' `boxes`.

    Return False if they do not fit. `transform` is the tree's `CoordinateTransform`.
    """
    values, positions, last_leaf = window.values, window.positions, len(points) - 1
    for index in range(window.edges.size):
        axis, side, sign = index >> 1, index & 1, (index & 1) * 2 - 1
        column, scale = transform.columns[axis], transform.axis_scales[axis]
        edge, count = window.edges[side, column], 0
        stored_edge = (edge - transform.origin[axis]) * scale
        for leaf in range(len(points) if abs(edge) < np.inf else 0):
            # Rounding is monotone, so these include every leaf with a point beyond the edge.
            bound = boxes[leaf >> LANE_BITS, axis, side, leaf & LANES - 1]
            if sign * bound >= sign * np.float32(stored_edge):
                for position in range(leaf * LANES, (leaf + 1) * LANES):
                    value = sign * read_coordinate(source, to_int64(rows[position]), column)
                    if value > sign * edge:
                        if count == values.size:
                            return False
                        values[count], positions[count] = value, position
                        count += 1
        _sort_pairs(values, positions, count)

        offset, previous_value = 0.0, sign * edge
        for rank in range(count):
            offset += min((values[rank] - previous_value) * scale, MAX_GAP)
            leaf, lane = to_int64(positions[rank] >> LANE_BITS), positions[rank] & LANES - 1
            points[leaf, axis, lane], previous_value = stored_edge + sign * offset, values[rank]
        if offset > abs(window.moved_bounds[side, column] - edge) * scale:
            return False
        for rank in range(count):
            leaf = to_int64(positions[rank] >> LANE_BITS)
            stored = load_lanes(points, (leaf * points.shape[1] + axis) * LANES)
            # The last leaf's box also pads its sibling group.
            for lane in range(leaf & LANES - 1, LANES if leaf == last_leaf else leaf % LANES + 1):
                boxes[leaf >> LANE_BITS, axis, 0, lane] = reduce_min(stored)
                boxes[leaf >> LANE_BITS, axis, 1, lane] = reduce_max(stored)
    return True


@inline
def _sort_pairs(values: NDArray[np.float64], positions: NDArray[np.int32], count: int) -> None:
    """Shellsort the first `count` `values` with their `positions`: kernels have no `argsort`."""
    gap = count
    while gap > 1:
        gap = gap * 4 // 9 | 1
        for start in range(gap, count):
            value, position, index = values[start], positions[start], start
            while index >= gap and values[index - gap] > value:
                values[index], positions[index] = values[index - gap], positions[index - gap]
                index -= gap
            values[index], positions[index] = value, position
