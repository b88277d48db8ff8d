"""What the distance tests need to know about a tree: its norm, thresholds and axes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbscan_gpu_kernels.common.precision import CoordinateEncoding
from dbscan_gpu_kernels.contract import Norm, Space
from dbscan_gpu_kernels.cpu.time_axis import TimeAxis

# Each of these costs a compilation of its own, so only float32 Euclidean trees are specialised.
UNROLLED_AXIS_COUNTS = range(2, 9)


class DistanceParameters(NamedTuple):
    """The fields of a `CoordinateEncoding` that distance kernels need.

    Kernels are specialised on the norm, which the subclass gives, and on which fields are None.
    """

    accept_threshold: Any
    reject_threshold: Any
    # Empty for queries that do not wrap: see `localise_parameters`.
    periods: NDArray[Any] | None
    axis_count: int
    divisors: NDArray[Any] | None
    time_axis: TimeAxis | None
    # One item per axis if kernels are to be specialised on their number, otherwise empty.
    unrolled_axes: tuple[int, ...]


class EuclideanParameters(DistanceParameters): ...


class ManhattanParameters(DistanceParameters): ...


class ChebyshevParameters(DistanceParameters): ...


PARAMETER_CLASSES = (EuclideanParameters, ManhattanParameters, ChebyshevParameters)


def build_distance_parameters(
    space: Space, encoding: CoordinateEncoding, time_axis: TimeAxis | None = None
) -> DistanceParameters:
    axis_count = encoding.count_axes(space)
    is_common = space.norm == Norm.EUCLIDEAN and encoding.dtype == np.float32
    return PARAMETER_CLASSES[space.norm](
        encoding.dtype(encoding.accept_threshold),
        encoding.dtype(encoding.reject_threshold),
        None if space.periods is None else encoding.periods,
        axis_count,
        encoding.divisors,
        time_axis,
        (0,) * axis_count if is_common and axis_count in UNROLLED_AXIS_COUNTS else (),
    )
