"""Convert the fields of another format to PLY's types."""

from pathlib import Path
from typing import Any

import numpy as np

from dbscan_gpu.files.cloud import Array, Cloud
from dbscan_gpu.files.formats.numpy_arrays import ArchiveCloud
from dbscan_gpu.files.parallel import map_in_order, split_rows
from dbscan_gpu_kernels.common.arrays import MAX_EXACT_INTEGER

PLY_TYPES = tuple(map(np.dtype, ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")))


def convert_to_records(cloud: Cloud, path: Path) -> Array:
    """The cloud as a structured array. Raises FileError if a value would change."""
    fields = _get_storable_fields(cloud) or _convert_through_arrow(cloud, path)
    records = np.empty(len(cloud), [(name, values.dtype) for name, values in fields.items()])

    def fill_chunk(rows: slice) -> None:
        for name, values in fields.items():
            records[name][rows] = values[rows]

    map_in_order(fill_chunk, split_rows(len(records), records.itemsize))
    return records


def _is_valid_name(name: str) -> bool:
    return name.isascii() and name.split() == [name]


def _get_storable_fields(cloud: Cloud) -> dict[str, Array] | None:
    """The fields, if they are arrays that need no conversion. Arrow is then not imported."""
    if not isinstance(cloud, ArchiveCloud):
        return None
    pairs = zip(cloud.names, cloud.arrays, strict=True)
    fields = {name: values for name, values in pairs if not cloud.is_label(name)}
    is_storable = all(
        _is_valid_name(name)
        and values.dtype in PLY_TYPES
        and values.ndim == 1
        and not np.ma.isMaskedArray(values)
        for name, values in fields.items()
    )
    return fields if is_storable else None


def _convert_through_arrow(cloud: Cloud, path: Path) -> dict[str, Array]:
    from dbscan_gpu.files.formats import arrow_tables

    table = arrow_tables.convert_to_table(cloud, keep_text=False)
    table = arrow_tables.flatten_list_columns(
        arrow_tables.drop_label_column(table, cloud.label_field)
    )
    arrow_tables.check_distinct_names(table, path)
    fields = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not _is_valid_name(name):
            raise arrow_tables.create_field_error(path, name, "PLY names are ASCII, without spaces")
        fields[name] = _convert_column(name, column, path)
    return fields


def _convert_column(name: str, column: Any, path: Path) -> Array:
    import pyarrow as pa

    from dbscan_gpu.files.formats import arrow_tables, arrow_types

    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    if not arrow_types.is_number(column.type):
        raise arrow_tables.create_field_error(path, name, f"{column.type}; PLY has only numbers")
    values = arrow_tables.to_numpy(column)
    if values.dtype.kind == "f":
        return np.ma.filled(values.astype(np.promote_types(values.dtype, "f4")), np.nan)
    if values.itemsize < 8 and not column.null_count:
        return values
    magnitude = max(abs(int(reduce(np.asarray(values), initial=0))) for reduce in (np.min, np.max))
    if magnitude > MAX_EXACT_INTEGER:
        raise arrow_tables.create_field_error(path, name, "PLY has no 64-bit integers")
    if magnitude < 2**31 and not column.null_count:
        return values.astype(np.int32)
    return np.ma.filled(values.astype(np.float64), np.nan)
