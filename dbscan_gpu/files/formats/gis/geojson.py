"""GeoJSON, through the standard library's JSON codec.

GDAL would fetch a CRS that the file links to, and a copy through it would lose foreign members,
digits of coordinates and the UTC offsets of times.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched, chain, repeat
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, ParseOptions, RowSelector, RowWriter
from dbscan_gpu.files.crs import WGS84, Crs, parse_crs
from dbscan_gpu.files.formats import arrow_tables, arrow_types
from dbscan_gpu.files.formats.geometry import Coordinates, GeometryCloud, GeometryTypeError
from dbscan_gpu.files.formats.gis.garbage_collection import pause_garbage_collector
from dbscan_gpu.files.formats.gis.geojson_text import (
    FEATURE_SEPARATOR,
    encode_features,
    encode_json,
    format_points,
)
from dbscan_gpu.files.formats.gis.layers import PointLayer, convert_to_layer, format_timestamps
from dbscan_gpu.files.parallel import run_in_order, split_rows

JsonObject = dict[str, Any]

FEATURES_PER_WRITE = 16_384
# About the bytes of a geometry's JSON.
GEOMETRY_SIZE = 100
FEATURES_KEY = re.compile(rb'"features"\s*:')
SCALAR_TYPES = {int, float, str, bool, type(None)}


class GeoJsonCloud(GeometryCloud):
    document: JsonObject

    def __len__(self) -> int:
        return len(self.document["features"])

    def drop_geometry(self, table: Any) -> Any:
        if self.geometry_error:
            raise FileError(self.path, f"only points are converted, and {self.geometry_error}")
        return table

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        features = [each for cloud in (self, *others) for each in cloud.document["features"]]
        document = {**self.document, "features": features}
        document.pop("bbox", None)
        return self.replace_attributes(**vars(_create_cloud(self.path, document)))


def read_cloud(path: Path, parse_options: ParseOptions) -> Cloud:
    with pause_garbage_collector():
        document = json.loads(path.read_bytes())
        document_type = document.get("type") if isinstance(document, dict) else None
        if document_type == "Feature":
            crs = {"crs": document["crs"]} if "crs" in document else {}
            document = {"type": "FeatureCollection", **crs, "features": [document]}
        elif document_type != "FeatureCollection" or not isinstance(document.get("features"), list):
            raise ValueError("it is not a FeatureCollection with a list of features")
        return _create_cloud(path, document)


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    content = path.read_bytes()
    if b'"crs"' not in content:
        return parse_crs(WGS84)
    if match := FEATURES_KEY.search(content):
        with suppress(ValueError):
            if "crs" in (members := json.loads(content[: match.end()] + b"[]}")):
                return _parse_crs_member(path, members)
    return read_cloud(path, parse_options).crs


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    if isinstance(cloud, GeoJsonCloud):
        return _create_copy_writer(cloud)
    layer = _prepare_layer(cloud, path)
    crs_member = build_crs_member(layer.crs)
    label_rows = arrow_tables.LabelAppender(layer.attributes, cloud.label_field)

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        axes = [values[rows] for values in layer.coordinates.values()]
        write_table(
            stream,
            label_rows(rows, labels),
            lambda batch: format_points([values[batch] for values in axes]),
            crs_member,
        )

    return write_rows


def write_table(
    stream: BinaryIO, table: Any, format_geometries: Callable[[slice], Any], crs_member: JsonObject
) -> None:
    """Write a feature for each row. `format_geometries` gives an Arrow array of a batch's JSON."""
    batches = split_rows(len(table), table.nbytes // max(len(table), 1) + GEOMETRY_SIZE)
    with _open_collection(stream, {"type": "FeatureCollection", **crs_member}) as write_features:
        run_in_order(
            lambda batch: encode_features(table[batch], format_geometries(batch)),
            batches,
            write_features,
        )


def _create_copy_writer(cloud: GeoJsonCloud) -> RowWriter:
    members = {key: value for key, value in cloud.document.items() if key != "features"}
    features, old_labels = cloud.document["features"], set(filter(cloud.is_label, cloud.names))

    def label_feature(row_index: int, label: int) -> JsonObject:
        properties = dict(features[row_index].get("properties") or {})
        for name in old_labels:
            properties.pop(name, None)
        properties[cloud.label_field] = label
        return {**features[row_index], "properties": properties}

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        row_indices = range(len(cloud))[rows] if isinstance(rows, slice) else rows.tolist()
        with pause_garbage_collector(), _open_collection(stream, members) as write_features:
            labelled = map(label_feature, row_indices, labels.tolist())
            for batch in batched(labelled, FEATURES_PER_WRITE):
                write_features(encode_json(batch)[1:-1])

    return write_rows


@contextmanager
def _open_collection(stream: BinaryIO, members: JsonObject) -> Iterator[Callable[[bytes], object]]:
    """A function that appends comma-separated features to a FeatureCollection."""
    stream.write(encode_json(members)[:-1] + b',"features":[')
    separators = chain([b""], repeat(FEATURE_SEPARATOR))
    yield lambda features: stream.writelines([next(separators), features])
    stream.write(b"\n]}\n")


def _create_cloud(path: Path, document: JsonObject) -> GeoJsonCloud:
    features = document["features"]
    rows = [feature.get("properties") or {} for feature in features]
    columns = {
        name: _convert_values([row.get(name) for row in rows])
        for name in dict.fromkeys(chain.from_iterable(rows))
    }
    if any("id" in feature for feature in features):
        identifiers = _convert_values([feature.get("id") for feature in features])
        name = "id"
        while name in columns:
            name = f"feature_{name}"
        columns = {name: identifiers, **columns}
    cloud = GeoJsonCloud(path, pa.table(columns))
    cloud.document, cloud.crs = document, _parse_crs_member(path, document)
    try:
        cloud.add_coordinates(_decode_points([feature.get("geometry") for feature in features]))
    except GeometryTypeError as error:
        cloud.geometry_error = str(error)
    return cloud


def _convert_values(values: list[Any]) -> Any:
    """One property's values as an Arrow array; as JSON text if they have no common type."""
    value_types = set(map(type, values)) - {type(None)}
    if value_types in ({int, float}, {list}) or (
        len(value_types) < 2 and value_types <= SCALAR_TYPES
    ):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values)
    texts = (
        value.encode(errors="backslashreplace") if isinstance(value, str) else encode_json(value)
        for value in values
    )
    return pa.array(
        [None if value is None else text for value, text in zip(values, texts, strict=True)],
        pa.string(),
    )


