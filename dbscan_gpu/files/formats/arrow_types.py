"""Classify Arrow types, and reduce them to those that Arrow's kernels support."""

from contextlib import suppress
from typing import Any

import pyarrow as pa


def get_plain_type(data_type: Any) -> Any:
    """`data_type` without the string and binary views in it, which most of Arrow's kernels lack."""
    if isinstance(data_type, pa.BaseExtensionType):
        storage_type = get_plain_type(data_type.storage_type)
        return data_type if storage_type == data_type.storage_type else storage_type
    if data_type == pa.string_view():
        return pa.large_string()
    if data_type == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_map(data_type):
        return pa.map_(
            *map(_get_plain_field, (data_type.key_field, data_type.item_field)),
            data_type.keys_sorted,
        )
    if pa.types.is_struct(data_type):
        return pa.struct(map(_get_plain_field, data_type))
    if pa.types.is_fixed_size_list(data_type):
        return pa.list_(_get_plain_field(data_type.value_field), data_type.list_size)
    if is_list(data_type):
        make_list = pa.large_list if pa.types.is_large_list(data_type) else pa.list_
        return make_list(_get_plain_field(data_type.value_field))
    return data_type


def _get_plain_field(field: Any) -> Any:
    return field.with_type(get_plain_type(field.type))


def cast_column(column: Any, data_type: Any) -> Any:
    """Like `column.cast`, which imports Arrow's compute module even if it has nothing to do."""
    return column if column.type == data_type else column.cast(data_type)


def decode_column(column: Any) -> Any:
    """A column's values in a plain type, without a dictionary or an extension type."""
    data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return cast_column(column, get_plain_type(getattr(data_type, "storage_type", data_type)))


def cast_iso_times(column: Any, units: tuple[str, ...] = ("ms", "ns")) -> Any:
    """ISO 8601 text as timestamps; unchanged if a value is invalid or only some have an offset."""
    for unit in units:
        for time_zone in ("UTC", None):
            with suppress(pa.ArrowInvalid):
                return column.cast(pa.timestamp(unit, time_zone))
    return column


def is_number(data_type: Any) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type))


def is_text(data_type: Any) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_list(data_type: Any) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
