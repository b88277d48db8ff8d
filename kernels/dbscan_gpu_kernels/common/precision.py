"""How a tree stores coordinates, and the error bounds on distances between stored coordinates.

Both backends take their thresholds from here, so the error analysis is written once.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Norm, Space

# Twice float32's unit roundoff. The factor of two covers second-order terms, underflow, rounding in
# the exact predicate and rounding of the thresholds.
FLOAT32_EPSILON = 2.0**-23

# With a larger error, as a fraction of the radius, exact rechecks cost more than float32 saves.
MAX_RELATIVE_ERROR = 1 / 128

# In units of the radius. Below this, no sum of squared differences overflows float32.
MAX_STORED_MAGNITUDE = 1e15

# Groups are at least this many radii apart along the group axis.
GROUP_SPACING_RADII = 4.0

# With thresholds further apart than this ratio, rechecks cost more than an axis for the groups.
MAX_IN_LINE_RATIO = 1.008

# Up to this count, a group code times a power of two is exact in float32.
MAX_FLOAT32_GROUPS = 2**24


class CoordinateEncoding(NamedTuple):
    """Stored axis k is `dtype((coordinate[columns[k]] - origin[k]) * axis_scales[k])`.

    With groups, `code * group_spacing` is added to `group_axis` before rounding. If that is None,
    it is stored as one more axis, last.

    Consider a reduced distance accumulated in `dtype` over the stored axes, or a bound on it from
    bounding boxes. A pair are neighbours if it is <= `accept_threshold`, and are not if it is >
    `reject_threshold`; in between, the exact predicate decides. In float32, any summation order and
    fused multiply-add are allowed. In float64 they are not: the computation is then the exact
    predicate, the thresholds are equal, and box bounds hold because rounding is monotone.
    """

    dtype: type[np.floating[Any]]
    columns: NDArray[np.intp]
    origin: NDArray[np.float64]
    # Stored units per unit of distance. In float32, `axis_scales` is this over `Space.divisors`.
    scale: float
    axis_scales: NDArray[np.float64]
    # (stored axes, 2): what a stored difference is still to be divided by, and its reciprocal.
    # None in float32.
    divisors: NDArray[np.float64] | None
    group_spacing: float
    # Per stored axis, in `dtype`; infinite where it does not wrap, empty if none does.
    periods: NDArray[np.floating[Any]]
    accept_threshold: float
    reject_threshold: float
    group_axis: int | None = None

    def count_axes(self, space: Space) -> int:
        return len(self.columns) + (space.groups is not None and self.group_axis is None)


def build_exact_encoding(space: Space) -> CoordinateEncoding:
    """Return the encoding that stores the coordinates unchanged in float64."""
    column_count = space.points.shape[1]
    periods = _build_stored_periods(
        space, None if space.periods is None else space.periods.tolist(), np.float64
    )
    divisors = None
    if space.divisors is not None:
        divisors = np.append(space.divisors, [] if space.groups is None else [1.0])
        divisors = np.column_stack([divisors, 1 / divisors])
    return CoordinateEncoding(
        np.float64,
        np.arange(column_count),
        np.zeros(column_count),
        1.0,
        np.ones(column_count),
        divisors,
        GROUP_SPACING_RADII * space.radius,
        periods,
        space.distance_threshold,
        space.distance_threshold,
    )


def select_fastest_encoding(
    space: Space,
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    columns: NDArray[np.intp],
    group_count: int,
    *,
    has_moved_points: bool = False,
) -> CoordinateEncoding:
    """Return a float32 encoding if its error is small enough, otherwise the exact encoding.

    Its origin is 0 if float32 stores the coordinates exactly, otherwise the centre of the bounds.
    `low` and `high` bound each column's coordinates; `columns` is the storage order.
    `has_moved_points` allows for stored values that are not the input's own.
    """
    # A power of two scales without rounding, and brings the radius into [0.5, 1).
    radius, exponent = math.frexp(space.radius)
    scale = math.ldexp(1.0, -exponent)
    # Python floats overflow to infinity without a warning, and are faster than NumPy for few
    # columns.
    scales = [scale] * len(low) if space.divisors is None else (scale / space.divisors).tolist()
    minima, maxima = low.tolist(), high.tolist()
    extents = [(maxima[i] - minima[i]) * factor for i, factor in enumerate(scales)]

    # Rounding two coordinates changes their difference by at most one roundoff of the extent. (If
    # the origin itself rounds far off centre, so few values lie within the bounds that all are
    # exact.) Wrapping adds two roundoffs of the period: one to store it, one to subtract from it.
    is_stored_exactly = not has_moved_points and _is_stored_exactly(space, low, high, scale)
    error_scales = [0.0] if is_stored_exactly else extents
    periods = None
    if space.periods is not None:
        scaled_periods = zip(
            map(operator.mul, space.periods.tolist(), scales), extents, strict=True
        )
        # If the empty interval of a period exceeds the extent plus four radii, no pair are
        # neighbours across it, so the axis need not wrap.
        periods = [
            period if period <= 2 * extent + 4 else math.inf for period, extent in scaled_periods
        ]
        error_scales = [
            extent + (2 * period if period < math.inf else 0)
            for period, extent in zip(periods, extents, strict=True)
        ]
    # By the triangle inequality the distance changes by at most the norm of those errors.
    # Subtracting, squaring and summing add a relative error of one roundoff per axis, plus two.
    error = FLOAT32_EPSILON * (
        _compute_norm(error_scales, space.norm) + (len(extents) + 4) * radius
    )
    if not error < MAX_RELATIVE_ERROR * radius or group_count > MAX_FLOAT32_GROUPS:
        return build_exact_encoding(space)

    power = 2 if space.norm == Norm.EUCLIDEAN else 1
    order = columns.tolist()
    origin = [0.0 if is_stored_exactly else minima[i] + (maxima[i] - minima[i]) / 2 for i in order]
    return CoordinateEncoding(
        np.float32,
        columns,
        np.array(origin),
        scale,
        np.array([scales[i] for i in order]),
        None,
        GROUP_SPACING_RADII,
        _build_stored_periods(space, periods and [periods[i] for i in order], np.float32),
        (radius - error) ** power,
        (radius + error) ** power,
    )


@np.errstate(over="ignore", invalid="ignore")
def encode_groups_in_line(
    space: Space,
    low: NDArray[np.float64],
    high: NDArray[np.float64],
    columns: NDArray[np.intp],
    group_count: int,
) -> CoordinateEncoding | None:
    """Return a float32 encoding with the groups one after another along the narrowest column.

    That saves an axis. Return None if the line is too long to be precise.
    """
    if space.periods is not None:
        return None
    radii = np.full(len(low), space.radius) if space.divisors is None else space.divisors
    magnitudes = high - low
    column = int((magnitudes / radii).argmin())
    spacing = magnitudes[column] + GROUP_SPACING_RADII * radii[column]
    magnitudes[column] += spacing * group_count
    encoding = select_fastest_encoding(
        space, -magnitudes, magnitudes, columns, group_count, has_moved_points=True
    )
    if (
        encoding.dtype != np.float32
        or encoding.reject_threshold > MAX_IN_LINE_RATIO * encoding.accept_threshold
    ):
        return None
    axis = columns.tolist().index(column)
    return encoding._replace(
        origin=(low + (high - low) / 2)[columns],
        group_spacing=float(spacing * encoding.axis_scales[axis]),
        group_axis=axis,
    )


def _is_stored_exactly(
    space: Space, low: NDArray[np.float64], high: NDArray[np.float64], scale: float
) -> bool:
    """Return whether the coordinates are float32 values that `scale` keeps in range.

    Scaling by a power of two is then exact, except for underflow far below the radius.
    """
    is_transformed = not (space.periods is space.lengths is space.divisors is None)
    if space.points.itemsize != 4 or is_transformed:
        return False
    return bool(max(-min(low.tolist()), *high.tolist()) * scale < MAX_STORED_MAGNITUDE)


def _compute_norm(magnitudes: list[float], norm: Norm) -> float:
    if norm == Norm.EUCLIDEAN:
        return math.hypot(*magnitudes)
    return sum(magnitudes) if norm == Norm.MANHATTAN else max(magnitudes)


def _build_stored_periods(
    space: Space, periods: list[float] | None, dtype: type[np.floating[Any]]
) -> NDArray[np.floating[Any]]:
    if periods is None:
        return np.empty(0, dtype)
    return np.array(periods + [math.inf] * (space.groups is not None), dtype)
