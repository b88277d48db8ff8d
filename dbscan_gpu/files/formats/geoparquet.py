"""The metadata that makes a Parquet file GeoParquet."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pyarrow as pa

from dbscan_gpu.files.cloud import is_label
from dbscan_gpu.files.formats.arrow_tables import append_column
from dbscan_gpu.files.formats.arrow_types import decode_column
from dbscan_gpu.files.formats.geometry import Coordinates, GeometryCloud, encode_points

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

GEO_KEY = b"geo"
DEFAULT_CRS = "OGC:CRS84"


class GeometryColumn(NamedTuple):
    name: str
    crs: Crs | None
    derived_names: list[str]


class AnnotatedWkbType(pa.ExtensionType):  # type: ignore[misc]
    """PyArrow writes this with Parquet's GEOMETRY or GEOGRAPHY annotation."""

    def __init__(self, storage_type: Any, parameters: bytes) -> None:
        self.parameters = parameters
        super().__init__(storage_type, "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return self.parameters

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: Any, serialized: bytes) -> Self:
        return cls(storage_type, serialized)


def list_annotations(file: Any) -> dict[str, dict[str, Any]]:
    """GeoArrow's parameters for each top-level column of the type GEOMETRY or GEOGRAPHY."""
    annotations = {}
    for column in file.schema:
        if column.logical_type.type in ("GEOMETRY", "GEOGRAPHY") and column.path == column.name:
            parameters = json.loads(column.logical_type.to_json())
            crs = parameters.get("crs") or DEFAULT_CRS
            is_json = isinstance(crs, str) and crs.startswith("{")
            annotations[column.name] = {"crs": json.loads(crs) if is_json else crs}
            if column.logical_type.type == "GEOGRAPHY":
                annotations[column.name]["edges"] = parameters.get("algorithm", "spherical")
    return annotations


def annotate_geometries(table: Any, annotations: dict[str, dict[str, Any]]) -> Any:
    """`table` with the annotations that reading removed from its columns."""
    for name, parameters in annotations.items():
        storage = decode_column(table[name])
        data_type = AnnotatedWkbType(storage.type, json.dumps(parameters).encode())
        index = table.schema.get_field_index(name)
        table = table.set_column(
            index, table.field(index).with_type(data_type), data_type.wrap_array(storage)
        )
    return table


def find_geometry_column(file: Any) -> GeometryColumn | None:
    """The primary geometry of a `ParquetFile`: by its `geo` metadata, or by its logical type."""
    metadata = file.metadata.metadata or {}
    with suppress(KeyError, TypeError, ValueError):  # Without valid metadata, it is a plain table.
        geo = json.loads(metadata[GEO_KEY])
        name = geo["primary_column"]
        # Tools that know nothing of GeoParquet drop the column and keep the metadata.
        if name in file.schema_arrow.names:
            description = geo["columns"][name]
            bounding_box = (description.get("covering") or {}).get("bbox", {})
            derived_names = [column_path[0] for column_path in bounding_box.values()]
            return _describe_column(name, description.get("crs", DEFAULT_CRS), derived_names)
    for name, parameters in list_annotations(file).items():
        definition = parameters["crs"]
        if isinstance(definition, str) and definition.startswith("projjson:"):
            definition = metadata.get(definition.removeprefix("projjson:").encode(), b"").decode()
        elif isinstance(definition, str):
            definition = definition.replace("srid:", "EPSG:")
        return _describe_column(name, definition, [])
    return None


def _describe_column(name: str, crs_definition: Any, derived_names: list[str]) -> GeometryColumn:
    from dbscan_gpu.files.crs import parse_crs

    return GeometryColumn(name, parse_crs(crs_definition), derived_names)


def convert_layer(cloud: GeometryCloud) -> Any:
    """A GIS layer as a table with GeoParquet metadata."""
    table, name = cloud.get_attributes(), cloud.geometry_name
    if cloud.geometry_axes:
        return append_points(table, cloud.get_coordinates(), cloud.crs, cloud.label_field)
    return table if name is None else declare_geometry(table, name, [], cloud.crs)


def append_points(table: Any, coordinates: Coordinates, crs: Crs | None, label_field: str) -> Any:
    """`table` with a GeoParquet geometry column, under a name that no other field has."""
    name = "geometry"
    while name in table.column_names or is_label(name, label_field):
        name += "_"
    table = append_column(table, name, encode_points(coordinates))
    return declare_geometry(table, name, ["Point Z" if "z" in coordinates else "Point"], crs)


def declare_geometry(table: Any, name: str, geometry_types: list[str], crs: Crs | None) -> Any:
    """`table` with the GeoParquet metadata of its WKB column `name`."""
    projjson = crs and crs.system and crs.system.to_json_dict()
    columns = {name: {"encoding": "WKB", "geometry_types": geometry_types, "crs": projjson}}
    geo = {"version": "1.1.0", "primary_column": name, "columns": columns}
    metadata = table.schema.metadata or {}
    return table.replace_schema_metadata({**metadata, GEO_KEY: json.dumps(geo)})