def _decode_points(geometries: list[JsonObject | None]) -> Coordinates:
    positions = [
        geometry["coordinates"]
        if geometry and geometry["type"] == "Point"
        else _get_other_position(geometry, index)
        for index, geometry in enumerate(geometries)
    ]
    lengths = set(map(len, positions))
    axis_count = min(max(lengths | {2}), 4)
    if lengths != {axis_count}:
        positions = [[*position, *[None] * axis_count][:axis_count] for position in positions]
    matrix = np.array(positions, np.float64).reshape(len(positions), axis_count)
    return dict(zip("xyzm", matrix.T, strict=False))


def _get_other_position(geometry: JsonObject | None, row_index: int) -> Any:
    """The position of a geometry that is missing, or is a MultiPoint of at most one point."""
    if not geometry:
        return []
    if geometry["type"] != "MultiPoint" or len(geometry["coordinates"]) > 1:
        raise GeometryTypeError(row_index, geometry["type"])
    return next(iter(geometry["coordinates"]), [])


def _parse_crs_member(path: Path, members: JsonObject) -> Crs | None:
    """RFC 7946 has only WGS 84. Its predecessor's `crs` member is still common."""
    if "crs" not in members:
        return parse_crs(WGS84)
    if not (member := members["crs"]):
        return None
    properties = member.get("properties") or {}
    crs = parse_crs(properties.get("name") or f"{member.get('type')}:{properties.get('code')}")
    if crs is None:
        cause = "its crs member is a link, which is never followed, or an unknown name"
        raise FileError(path, f"{cause}; name a code such as EPSG:4326 in it")
    return crs


def build_crs_member(crs: Crs | None) -> JsonObject:
    wgs84 = parse_crs(WGS84)
    if crs and wgs84 and crs.matches(wgs84):
        return {}
    urn = crs and crs.urn
    return {"crs": urn and {"type": "name", "properties": {"name": urn}}}


def _prepare_layer(cloud: Cloud, path: Path) -> PointLayer:
    """The cloud as a layer whose attributes have JSON types."""
    layer = convert_to_layer(cloud, path)
    table = layer.attributes
    if "m" in layer.coordinates:  # RFC 7946 has no M values.
        table = arrow_tables.append_column(
            table, "m", arrow_tables.to_arrow(layer.coordinates.pop("m"))
        )
    return layer._replace(attributes=convert_columns(table, path))


def convert_columns(table: Any, path: Path) -> Any:
    """`table` with JSON types; raises FileError for a field that has none."""
    arrow_tables.check_distinct_names(table, path)
    for index, field in enumerate(table.schema):
        column = table[index]
        if pa.types.is_timestamp(field.type):
            column = format_timestamps(column)
        elif pa.types.is_date(field.type) or pa.types.is_time(field.type):
            column = column.cast(pa.string())
        elif pa.types.is_floating(field.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        elif not _has_json_form(field.type):
            raise arrow_tables.create_field_error(path, field.name, field.type)
        if _contains_infinity(column):
            raise arrow_tables.create_field_error(path, field.name, "JSON has no infinity")
        table = table.set_column(index, field.name, column)
    return table.combine_chunks()


def _contains_infinity(column: Any) -> bool:
    if arrow_types.is_list(column.type):
        return _contains_infinity(pc.list_flatten(column))
    if pa.types.is_struct(column.type):
        return any(map(_contains_infinity, column.flatten()))
    if not pa.types.is_floating(column.type):
        return False
    return bool(pc.any(pc.is_inf(column.cast(pa.float64()))).as_py())


def _has_json_form(data_type: Any) -> bool:
    if arrow_types.is_list(data_type) or pa.types.is_struct(data_type):
        children = (data_type.field(index).type for index in range(data_type.num_fields))
        return all(map(_has_json_form, children))
    checks = (arrow_types.is_text, arrow_types.is_number, pa.types.is_boolean, pa.types.is_null)
    return any(check(data_type) for check in checks)
