"""Read and write layers with GDAL, through pyogrio.

GDAL selects a driver by a file's content, and some drivers open the files and URLs that the content
names. Callers therefore pass only sources that no other driver can claim.
"""

import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyogrio

from dbscan_gpu.files.cloud import Array, RowSelector
from dbscan_gpu.files.crs import Crs, parse_crs
from dbscan_gpu.files.formats import arrow_tables, arrow_types
from dbscan_gpu.files.formats.geometry import GeometryCloud, encode_points
from dbscan_gpu.files.formats.gis.layers import PointLayer, format_timestamps

GEOMETRY_NAME = "dbscan_gpu_geometry"
# `parse_crs` takes this name for no CRS.
PLACEHOLDER_NAME = "undefined placeholder"
PLACEHOLDER_WKT = f'LOCAL_CS["{PLACEHOLDER_NAME}",UNIT["metre",1]]'
# pyogrio's warnings about a missing CRS and M values describe cases that are handled here.
HARMLESS_WARNINGS = "'crs' was not provided|Measured \\(M\\) geometry|Layer .* non-M geometry"

_WARNINGS_LOCK = threading.Lock()  # Warning filters belong to the whole process.

LayerWriter = Callable[..., None]
"""Takes a GDAL destination, rows, their labels, and options for `pyogrio.write_arrow`."""


class LayerCloud(GeometryCloud):
    layer_name: str | None = None
    feature_ids: Array
    """The primary key or record number of each row."""


def read_layer[Layer: LayerCloud](
    cloud_type: type[Layer],
    path: Path,
    source: str | bytes,
    layer_name: str | None,
    stored_names: Collection[str] = (),
    **options: str,
) -> Layer:
    """Read a layer of `source`, which is the content or the GDAL name of the file `path`.

    Its key becomes a field if it is among `stored_names`. Any other is only a row number.
    """
    with _filter_warnings(action="default"):
        # GDAL's own Arrow timestamps drop the UTC offsets.
        metadata, table = pyogrio.read_arrow(
            source, layer_name, return_fids=True, datetime_as_string=True, **options
        )
    feature_ids = arrow_tables.to_numpy(table[0])
    for index, ogr_type in enumerate(metadata["ogr_types"], 1):
        if ogr_type == "OFTDateTime":
            table = table.set_column(
                index, table.field(index).name, arrow_types.cast_iso_times(table[index])
            )
    if table.field(0).name not in set(stored_names).difference(table.column_names[1:]):
        table = table.remove_column(0)
    has_geometry = metadata["geometry_type"] is not None
    if has_geometry:
        name = metadata["geometry_name"] or "geometry"
        name += "_" * (name in table.column_names[:-1])
        table = table.set_column(table.num_columns - 1, name, arrow_types.decode_column(table[-1]))
    cloud = cloud_type(path, table)
    cloud.layer_name, cloud.feature_ids = layer_name, feature_ids
    if has_geometry:
        cloud.crs = parse_crs(metadata["crs"])
        cloud.decode_geometry(name, keep_column=False)
    return cloud


def read_layer_crs(source: str | bytes, layer_name: str | None, **options: str) -> Crs | None:
    with _filter_warnings(action="ignore"):
        return parse_crs(pyogrio.read_info(source, layer_name, **options)["crs"])


def create_layer_writer(layer: PointLayer, label_field: str, path: Path) -> LayerWriter:
    """Raises FileError for a field that GDAL would not store exactly."""
    table = convert_columns(layer.attributes, path)
    table = arrow_tables.append_column(table, GEOMETRY_NAME, encode_points(layer.coordinates))
    label_rows = arrow_tables.LabelAppender(table, label_field)

    def write_layer(destination: Any, rows: RowSelector, labels: Array, **options: Any) -> None:
        write_table(
            label_rows(rows, labels),
            destination,
            geometry_name=GEOMETRY_NAME,
            geometry_type="Point Z" if "z" in layer.coordinates else "Point",
            crs=layer.crs,
            **options,
        )

    return write_layer


def convert_columns(table: Any, path: Path) -> Any:
    """`table` in types that GDAL stores exactly; raises FileError where there is none."""
    arrow_tables.check_distinct_names(table, path, ignore_case=True)
    for index, field in enumerate(table.schema):
        try:
            column = _convert_column(table[index])
        except (pa.ArrowInvalid, TypeError) as error:
            raise arrow_tables.create_field_error(path, field.name, field.type) from error
        table = table.set_column(index, field.with_type(column.type), column)
    return table


def write_table(table: Any, destination: Any, crs: Crs | None, **options: Any) -> None:
    """`pyogrio.write_arrow`, raising an error if a value would be truncated.

    GDAL would search the working directory for the grids of a `crs` that `references_files`. It
    gets PLACEHOLDER_WKT instead, which the caller must replace in the output.
    """
    wkt = crs and (PLACEHOLDER_WKT if crs.references_files else crs.wkt)
    with _filter_warnings(action="error"):
        pyogrio.write_arrow(table, destination, crs=wkt, **options)


@contextmanager
def _filter_warnings(action: Literal["default", "ignore", "error"]) -> Iterator[None]:
    """GDAL only warns when it truncates a value, from a callback in which a filter cannot raise."""
    with _WARNINGS_LOCK, warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", HARMLESS_WARNINGS)
        yield
    for warning in caught:
        if action == "error" and warning.category is RuntimeWarning:
            raise ValueError(str(warning.message))
        if action != "ignore":
            warnings.warn(warning.message, stacklevel=1)


def _convert_column(column: Any) -> Any:
    """A column in a type that GDAL stores exactly."""
    data_type = column.type
    if data_type == pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_timestamp(data_type):
        with suppress(pa.ArrowInvalid):  # GDAL has only milliseconds.
            return column.cast(pa.timestamp("ms", data_type.tz and "UTC"))
        return format_timestamps(column)
    if pa.types.is_time(data_type):
        return column.cast(pa.string())
    if pa.types.is_nested(data_type) or pa.types.is_duration(data_type):
        raise TypeError(data_type)
    return column
