"""Integers that span more than float64 represents, as a year of nanoseconds does.

The tree kernels run on the rounded points, at a lower and an upper bound of eps. Results that are
equal hold for every eps between. If they differ, a search that subtracts the integers decides.
"""

from typing import TYPE_CHECKING, NamedTuple

from dbscan_gpu.arrays.device_arrays import copy_to_host
from dbscan_gpu.arrays.integer_columns import IntegerColumn, find_rounded_columns
from dbscan_gpu.errors import ParameterError
from dbscan_gpu.metrics.spaces import build_space, build_unconverted_space, check_boxsize, get_radii
from dbscan_gpu.metrics.spec import MIN_EPS, Geometry
from dbscan_gpu.parameters import Settings
from dbscan_gpu_kernels.contract import Array

if TYPE_CHECKING:
    from dbscan_gpu_kernels.edges import IntegerDistances


class Rounding(NamedTuple):
    """The effect of converting some points to float64."""

    # The exact values of each rounded column, by column index.
    columns: dict[int, IntegerColumn]
    # An upper bound on how far the rounding moves a distance.
    coordinate_error: float
    # On the rounded points, the first eps finds no false neighbour and the second misses none.
    eps_bounds: tuple[float, float]


def find_rounding(points: Array, settings: Settings) -> Rounding | None:
    """None if float64 keeps every difference that matters to the tree kernels."""
    metric = settings.metric
    if points.dtype.kind == "f" or metric.geometry is not Geometry.FLAT:
        return None
    space = build_unconverted_space(points, metric, settings.eps, None, settings.column_eps)
    periods = check_boxsize(settings.boxsize, points.shape[1], metric)
    columns = find_rounded_columns(points, get_radii(space), periods)
    if not columns:
        return None
    # Multiples of float64's roundoff, 2^-53, with room to spare: 32 for converting, wrapping and
    # subtracting two coordinates, and 8 for each column's term in the distance.
    radius, units = space.radius, settings.column_eps or [1.0] * points.shape[1]
    coordinate_error = 2.0**-48 * sum(
        float(column.values.max()) / units[index] for index, column in columns.items()
    )
    error_bound = coordinate_error + radius * int(points.shape[1]) * 2.0**-50
    lower_eps, upper_eps = (
        max(bound**metric.eps_exponent, MIN_EPS)
        for bound in (max(radius - error_bound, 0), radius + error_bound)
    )
    return Rounding(columns, coordinate_error, (lower_eps, upper_eps))


def build_integer_distances(
    points: Array, rounding: Rounding, settings: Settings
) -> "IntegerDistances":
    """Distances from exact differences, which only the CPU computes."""
    from dbscan_gpu_kernels.edges import IntegerDistances

    if settings.device not in ("auto", "cpu"):
        cause = "integers that span over 2^53 and lie within rounding of eps need the CPU"
        raise ParameterError("device", f"'auto' or 'cpu', since {cause}", settings.device)
    space = build_space(
        copy_to_host(points),
        settings.metric,
        settings.eps,
        boxsize=settings.boxsize,
        column_eps=settings.column_eps,
    )
    return IntegerDistances(space, rounding.columns, rounding.coordinate_error)
