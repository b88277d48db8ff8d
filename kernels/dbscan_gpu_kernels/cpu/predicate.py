"""The exact neighbour predicate, for pairs that the tree's stored precision leaves undecided."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu.codes.rows import ACCEPTED, UNDECIDED, RowCodes, compare_row_codes
from dbscan_gpu_kernels.cpu.jit import inline, inline_fastmath, to_uint64
from dbscan_gpu_kernels.cpu.rows import PointSource, get_readonly_view, read_coordinate

EUCLIDEAN, MANHATTAN = int(Norm.EUCLIDEAN), int(Norm.MANHATTAN)

_NO_COLUMN_VALUES = get_readonly_view(np.empty(0))


class ApproximateDistanceFilter(NamedTuple):
    """Two fast distances between unprojected rows, which decide nearly all candidate pairs."""

    row_codes: RowCodes
    # The codes' error grows with the rows' lengths, and that of a difference of these does not.
    values: NDArray[Any]
    reciprocal_lengths: NDArray[Any]
    accept_threshold: float
    reject_threshold: float


class ExactPredicate(NamedTuple):
    source: PointSource
    norm: int
    distance_threshold: float
    periods: NDArray[np.float64]
    divisors: NDArray[np.float64]
    approximate_filter: ApproximateDistanceFilter | None


def build_exact_predicate(
    space: Space, source: PointSource, approximate_filter: ApproximateDistanceFilter | None
) -> ExactPredicate:
    periods, divisors = (
        _NO_COLUMN_VALUES if values is None else get_readonly_view(np.array(values))
        for values in (space.periods, space.divisors)
    )
    threshold = float(space.distance_threshold)
    return ExactPredicate(source, int(space.norm), threshold, periods, divisors, approximate_filter)


@inline
def are_neighbours(
    predicate: ExactPredicate, prefilter: ApproximateDistanceFilter | None, row: int, other_row: int
) -> bool:
    """Return whether two rows of one group and one time window are neighbours.

    `prefilter` is `predicate.approximate_filter`. It is passed separately because Numba eliminates
    a dead branch only for an argument that is None.
    """
    source = predicate.source
    if prefilter is not None:
        result = compare_row_codes(prefilter.row_codes, row, other_row)
        if result != UNDECIDED:
            return result == ACCEPTED
        distance = _compute_approximate_distance(prefilter, source.column_count, row, other_row)
        if not prefilter.accept_threshold < distance <= prefilter.reject_threshold:
            return distance <= prefilter.accept_threshold
    distance = compute_reduced_distance(
        source, predicate.norm, predicate.periods, row, other_row, predicate.divisors
    )
    return distance <= predicate.distance_threshold


@inline
def compute_reduced_distance(
    source: PointSource,
    norm: int,
    periods: NDArray[np.float64],
    row: int,
    other_row: int,
    divisors: NDArray[np.float64] | None = None,
) -> float:
    """Return the exact reduced distance. Without fastmath, Numba emits no fused multiply-add."""
    distance = 0.0
    for column in range(source.column_count):
        difference = abs(
            read_coordinate(source, row, column) - read_coordinate(source, other_row, column)
        )
        if periods.size and periods[column] - difference < difference:
            difference = periods[column] - difference
        if divisors is not None and divisors.size:
            difference /= divisors[column]
        if norm == EUCLIDEAN:
            distance += difference * difference
        elif norm == MANHATTAN:
            distance += difference
        elif difference > distance:
            distance = difference
    return distance


@inline_fastmath
def _compute_approximate_distance(
    prefilter: ApproximateDistanceFilter, column_count: int, row: int, other_row: int
) -> float:
    scale, other_scale = prefilter.reciprocal_lengths[row], prefilter.reciprocal_lengths[other_row]
    distance = prefilter.values.dtype.type(0)
    for column in range(column_count):
        value = prefilter.values[to_uint64(row * column_count + column)] * scale
        difference = (
            value - prefilter.values[to_uint64(other_row * column_count + column)] * other_scale
        )
        distance += difference * difference
    return float(distance)
