"""Arrow tables, which store Parquet and text in memory and convert fields between formats.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which takes longer than
a small job does. Numeric arrays are therefore converted through their buffers.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import (
    Array,
    Cloud,
    RowSelector,
    create_join_error,
    format_category,
    is_label,
)
from dbscan_gpu.files.formats.arrow_types import (
    cast_column,
    decode_column,
    get_plain_type,
    is_list,
    is_number,
    is_text,
)
from dbscan_gpu.files.parallel import map_in_order


class TableCloud(Cloud):
    """A cloud whose rows are an Arrow table."""

    def __init__(self, path: Path, columns: Any) -> None:
        self.path = path
        self.columns = columns
        self.names = list(columns.column_names)

    def __len__(self) -> int:
        return len(self.columns)

    def to_table(self, *, keep_text: bool = True) -> Any:
        """The fields, for an output format that can (`keep_text`) or cannot store strings."""
        return self.columns

    def get_field(self, index: int) -> Array:
        column = decode_column(self.columns.column(index))
        if is_text(column.type):
            return self.parse_column(index, column)
        if pa.types.is_decimal(column.type):
            # A direct cast is not correctly rounded.
            return self.parse_column(index, column.cast(pa.string()))
        if pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
            column = column.cast(pa.uint8())
        if is_number(column.type):
            return to_numpy(column)
        if is_list(column.type) and is_number(column.type.value_type):
            return self._convert_vectors(index, column)
        raise self.create_type_error(index, column.type)

    def get_values(self, index: int) -> Array:
        column = decode_column(self.columns.column(index))
        if not pa.types.is_boolean(column.type):
            with suppress(FileError):
                return self.get_field(index)
        if is_text(column.type):
            cells = column.cast(pa.large_binary()).to_pylist()
            return np.array(
                [cell if cell is None else cell.decode(errors="surrogateescape") for cell in cells],
                object,
            )
        values: Array = column.to_numpy()
        return values

    def get_arrow_column(self, index: int) -> Any:
        return decode_column(self.columns.column(index))

    def can_be_axis(self, index: int) -> bool:
        data_type = self.columns.schema.field(index).type
        return not is_list(getattr(data_type, "storage_type", data_type))

    def parse_column(self, index: int, cells: Any) -> Array:
        """Parse a column of strings as numbers."""
        from dbscan_gpu.files.formats.number_parsing import parse_numbers

        return to_numpy(parse_numbers(cells, self.path, self.names[index]))

    def _convert_vectors(self, index: int, column: Any) -> Array:
        import pyarrow.compute as pc

        lengths = pc.list_value_length(column).drop_null().unique().to_pylist() or [1]
        if len(lengths) > 1:
            raise self.create_type_error(index, "lists of different lengths")
        values = to_numpy(pc.list_flatten(column)).reshape(-1, lengths[0])
        if not column.null_count:
            return values
        vectors: Array = np.ma.array(np.zeros((len(column), lengths[0]), values.dtype), mask=True)
        vectors[column.is_valid().to_numpy()] = values
        return vectors

    def encode_categories(self, index: int) -> tuple[Array, list[str | None]]:
        import pyarrow.compute as pc

        column = decode_column(self.columns.column(index))
        if pa.types.is_nested(column.type):
            raise FileError(self.path, f"column '{self.names[index]}' has several values a row")
        # Arrow cannot hash these types.
        if pa.types.is_float16(column.type) or pa.types.is_null(column.type):
            column = column.cast(pa.float32())
        if pa.types.is_decimal(column.type) and column.type.bit_width < 128:
            column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
        distinct = column.unique().drop_null()
        codes = np.ma.filled(to_numpy(pc.index_in(column, distinct)), -1)
        if (data_type := self.columns.schema.field(index).type) == pa.uuid():
            distinct = pa.ExtensionArray.from_storage(data_type, distinct)
        return codes, self.format_categories(distinct)

    def format_categories(self, distinct: Any) -> list[str | None]:
        """The names of a column's distinct values."""
        names = [format_category(value) for value in distinct.to_pylist()]
        if distinct.type == pa.time64("ns"):
            # Python's time truncates nanoseconds, which would merge distinct values.
            pairs = zip(names, distinct.cast(pa.string()).to_pylist(), strict=True)
            return [name if text.endswith("000") else text for name, text in pairs]
        return names

    def concatenate_clouds(self, others: Sequence[Self]) -> Self:
        for other in others:
            if other.columns.schema != self.columns.schema:
                raise create_join_error(self, other, "column types")
        columns = pa.concat_tables([self.columns, *(other.columns for other in others)])
        return self.replace_attributes(columns=columns)


