"""Parquet, through PyArrow."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    ParseOptions,
    RowSelector,
    RowWriter,
    is_label,
)
from dbscan_gpu.files.errors import create_count_error
from dbscan_gpu.files.formats import arrow_tables, arrow_types, geoparquet, parquet_parts
from dbscan_gpu.files.formats.geometry import GeometryCloud
from dbscan_gpu.files.formats.pandas_index import materialize_index

if TYPE_CHECKING:
    from dbscan_gpu.files.crs import Crs

# Where the writer's name for a codec is not the one that the reader reports.
CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}
# PyArrow reads the values of these logical types, but writes them without the annotation,
# which `annotate_geometries` restores only for top-level geometries.
UNWRITABLE_LOGICAL_TYPES = ("GEOMETRY", "GEOGRAPHY", "ENUM", "BSON", "INTERVAL")
CRS_KEY = b"crs"
SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"


class ParquetCloud(GeometryCloud):
    codec = "SNAPPY"
    file_rows = range(0)
    """The rows of the file that were read."""
    file_row_count = 0
    annotations: dict[str, dict[str, Any]]

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        # The first file's RangeIndex does not describe the other files' rows.
        return super().concatenate_clouds(others).replace_attributes(file_row_count=-1)


def read_cloud(path: Path, parse_options: ParseOptions, row_groups: range | None = None) -> Cloud:
    with pa.OSFile(str(path)) as stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        table = _read_table(file, row_groups)
        if any(column.physical_type == "INT96" for column in file.schema):
            microsecond_file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            table = _fix_timestamp_overflow(table, _read_table(microsecond_file, row_groups))
    group_sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    row_groups, row_count = row_groups or range(len(group_sizes)), file.metadata.num_rows
    file_rows = range(sum(group_sizes[: row_groups.start]), sum(group_sizes[: row_groups.stop]))
    if sum(group_sizes) != row_count or len(table) != len(file_rows):
        raise create_count_error(path, row_count, "a different number")
    cloud = ParquetCloud(
        path, materialize_index(table, file_rows, row_count, include_unnamed=False)
    )
    cloud.codec, cloud.file_rows, cloud.file_row_count = _get_codec(file), file_rows, row_count
    cloud.annotations = geoparquet.list_annotations(file)
    cloud.unwritable_types = [
        f"the Parquet type {column.logical_type} of '{column.path}'"
        for column in file.schema
        if column.logical_type.type in UNWRITABLE_LOGICAL_TYPES
        and column.path not in cloud.annotations
    ]
    if wkt := (table.schema.metadata or {}).get(CRS_KEY):
        from dbscan_gpu.files.crs import parse_crs

        cloud.crs = parse_crs(wkt.decode(errors="replace"))
    if column := geoparquet.find_geometry_column(file):
        cloud.decode_geometry(column.name, column.derived_names)
        cloud.crs = column.crs
    cloud.suffix, cloud.label_field = ".parquet", parse_options.label_field
    return cloud


def read_geometry_crs(path: Path, parse_options: ParseOptions) -> Crs | None:
    with pa.OSFile(str(path)) as stream:
        column = geoparquet.find_geometry_column(pq.ParquetFile(stream))
    return column.crs if column else None


def _get_codec(file: Any) -> str:
    """The writer's name for the compression of a `ParquetFile`."""
    if not (file.num_row_groups and file.metadata.num_columns):
        return ParquetCloud.codec
    codec: str = file.metadata.row_group(0).column(0).compression
    return CODEC_NAMES.get(codec, codec)


def _read_table(file: Any, row_groups: range | None) -> Any:
    return file.read() if row_groups is None else file.read_row_groups(row_groups)


def _fix_timestamp_overflow(nanosecond_table: Any, microsecond_table: Any) -> Any:
    """Spark's timestamps wrap around in nanoseconds outside the years 1677 to 2262."""
    import pyarrow.compute as pc

    for index, column in enumerate(nanosecond_table.columns):
        if column.type == pa.timestamp("ns"):
            is_same_year = pc.equal(pc.year(column), pc.year(microsecond_table[index]))
            if pc.all(is_same_year, min_count=0).as_py():
                continue
        elif column.type == microsecond_table[index].type:
            continue
        nanosecond_table = nanosecond_table.set_column(
            index, microsecond_table.field(index), microsecond_table[index]
        )
    return nanosecond_table


def _remove_struct_views(table: Any) -> Any:
    """Arrow cannot write views inside a struct. The Parquet type is the same without them."""
    for index, field in enumerate(table.schema):
        data_type = arrow_types.get_plain_type(field.type)
        if data_type != field.type and "struct<" in str(data_type):
            table = table.set_column(
                index, field.with_type(data_type), table[index].cast(data_type)
            )
    return table


def _add_label_to_spark_schema(table: Any, label_field: str) -> Any:
    """Spark reads only the columns of its own schema in the metadata, if there is one."""
    metadata = table.schema.metadata
    try:
        schema = json.loads(metadata[SPARK_SCHEMA_KEY])
        fields = [field for field in schema["fields"] if not is_label(field["name"], label_field)]
    except (KeyError, TypeError, ValueError):
        return table
    label_entry = {"name": label_field, "type": "integer", "nullable": True, "metadata": {}}
    schema["fields"] = [*fields, label_entry]
    return table.replace_schema_metadata({**metadata, SPARK_SCHEMA_KEY: json.dumps(schema)})


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    if isinstance(cloud, ParquetCloud):
        table = geoparquet.annotate_geometries(cloud.get_stored_table(), cloud.annotations)
    elif isinstance(cloud, GeometryCloud):
        table = geoparquet.convert_layer(cloud)
    else:
        table = arrow_tables.convert_to_table(cloud)
    label_field = cloud.label_field
    has_geometry = isinstance(cloud, GeometryCloud) and cloud.geometry_name is not None
    if path.suffix.lower() == ".geoparquet" and not (has_geometry or cloud.geometry_axes):
        from dbscan_gpu.files.formats.gis.layers import convert_to_layer

        layer = convert_to_layer(cloud, path)
        table = geoparquet.append_points(table, layer.coordinates, layer.crs, label_field)
    table = arrow_tables.drop_label_column(table, label_field)
    table = _add_label_to_spark_schema(_remove_struct_views(table), label_field)
    arrow_tables.check_distinct_names(table, path)
    for field, column in zip(table.schema, table.columns, strict=True):
        if arrow_types.is_text(field.type):
            arrow_tables.check_utf8(column, field.name, path)
    if cloud.crs and cloud.crs.wkt and geoparquet.GEO_KEY not in (table.schema.metadata or {}):
        metadata = {CRS_KEY: cloud.crs.wkt, **(table.schema.metadata or {})}
        table = table.replace_schema_metadata(metadata)
    codec, subset_table = ParquetCloud.codec, table
    if isinstance(cloud, ParquetCloud):
        codec = cloud.codec
        subset_table = materialize_index(
            table, cloud.file_rows, cloud.file_row_count, include_unnamed=True
        )
    # Dictionary encoding of floats takes much of the write time and saves no space.
    is_flat = not any(pa.types.is_nested(field.type) for field in table.schema)
    dictionary_columns = [
        field.name for field in table.schema if not pa.types.is_floating(field.type)
    ]
    label_rows = arrow_tables.LabelAppender(table, label_field)
    label_subset = arrow_tables.LabelAppender(subset_table, label_field)

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        parquet_parts.write_table(
            (label_rows if isinstance(rows, slice) else label_subset)(rows, labels),
            stream,
            compression=codec,
            use_dictionary=[*dictionary_columns, label_field] if is_flat else True,
        )

    return write_rows
