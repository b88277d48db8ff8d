"""Shapefile. GDAL reads and creates it; a labelled copy differs from its input by a DBF column."""

import struct
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions, RowSelector, RowWriter
from dbscan_gpu.files.crs import FILE_REFERENCE, Crs, parse_crs
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats import arrow_tables, arrow_types
from dbscan_gpu.files.formats.geometry import Coordinates
from dbscan_gpu.files.formats.gis import dbf, ogr
from dbscan_gpu.files.formats.gis.layers import PointLayer, convert_to_layer, format_timestamps
from dbscan_gpu.files.suffixes import find_sidecars

HEADER = struct.Struct(">i20xI72x")  # The file code, and the file's size in 16-bit words.
FILE_CODE = 9994
INDEX_RECORD_SIZE = 8
GDAL_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
# GDAL would take a column of exactly this name for record numbers, and store no value.
GDAL_KEY_NAME = "OGC_FID"
MAX_NAME_SIZE, MAX_TEXT_SIZE, MAX_FIELD_COUNT = 10, 254, 255
# GDAL writes 15 decimals in 24 characters, and reads integers of over 18 characters as floats.
MIN_FLOAT, MAX_FLOAT, MAX_INTEGER = 1e-6, 1e22, 1e17


class ShapefileCloud(ogr.LayerCloud):
    contents: dict[str, bytes]
    """Each file of the set, by suffix."""


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    paths = {".shp": path, **find_sidecars(path)}
    contents = {suffix: each.read_bytes() for suffix, each in paths.items()}
    _check_sizes(path, contents)
    # In an archive, GDAL sees these files and no others, under names that it cannot misparse.
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for suffix in contents.keys() & GDAL_SUFFIXES:
            # GDAL would open the grids that a CRS names; `read_geometry_crs` does not.
            if suffix != ".prj" or not FILE_REFERENCE.search(contents[suffix].decode("latin-1")):
                archive.writestr(f"layer{suffix}", contents[suffix])
    try:
        cloud = ogr.read_layer(ShapefileCloud, path, buffer.getvalue(), None)
        cloud.columns.validate(full=True)
    except (UnicodeDecodeError, pa.ArrowInvalid):
        # Text that declares no encoding and is not UTF-8 is in dBASE's default.
        cloud = ogr.read_layer(ShapefileCloud, path, buffer.getvalue(), None, encoding="ISO-8859-1")
    cloud.contents, cloud.crs = contents, cloud.crs or read_geometry_crs(path, parse_options)
    return cloud


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    projection = find_sidecars(path).get(".prj")
    return parse_crs(projection.read_text("utf-8-sig", "replace")) if projection else None


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    _check_name(cloud.label_field, path)
    source = cloud if isinstance(cloud, ShapefileCloud) else None
    get_layer_writer = cache(lambda: _create_layer_writer(cloud, path))
    if source is None:
        get_layer_writer()

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> dict[str, bytes]:
        if source and isinstance(rows, slice):
            table = dbf.append_labels(
                source.contents[".dbf"], source.feature_ids, labels, cloud.label_field
            )
            contents = {**source.contents, ".dbf": table}
        else:
            with TemporaryDirectory() as directory:
                get_layer_writer()(Path(directory, "layer.shp"), rows, labels, encoding="UTF-8")
                contents = {each.suffix: each.read_bytes() for each in Path(directory).iterdir()}
            if cloud.crs and cloud.crs.references_files:
                contents[".prj"] = cloud.crs.format_wkt1("ESRI").encode()
        stream.write(contents.pop(".shp"))
        return contents

    return write_rows


