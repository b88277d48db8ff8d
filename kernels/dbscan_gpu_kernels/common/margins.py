"""How a tree stores coordinates when the search radius is not known in advance.

It stores float32 around the median, with an error margin for each query, so an outlier harms no
other point. Where that leaves too many pairs undecided, it stores float64, which is exact.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.precision import (
    FLOAT32_EPSILON,
    CoordinateEncoding,
    build_exact_encoding,
)
from dbscan_gpu_kernels.contract import Norm, Space

# The largest stored float32 magnitude is near 2^48, so no sum of squares overflows.
STORED_EXPONENT = 48
# In stored units, this covers underflow: in float32 and, within `EXTENT_RANGE`, in float64.
UNDERFLOW_MARGIN = 2.0**-52
EXTENT_RANGE = 1e-100, 1e100

# Even exact distances need these margins, since several of them can have the same length.
FLOAT64_RELATIVE_MARGIN, FLOAT64_UNDERFLOW_MARGIN = 2.0**-46, 1e-150


class ErrorBounds(NamedTuple):
    """Two stored radii of a query are in their true order if they differ by more than a margin.

    The margin is `(upper_factor - 1) * radius + magnitude_factor * |query| + offset`.
    """

    lower_factor: Any
    upper_factor: Any
    magnitude_factor: Any
    offset: Any


class SearchEncoding(NamedTuple):
    coordinates: CoordinateEncoding
    # In the stored dtype.
    errors: ErrorBounds
    # Whether stored distances equal the reduced distances.
    is_exact: bool
    # Otherwise they are about this multiple of them.
    distance_scale: float


def generate_search_encodings(
    space: Space,
    bounds: tuple[NDArray[np.float64], NDArray[np.float64]],
    sample: NDArray[np.float64],
    *,
    has_integer_coordinates: bool = False,
) -> Iterator[SearchEncoding]:
    """Yield the float32 encoding if `bounds` allow one, and then the float64 encoding."""
    exact_encoding, column_count = build_exact_encoding(space), sample.shape[1]
    extent = compute_extent(*bounds)
    if EXTENT_RANGE[0] < extent < EXTENT_RANGE[1]:
        power = 2 if space.norm == Norm.EUCLIDEAN else 1
        # The many tied distances of small integers then need no recheck.
        is_exact = has_integer_coordinates and extent**power * column_count < 2**24
        scale = 1.0 if is_exact else math.ldexp(1.0, STORED_EXPONENT - math.frexp(extent)[1])
        # By descending variance, so that a partial sum exceeds its bound early.
        columns, periods = np.argsort(-sample.var(axis=0)), np.empty(0)
        period_sum = 0.0
        if space.periods is not None:
            # No difference wraps around a period beyond twice the extent.
            periods = np.minimum(space.periods[columns], 4 * extent) * scale
            period_sum = float(periods[periods < 4 * extent * scale].sum())
        encoding = exact_encoding._replace(
            dtype=np.float32,
            columns=columns,
            origin=np.sort(sample, axis=0)[len(sample) // 2, columns],
            scale=scale,
            axis_scales=np.full(column_count, scale),
            periods=periods.astype(np.float32),
            accept_threshold=0.0,
            reject_threshold=0.0,
        )
        errors = _bound_float32_errors(column_count, period_sum, is_exact)
        yield SearchEncoding(encoding, errors, is_exact, scale**power)
    margin = FLOAT64_RELATIVE_MARGIN
    errors = ErrorBounds(*np.array([1 - margin, 1 + margin, 0, FLOAT64_UNDERFLOW_MARGIN]))
    yield SearchEncoding(exact_encoding, errors, True, 1.0)


def compute_extent(low: NDArray[np.float64], high: NDArray[np.float64]) -> float:
    """The longest side of a box. Python floats overflow to infinity without a warning."""
    return float(max(b - a for a, b in zip(low.tolist(), high.tolist(), strict=True)))


def _bound_float32_errors(column_count: int, period_sum: float, is_exact: bool) -> ErrorBounds:
    """Twice the error of one stored radius, since a margin separates two.

    Storing moves a point p by at most one roundoff of |p|. For a target, that is at most |query|
    plus the radius plus, if it wraps, the periods, which also round twice. Subtracting, squaring,
    summing and applying the margin add a relative error of one roundoff for each axis, plus a few.
    """
    relative_margin = (16 if is_exact else column_count + 16) * FLOAT32_EPSILON
    offset = UNDERFLOW_MARGIN + 6 * FLOAT32_EPSILON * period_sum
    magnitude_factor = 0 if is_exact else 2.5 * FLOAT32_EPSILON
    errors = max(1 - relative_margin, 0), 1 + relative_margin, magnitude_factor, offset
    return ErrorBounds(*np.array(errors, np.float32))
