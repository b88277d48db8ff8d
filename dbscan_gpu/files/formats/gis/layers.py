"""Any cloud as a layer of points with attributes, which is what the GIS formats store."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Cloud
from dbscan_gpu.files.columns import find_axes
from dbscan_gpu.files.crs import WGS84, Crs, parse_crs
from dbscan_gpu.files.formats import arrow_tables, arrow_types
from dbscan_gpu.files.formats.geometry import Coordinates, GeometryCloud
from dbscan_gpu.metrics.column_order import is_latitude_first
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER


class PointLayer(NamedTuple):
    coordinates: Coordinates
    attributes: Any
    """An Arrow table without labels, dictionaries, views or fixed-size lists."""
    crs: Crs | None


def convert_to_layer(cloud: Cloud, path: Path) -> PointLayer:
    """The layer to write to `path`, with the cloud's geometry or else its coordinates."""
    if isinstance(cloud, GeometryCloud) and cloud.geometry_error:
        raise FileError(path, f"only points are converted, and {cloud.geometry_error}")
    crs = cloud.crs
    if isinstance(cloud, GeometryCloud) and cloud.geometry_axes:
        coordinates, table = cloud.get_coordinates(), cloud.get_attributes()
    else:
        coordinates, table = _split_coordinates(cloud, path)
    if crs is None and cloud.is_clustered_in_degrees:
        crs = parse_crs(WGS84)
    table = arrow_tables.drop_label_column(table, cloud.label_field)
    table = arrow_tables.flatten_list_columns(table)
    columns = [_simplify_column(column) for column in table.columns]
    for name, column in zip(table.column_names, columns, strict=True):
        if arrow_types.is_text(column.type):
            arrow_tables.check_utf8(column, name, path)
    schema = pa.schema(
        [field.with_type(column.type) for field, column in zip(table.schema, columns, strict=True)]
    )
    return PointLayer(coordinates, pa.Table.from_arrays(columns, schema=schema), crs)


def format_timestamps(column: Any) -> Any:
    """ISO 8601 text, with every digit and with the UTC offset if there is one."""
    return pc.strftime(column, "%Y-%m-%dT%H:%M:%S" + "%Ez" * (column.type.tz is not None))


def _split_coordinates(cloud: Cloud, path: Path) -> tuple[Coordinates, Any]:
    """The coordinates of a cloud without geometries, and the fields that they do not replace."""
    is_geographic = cloud.is_clustered_in_degrees and cloud.crs is None
    indices = (not is_geographic and find_axes(cloud)) or list(cloud.clustered_axes)
    if not is_geographic and is_latitude_first([cloud.names[index] for index in indices]):
        indices[:2] = indices[1::-1]  # A geometry's x is the longitude, whatever the metric.
    fields = [cloud.get_numeric_field(index) for index in indices]
    axes = [values for field in fields for values in (field.T if field.ndim == 2 else [field])]
    if len(axes) not in (2, 3):
        raise FileError(path, f"a point needs 2 or 3 coordinates, not {len(axes)}; use .parquet")
    coordinates = {
        axis: np.ma.filled(values.astype(np.float64, copy=False), np.nan)
        for axis, values in zip("xyz", axes, strict=False)
    }
    # Other names carry information, and a geometry cannot store half a point or a long integer.
    is_replaced = [cloud.names[index] for index in indices] == list(coordinates) and all(
        (abs(values) < MAX_EXACT_INTEGER).all() for values in coordinates.values()
    )
    table = arrow_tables.convert_to_table(cloud)
    kept_indices = [i for i in range(table.num_columns) if not (is_replaced and i in indices)]
    return coordinates, table.select(kept_indices)


def _simplify_column(column: Any) -> Any:
    column = arrow_types.decode_column(column)
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    # GIS formats would round a decimal to float64.
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string())
    return column
