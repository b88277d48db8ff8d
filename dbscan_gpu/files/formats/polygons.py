"""Write a table with a geometry for each row, as GeoPackage, GeoJSON or GeoParquet."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from dbscan_gpu.files.cloud import Array
from dbscan_gpu.files.crs import Crs, parse_crs
from dbscan_gpu.files.formats import geoparquet
from dbscan_gpu.files.formats.gis import geojson

GEOMETRY_COLUMN = "geometry"
DEFAULT_LAYER_NAME = "clusters"


def write_polygons(
    stream: BinaryIO, path: Path, table: Any, geometries: Array, crs: Crs | None
) -> None:
    """Write an Arrow `table` with 2-D Shapely `geometries`, in the format that `path` names."""
    suffix = path.suffix.lower()
    horizontal_crs = parse_crs(crs.system.to_2d().to_wkt()) if crs and crs.system else None
    if crs and (horizontal_crs is None or (suffix == ".geojson" and not horizontal_crs.urn)):
        warnings.warn(f"the CRS ({crs.name}) cannot be stored in {path}", stacklevel=1)
    geometries = _promote_to_multipolygons(geometries)
    if suffix == ".geojson":
        _write_geojson(stream, path, table, geometries, horizontal_crs)
        return
    _, first_indices = np.unique(shapely.get_type_id(geometries), return_index=True)
    type_names = [geometry.geom_type for geometry in geometries[first_indices]]
    table = table.append_column(GEOMETRY_COLUMN, pa.array(shapely.to_wkb(geometries), pa.binary()))
    if suffix == ".gpkg":
        _write_geopackage(stream, path, table, type_names, horizontal_crs)
    else:
        table = geoparquet.declare_geometry(table, GEOMETRY_COLUMN, type_names, horizontal_crs)
        pq.write_table(table, stream)


def _promote_to_multipolygons(geometries: Array) -> Array:
    """A layer has one geometry type, so one multipolygon makes every polygon a multipolygon."""
    type_ids = shapely.get_type_id(geometries)
    is_polygon = type_ids == shapely.GeometryType.POLYGON
    if is_polygon.any() and (type_ids == shapely.GeometryType.MULTIPOLYGON).any():
        geometries = geometries.copy()
        geometries[is_polygon] = shapely.multipolygons(geometries[is_polygon, None])
    return geometries


def _write_geopackage(
    stream: BinaryIO, path: Path, table: Any, type_names: list[str], crs: Crs | None
) -> None:
    from dbscan_gpu.files.formats.gis import geopackage, geopackage_crs, ogr

    geopackage.check_closed(path)
    buffer = BytesIO()
    ogr.write_table(
        ogr.convert_columns(table, path),
        buffer,
        driver="GPKG",
        layer=path.stem if geopackage.is_valid_layer_name(path.stem) else DEFAULT_LAYER_NAME,
        geometry_name=GEOMETRY_COLUMN,
        geometry_type="Unknown" if len(type_names) > 1 else [*type_names, "Polygon"][0],
        crs=crs,
    )
    stream.write(geopackage_crs.replace_placeholder(buffer.getbuffer(), crs))


def _write_geojson(
    stream: BinaryIO, path: Path, table: Any, geometries: Array, crs: Crs | None
) -> None:
    geojson.write_table(
        stream,
        geojson.convert_columns(table, path),
        lambda batch: pa.array(shapely.to_geojson(geometries[batch]), pa.string()),
        geojson.build_crs_member(crs),
    )