def to_numpy(column: Any) -> Array:
    """A chunked column of numbers as an array, masked where it is null."""
    if column.null_count:
        filled = column.fill_null(pa.scalar(0).cast(column.type))
        return np.ma.array(to_numpy(filled), mask=column.is_null().to_numpy())
    data_type = "f" if pa.types.is_floating(column.type) else str(column.type)[0]  # int or uint
    dtype = np.dtype(f"{data_type}{column.type.byte_width}")
    chunks = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.empty(0, dtype), *chunks])


def to_arrow(values: Array) -> Any:
    """An array as an Arrow array; its rows become lists if it has more than one axis."""
    if values.ndim > 1:
        elements = to_arrow(values.reshape(-1, *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(elements, values.shape[1])
    if values.dtype.hasobject:
        return pa.array([row.astype(row.dtype.newbyteorder("=")) for row in values])
    if np.ma.is_masked(values):
        return pa.array(values)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if values.dtype.kind not in "iuf":
        return pa.array(values)
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(values)])


def get_string_data(cells: Any) -> Any:
    """The data buffer of a string array: all cells, concatenated."""
    _, offsets, data = cells.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return data[first:last] if last > first else b""


def convert_to_table(cloud: Cloud, *, keep_text: bool = True) -> Any:
    """Every field of any cloud as an Arrow table; see `TableCloud.to_table`."""
    if isinstance(cloud, TableCloud):
        return cloud.to_table(keep_text=keep_text)
    columns = map_in_order(lambda index: to_arrow(cloud.get_field(index)), range(len(cloud.names)))
    return pa.Table.from_arrays(columns, names=cloud.names)


def append_column(table: Any, name: str, column: Any) -> Any:
    """Like `table.append_column`, but a table without columns takes a column of any length."""
    schema = table.schema.append(pa.field(name, column.type))
    return pa.Table.from_arrays([*table.columns, column], schema=schema)


def drop_label_column(table: Any, label_field: str) -> Any:
    """`table` without the labels of an earlier run."""
    return table.select(
        [i for i, name in enumerate(table.column_names) if not is_label(name, label_field)]
    )


class LabelAppender:
    """Selects rows of an unlabelled table, and appends their labels as the last column."""

    def __init__(self, table: Any, label_field: str) -> None:
        self.table, self.label_field = table, label_field

    def __call__(self, rows: RowSelector, labels: Array) -> Any:
        if isinstance(rows, slice):
            subset = self.table[rows]
        else:
            columns = zip(self._plain_columns, self.table.schema.types, strict=True)
            indices = to_arrow(rows)
            selected_columns = [
                cast_column(column.take(indices), data_type) for column, data_type in columns
            ]
            subset = pa.Table.from_arrays(selected_columns, schema=self.table.schema)
        return append_column(subset, self.label_field, pa.chunked_array([to_arrow(labels)]))

    @cached_property
    def _plain_columns(self) -> Any:
        # Otherwise `take` would combine the chunks again for each cluster.
        self.table = self.table.combine_chunks()
        return [cast_column(column, get_plain_type(column.type)) for column in self.table.columns]


def flatten_list_columns(table: Any) -> Any:
    """`table` with a column for each element of its fixed-size lists."""
    import pyarrow.compute as pc

    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            names += [f"{name}_{k}" for k in range(column.type.list_size)]
            columns += [pc.list_element(column, k) for k in range(column.type.list_size)]
        else:
            names.append(name)
            columns.append(column)
    return pa.Table.from_arrays(columns, names=names)


def create_field_error(path: Path, name: str, reason: object) -> FileError:
    return FileError(path, f"this format cannot store the field '{name}' ({reason})")


def check_utf8(column: Any, name: str, path: Path) -> None:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        raise create_field_error(path, name, "its text is not UTF-8") from None


def check_distinct_names(table: Any, path: Path, *, ignore_case: bool = False) -> None:
    names = map(str.casefold, table.column_names) if ignore_case else table.column_names
    for name, count in Counter(names).items():
        if count > 1:
            raise create_field_error(path, name, f"{count} fields have that name")
