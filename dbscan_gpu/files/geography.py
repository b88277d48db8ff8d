"""Checks and conversions for coordinates on the Earth."""

import math
from collections.abc import Sequence

import numpy as np

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud
from dbscan_gpu.files.columns import normalize_name, split_unit
from dbscan_gpu.metrics.column_order import check_column_order
from dbscan_gpu.metrics.registry import get_metric_spec

# The relative error of a coordinate that was rounded when it was copied to an attribute.
MAX_COPY_ERROR = 1e-6


def check_latitude_first(cloud: Cloud, names: list[str], metric: str) -> None:
    try:
        check_column_order(names, get_metric_spec(metric))
    except ValueError:
        cause = f"the latitude must come first, but --columns is {','.join(names)}"
        advice = "reverse it, or use --lat and --lon for degrees"
        raise FileError(cloud.path, f"{cause}; {advice}") from None


def compute_unit_scales(cloud: Cloud, names: list[str], warnings: list[str]) -> Array | None:
    """The factors that convert z to the unit of x and y, or None if it needs no conversion."""
    crs = cloud.crs
    if cloud.geometry_axes:  # Attributes may have taken the names x, y and z.
        axes = dict(zip((cloud.names[index] for index in cloud.geometry_axes), "xyz", strict=False))
        names = [axes.get(name, "") for name in names]
    if not (crs and crs.horizontal_unit and crs.vertical_unit and "z" in names):
        return None
    factor = crs.vertical_unit.metres / crs.horizontal_unit.metres
    # Files use the foot and the US survey foot, 2 ppm apart, interchangeably.
    if math.isclose(factor, 1, rel_tol=1e-5) or not {"x", "y"} & set(names):
        return None
    units = f"from {crs.vertical_unit.name} to {crs.horizontal_unit.name}"
    warnings.append(f"z is converted {units}, the unit of x, y and eps; outputs keep its unit")
    return np.array([factor if name == "z" else 1.0 for name in names])


def identify_map_axes(cloud: Cloud, indices: Sequence[int]) -> list[str]:
    """For each column in `indices`, the horizontal axis that it holds: "x", "y" or ""."""
    if not cloud.geometry_axes:
        names = (normalize_name(split_unit(cloud.names[index])[0]) for index in indices)
        return [name if name in ("x", "y") else "" for name in names]

    def identify_axis(index: int) -> str:
        # An attribute may copy a coordinate of the geometry, or hold one in another CRS.
        axes = dict(zip(cloud.geometry_axes, "xy", strict=False))
        if index in cloud.geometry_axes:
            return axes.get(index, "")
        values = np.ma.masked_invalid(cloud.get_numeric_field(index))
        for axis_index, axis in axes.items():
            coordinates = np.ma.masked_invalid(cloud.get_numeric_field(axis_index))
            if values.ndim == 1 and np.ma.allclose(values, coordinates, rtol=MAX_COPY_ERROR):
                return axis
        return ""

    return list(map(identify_axis, indices))


def check_latitudes(cloud: Cloud, index: int, values: Array, used_mask: Array) -> None:
    for row_index in np.flatnonzero(used_mask & (abs(values) > 90))[:1]:
        location = f"row {row_index + 1:,}, column '{cloud.names[index]}'"
        is_geometry = index in cloud.geometry_axes
        advice = "for map units, pass --columns x,y" if is_geometry else "check --lat and --lon"
        cause = f"is not a latitude from -90 to 90 degrees; {advice}"
        raise FileError(cloud.path, f"{location}: {values[row_index]} {cause}", int(row_index))