def _check_sizes(path: Path, contents: dict[str, bytes]) -> None:
    """GDAL would return missing geometries or fewer rows for a damaged set, without an error."""
    for suffix in (".shx", ".dbf"):
        if suffix not in contents:
            raise FileError(path, f"{path.with_suffix(suffix).name} must be in the same directory")
    for suffix in (".shp", ".shx"):
        file_code, word_count = HEADER.unpack_from(contents[suffix])
        if file_code != FILE_CODE or 2 * word_count != len(contents[suffix]):
            raise ValueError(f"the header of its {suffix} does not match that file")
    point_count = (len(contents[".shx"]) - HEADER.size) // INDEX_RECORD_SIZE
    if (record_count := dbf.count_records(contents[".dbf"])) != point_count:
        raise create_count_error(path, point_count, f"{record_count:,} records in its .dbf")


def _check_name(name: str, path: Path) -> None:
    if len(name.encode()) > MAX_NAME_SIZE:
        reason = f"a Shapefile's names have at most {MAX_NAME_SIZE} bytes; use .gpkg"
        raise arrow_tables.create_field_error(path, name, reason)


def _create_layer_writer(cloud: Cloud, path: Path) -> ogr.LayerWriter:
    layer = convert_to_layer(cloud, path)
    table = layer.attributes
    if "m" in layer.coordinates:  # pyogrio cannot declare a layer with M values.
        measures = arrow_tables.to_arrow(layer.coordinates.pop("m"))
        table = arrow_tables.append_column(table, "m", measures)
    coordinates = _remove_partial_points(layer.coordinates, cloud, path)
    if table.num_columns >= MAX_FIELD_COUNT:
        raise FileError(path, f"a Shapefile has at most {MAX_FIELD_COUNT} fields; use .gpkg")
    for index, field in enumerate(table.schema):
        _check_name(field.name, path)
        if pa.types.is_timestamp(field.type):
            table = table.set_column(index, field.name, format_timestamps(table[index]))
        elif reason := _describe_value_loss(table[index]):
            raise arrow_tables.create_field_error(path, field.name, f"{reason}; use .gpkg")
    *names, label_field = (
        name.lower() if name == GDAL_KEY_NAME else name
        for name in (*table.column_names, cloud.label_field)
    )
    layer = PointLayer(coordinates, table.rename_columns(names), layer.crs)
    return ogr.create_layer_writer(layer, label_field, path)


def _remove_partial_points(coordinates: Coordinates, cloud: Cloud, path: Path) -> Coordinates:
    """A Shapefile's point is finite or null. Coordinates from a table then also stay attributes."""
    is_finite = np.logical_and.reduce([np.isfinite(values) for values in coordinates.values()])
    is_null = np.isnan(coordinates["x"]) & np.isnan(coordinates["y"])
    if not (is_partial := ~(is_finite | is_null)).any():
        return coordinates
    if cloud.geometry_axes:
        cause = f"row {is_partial.argmax() + 1:,} has a missing or infinite coordinate"
        raise FileError(path, f"{cause}, which a Shapefile cannot store; use .gpkg")
    return {axis: np.where(is_partial, np.nan, values) for axis, values in coordinates.items()}


def _describe_value_loss(column: Any) -> str | None:
    if arrow_types.is_text(column.type):
        is_long = (pc.max(pc.binary_length(column)).as_py() or 0) > MAX_TEXT_SIZE
        return f"text of over {MAX_TEXT_SIZE} bytes" if is_long else None
    if column.type in (pa.binary(), pa.large_binary()):
        return "binary data"
    if not arrow_types.is_number(column.type):
        return None
    magnitudes = abs(np.ma.filled(arrow_tables.to_numpy(column), 0).astype(np.float64))
    limit = MAX_INTEGER if pa.types.is_integer(column.type) else MAX_FLOAT
    small = magnitudes[magnitudes < MIN_FLOAT]
    # A value may lose what is negligible beside the column's others, as float64 arithmetic does.
    is_too_small = np.nanmax(magnitudes, initial=0) < MIN_FLOAT and (small != small.round(15)).any()
    if is_too_small or (magnitudes >= limit).any():
        return "its numbers do not fit 24 characters with 15 decimals"
    return None
